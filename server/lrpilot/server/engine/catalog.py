"""Reading runs and their history for operators, apart from the path of decisions."""

import contextlib
import math
import time
from collections.abc import Iterator, Sized

from google.protobuf.message import DecodeError

from lrpilot.core.errors import InvalidInputError, LimitError, NotFoundError
from lrpilot.core.lineage import roots
from lrpilot.core.snapshot import Snapshot
from lrpilot.core.spec import check_name
from lrpilot.server.engine.cache import load_run
from lrpilot.server.engine.history import FIRST_READ_STEPS, History
from lrpilot.server.engine.summary import summarize
from lrpilot.server.store.base import Store
from lrpilot.server.store.records import DamageError, Head, Listing, RunFilter, without_vectors
from lrpilot.v1 import service_pb2 as pb
from lrpilot.v1.limits import MAX_PAGE

SILENT_AFTER_SECONDS = 600.0
DEFAULT_PAGE = 100
CHUNK_BYTES = 256 * 1024
CANDIDATES = 3
SUMMARIES_PER_MESSAGE = 25


def presence(head: Head) -> "pb.Presence":
    if head.closed:
        return pb.PRESENCE_CLOSED
    silent = time.time() - head.seen > SILENT_AFTER_SECONDS
    return pb.PRESENCE_SILENT if silent else pb.PRESENCE_LIVE


