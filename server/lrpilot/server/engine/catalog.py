"""Reading runs and their history for operators, apart from the path of decisions."""

import time
from collections.abc import Iterator

from lrpilot.server.engine.cache import load_run
from lrpilot.server.engine.snapshot import Snapshot
from lrpilot.server.engine.spec import check_name
from lrpilot.server.refusals import InvalidError, LimitError, NotFoundError
from lrpilot.server.store.base import Store
from lrpilot.server.store.records import Head, Listing, RunFilter
from lrpilot.v1 import service_pb2 as pb
from lrpilot.v1.limits import MAX_PAGE

SILENT_AFTER_SECONDS = 600.0
DEFAULT_PAGE = 100
CHUNK_BYTES = 256 * 1024
FIRST_CHUNK_STEPS = 16  # Small, because a step with vectors can weigh 400 kB.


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
            raise InvalidError("give a run's id, a prefix of it, or its name")
        check_name(reference)
        found = (
            self._store.find(RunFilter(id=reference), 1)
            or _newest_branches(self._store.find(_named(reference), MAX_PAGE))
            or self._store.find(RunFilter(id_prefix=reference), MAX_PAGE)
        )
        if not found:
            raise NotFoundError(f"unknown run {reference!r}; `lrpilot runs list` shows the runs")
        if len(found) > 1:
            ids = ", ".join(listing.origin.id for listing in found[:3])
            raise InvalidError(
                f"{reference!r} is ambiguous; give one run's id: {ids}{', …' * (len(found) > 3)}"
            )
        return pb.GetRunResponse(run=_describe(found[0]))

    def read_history(self, request: pb.ReadHistoryRequest) -> Iterator[pb.ReadHistoryResponse]:
        if len(request.run_ids) > MAX_PAGE:
            raise LimitError(f"a request may read at most {MAX_PAGE} runs")
        for run_id in request.run_ids:
            head = load_run(self._store, run_id).head
            after, count = request.after_step, FIRST_CHUNK_STEPS
            while after < head.step:
                entries = self._store.history(head.key, after, head.step, count)
                if not entries:
                    break
                chunk = pb.ReadHistoryResponse(run_id=run_id)
                for entry in entries:
                    entry.fill(chunk.steps.add())
                yield chunk
                after = entries[-1].step
                count = max(1, len(entries) * CHUNK_BYTES // chunk.ByteSize())


def _filter(request: pb.ListRunsRequest) -> RunFilter:
    for text in (request.name, request.name_contains, request.controller):
        check_name(text)
    token = request.page_token
    if token and not (token.isascii() and token.isdigit() and len(token) < 19):
        raise InvalidError("page_token is not one that ListRuns gave")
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
        wanted.seen_before = min(silent_since, wanted.seen_before or silent_since)
    return wanted


def _named(name: str) -> RunFilter:
    return RunFilter(name=name, stepped_or_seen_since=time.time() - SILENT_AFTER_SECONDS)


def _newest_branches(newest_first: list[Listing]) -> list[Listing]:
    """The newest run of each family that grew from one start."""
    roots: dict[str, str] = {}
    families: dict[str, Listing] = {}
    for listing in reversed(newest_first):
        parent = listing.origin.parent_id
        root = roots[listing.origin.id] = roots.get(parent, parent or listing.origin.id)
        families[root] = listing
    return sorted(families.values(), key=lambda listing: -listing.head.key)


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
    if latest:
        latest.fill(info.latest)
    elif snapshot:
        info.latest.decision.ParseFromString(Snapshot.from_bytes(snapshot).decision)
    return info
