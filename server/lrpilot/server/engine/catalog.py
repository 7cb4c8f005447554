"""Reading runs and their history for operators, apart from the path of decisions."""

import contextlib
import math
import time
from collections.abc import Iterator

from google.protobuf.message import DecodeError

from lrpilot.core.errors import InvalidInputError, LimitError, NotFoundError
from lrpilot.core.signals import VECTORS
from lrpilot.core.snapshot import Snapshot
from lrpilot.core.spec import check_name
from lrpilot.server.engine.cache import load_run
from lrpilot.server.store.base import Store
from lrpilot.server.store.records import Head, Listing, RunFilter
from lrpilot.v1 import service_pb2 as pb
from lrpilot.v1.limits import MAX_PAGE

SILENT_AFTER_SECONDS = 600.0
DEFAULT_PAGE = 100
CHUNK_BYTES = 256 * 1024
CANDIDATES = 3
FIRST_READ_STEPS = 16  # Small, because a step with vectors can weigh 400 kB.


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
        runs = (_without_vectors(_describe(listing)) for listing in found[:size])
        return pb.ListRunsResponse(runs=runs, next_page_token=token)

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
        if len(request.run_ids) > MAX_PAGE:
            raise LimitError(f"a request may read at most {MAX_PAGE} runs")
        for run_id in request.run_ids:
            yield from self._chunks(run_id, request.after_step)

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
    roots: dict[str, str] = {}
    families: dict[str, Listing] = {}
    for listing in reversed(newest_first):
        parent = listing.origin.parent_id
        root = roots[listing.origin.id] = roots.get(parent, parent or listing.origin.id)
        older = families.get(root)
        is_training = older and _has_steps(older) and presence(older.head) == pb.PRESENCE_LIVE
        if _has_steps(listing) or not is_training:
            families[root] = listing
    return sorted(families.values(), key=lambda listing: -listing.head.key)


def _has_steps(listing: Listing) -> bool:
    return listing.head.step > listing.origin.parent_step


def _without_vectors(run: pb.RunInfo) -> pb.RunInfo:
    """With them, a page could weigh 400 MB."""
    for field in VECTORS:
        run.latest.observation.ClearField(field)
    return run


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
            info.latest.CopyFrom(latest.fill(pb.Step()))
        elif snapshot and not _has_steps(listing):
            info.latest.decision.ParseFromString(Snapshot.from_bytes(snapshot).decision)
    return info