class Catalog:
    def __init__(self, store: Store) -> None:
        self._store = store

    def list_runs(self, request: pb.ListRunsRequest) -> pb.ListRunsResponse:
        size = min(request.page_size or DEFAULT_PAGE, MAX_PAGE)
        found = self._store.find(_filter(request), size + 1)
        token = str(found[size - 1].head.key) if len(found) > size else ""
        return pb.ListRunsResponse(runs=map(_describe, found[:size]), next_page_token=token)

    def get_run(self, request: pb.GetRunRequest) -> pb.GetRunResponse:
        reference = request.reference
        if not reference:
            raise InvalidInputError("give a run's id, a prefix of it, or its name")
        check_name(reference)
        found = (
            self._store.find(RunFilter(id=reference), 1)
            or _newest_branches(self._store.find(_named(reference), MAX_PAGE))
            or self._store.find(RunFilter(id_prefix=reference), CANDIDATES + 1)
        )
        quoted = repr(reference if len(reference) <= 80 else f"{reference[:80]}…")
        if not found:
            raise NotFoundError(f"unknown run {quoted}; `lrpilot runs list` shows the runs")
        if len(found) > 1:
            ids = [listing.origin.id for listing in found[:CANDIDATES]]
            others = ", or another from `lrpilot runs list`" * (len(found) > CANDIDATES)
            raise InvalidInputError(
                f"{quoted} is ambiguous; give one run's id (newest first): {', '.join(ids)}{others}"
            )
        return pb.GetRunResponse(run=_describe(found[0]))

    def read_history(self, request: pb.ReadHistoryRequest) -> Iterator[pb.ReadHistoryResponse]:
        _check_count(request.run_ids)
        for run_id in request.run_ids:
            yield from self._chunks(run_id, request.after_step)

    def summarize_runs(
        self, request: pb.SummarizeRunsRequest
    ) -> Iterator[pb.SummarizeRunsResponse]:
        _check_count(request.run_ids)
        size = 1 if request.timeline or request.curves else SUMMARIES_PER_MESSAGE
        for start in range(0, len(request.run_ids), size):
            response = pb.SummarizeRunsResponse()
            for run_id in request.run_ids[start : start + size]:
                with contextlib.suppress(NotFoundError, DamageError, DecodeError):
                    response.summaries.append(summarize(History(self._store, run_id), request))
            yield response

    def _chunks(self, run_id: str, after: int) -> Iterator[pb.ReadHistoryResponse]:
        """Each read is sized by the steps before it, and a short run makes one message."""
        head = load_run(self._store, run_id).head
        chunk, count = pb.ReadHistoryResponse(run_id=run_id), FIRST_READ_STEPS
        while after < head.step and (
            entries := self._store.history(head.key, after, head.step, count)
        ):
            add = chunk.steps.add
            for entry in entries:
                entry.fill(add())
            weight = chunk.ByteSize()
            after, count = entries[-1].step, max(1, len(chunk.steps) * CHUNK_BYTES // weight)
            if weight > CHUNK_BYTES // 2:
                yield chunk
                chunk = pb.ReadHistoryResponse(run_id=run_id)
        if chunk.steps:
            yield chunk


def _check_count(run_ids: Sized) -> None:
    if len(run_ids) > MAX_PAGE:
        raise LimitError(f"a request may read at most {MAX_PAGE} runs")


def _filter(request: pb.ListRunsRequest) -> RunFilter:
    for text in (request.name, request.name_contains, request.controller):
        check_name(text)
    token = request.page_token
    if token and not (token.isascii() and token.isdigit() and len(token) < 19):
        raise InvalidInputError("page_token is not one that ListRuns gave")
    if request.presence not in pb.Presence.values():
        raise InvalidInputError(f"unknown presence {request.presence}")
    if math.isnan(request.seen_before):
        raise InvalidInputError("seen_before may not be NaN")
    silent_since = time.time() - SILENT_AFTER_SECONDS
    wanted = RunFilter(
        name=request.name if request.HasField("name") else None,
        name_contains=request.name_contains or None,
        controller=request.controller or None,
        before_key=int(token) if token else None,
    )
    if request.HasField("seen_before"):
        wanted.seen_before = request.seen_before
    else:  # Runs that were abandoned before their first step show only when pruning by age.
        wanted.stepped_or_seen_since = silent_since
    if request.presence:
        wanted.closed = request.presence == pb.PRESENCE_CLOSED
    if request.presence == pb.PRESENCE_LIVE:
        wanted.seen_since = silent_since
    elif request.presence == pb.PRESENCE_SILENT:
        asked = wanted.seen_before
        wanted.seen_before = silent_since if asked is None else min(silent_since, asked)
    return wanted


def _named(name: str) -> RunFilter:
    return RunFilter(name=name, stepped_or_seen_since=time.time() - SILENT_AFTER_SECONDS)


def _newest_branches(newest_first: list[Listing]) -> list[Listing]:
    """The newest run of each family that grew from one start.

    A branch without a step may be an idle copy, so it yields to a live run that has steps.
    """
    root_of = roots({origin.id: origin.parent_id for origin, *_ in reversed(newest_first)})
    families: dict[str, Listing] = {}
    for listing in reversed(newest_first):
        root = root_of[listing.origin.id]
        older = families.get(root)
        is_training = older and _has_steps(older) and presence(older.head) == pb.PRESENCE_LIVE
        if _has_steps(listing) or not is_training:
            families[root] = listing
    return sorted(families.values(), key=lambda listing: -listing.head.key)


def _has_steps(listing: Listing) -> bool:
    return listing.head.step > listing.origin.parent_step


def _describe(listing: Listing) -> pb.RunInfo:
    origin, head, latest, snapshot = listing
    info = pb.RunInfo(
        run_id=origin.id,
        spec=pb.RunSpec.FromString(origin.spec),
        parent_id=origin.parent_id,
        parent_step=origin.parent_step,
        created=origin.created,
        last_seen=head.seen,
        presence=presence(head),
        pinned_rate=head.pin,
    )
    info.latest.decision.step = head.step
    with contextlib.suppress(DecodeError, InvalidInputError):  # A damaged run is still listed.
        if latest:
            latest = latest._replace(observation=without_vectors(latest.observation))
            info.latest.CopyFrom(latest.fill(pb.Step()))
        elif snapshot and not _has_steps(listing):
            info.latest.decision.ParseFromString(Snapshot.from_bytes(snapshot).decision)
    return info
