"""Looking after a service's runs. Results are the messages that service.proto describes."""

import bisect
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

from lrpilot.core.errors import NotFoundError
from lrpilot.core.lineage import ancestors
from lrpilot.remote.channel import Channel
from lrpilot.remote.endpoint import Endpoint, find_endpoint
from lrpilot.v1 import service_pb2 as pb
from lrpilot.v1.addresses import DEFAULT_ADDRESS
from lrpilot.v1.limits import MAX_PAGE

TIMEOUT = 10.0
SUMMARY_TIMEOUT = 60.0
HISTORY_TIMEOUT = 24 * 3600.0  # For a whole stream, whose reader may be a pager.


class Admin:
    """Talks to `address`, or else LRPILOT_ADDRESS, or else a service with default settings."""

    def __init__(self, address: str | Endpoint | None = None) -> None:
        self._channel = Channel(find_endpoint(address) or Endpoint(DEFAULT_ADDRESS))

    def page(self, **fields: Any) -> pb.ListRunsResponse:
        """One page of runs, newest first. The keywords are the fields of ListRunsRequest."""
        page: pb.ListRunsResponse = self._call("ListRuns", pb.ListRunsRequest(**fields))
        return page

    def runs(self, page_size: int = MAX_PAGE, **filters: Any) -> Iterator[pb.RunInfo]:
        """Every run that matches, newest first. `page_size` is for the first page alone."""
        page = self.page(page_size=min(page_size, MAX_PAGE), **filters)
        yield from page.runs
        while page.next_page_token:
            page = self.page(page_size=MAX_PAGE, page_token=page.next_page_token, **filters)
            yield from page.runs

    def find(self, reference: str) -> pb.RunInfo:
        """The run with this id, name or id prefix."""
        run: pb.RunInfo = self._call("GetRun", pb.GetRunRequest(reference=reference)).run
        return run

    def history(
        self, run_ids: Iterable[str], after_step: int = 0
    ) -> Iterator[pb.ReadHistoryResponse]:
        """Each run's own steps in order, streamed in chunks that have `run_id` and `steps`."""
        for ids in _pages(run_ids):
            request = pb.ReadHistoryRequest(run_ids=ids, after_step=after_step)
            yield from self._channel.read("ReadHistory", request, HISTORY_TIMEOUT)

    def steps(
        self, runs: Iterable[pb.RunInfo], *, inherited: bool = True
    ) -> Iterator[tuple[pb.RunInfo, pb.ReadHistoryResponse]]:
        """Each run with the chunks of its whole history, oldest first.

        A branch's history starts with its ancestors' steps, as far back as they are stored.
        A chunk's `run_id` says which run took its steps.
        """
        batch: dict[str, pb.RunInfo] = {}  # Runs share a stream up to the next branch.
        for run in runs:
            if inherited and run.parent_id:
                yield from self._own_steps(batch)
                batch = {}
                for ancestor, last_step in reversed(ancestors(run, self._with_id)):
                    yield from ((run, chunk) for chunk in self._through(ancestor.run_id, last_step))
            if run.latest.decision.step > run.parent_step:  # Others vanish when they close.
                batch[run.run_id] = run
        yield from self._own_steps(batch)

    def summaries(
        self, runs: Iterable[pb.RunInfo], *, timeline: bool = False, curves: bool = False
    ) -> dict[str, pb.RunSummary]:
        """By run id. That of a run that is damaged, or has just been deleted, is empty."""
        found = {run.run_id: pb.RunSummary(run_id=run.run_id) for run in runs}
        for ids in _pages(found):
            request = pb.SummarizeRunsRequest(run_ids=ids, timeline=timeline, curves=curves)
            for response in self._channel.read("SummarizeRuns", request, SUMMARY_TIMEOUT):
                found.update((summary.run_id, summary) for summary in response.summaries)
        return found

    def pin(self, run_id: str, rate: float | None) -> None:
        """Override a run's rate once its trainer hears of it; None lifts the override."""
        self._call("PinRun", pb.PinRunRequest(run_id=run_id, rate=rate))

    def idle_branches(self, run: pb.RunInfo) -> list[pb.RunInfo]:
        """The other live runs of this name that have taken no step, such as copies."""
        namesakes = self.runs(name=run.spec.name, presence=pb.PRESENCE_LIVE)
        return [
            other
            for other in namesakes
            if other.run_id != run.run_id and other.latest.decision.step <= other.parent_step
        ]

    def delete(self, run_ids: Iterable[str]) -> pb.DeleteRunsResponse:
        outcome = pb.DeleteRunsResponse()
        for ids in _pages(run_ids):
            outcome.MergeFrom(self._call("DeleteRuns", pb.DeleteRunsRequest(run_ids=ids)))
        return outcome

    def policies(self) -> list[pb.PolicyInfo]:
        return list(self._call("ListPolicies", pb.ListPoliciesRequest()).policies)

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _own_steps(
        self, runs: dict[str, pb.RunInfo]
    ) -> Iterator[tuple[pb.RunInfo, pb.ReadHistoryResponse]]:
        return ((runs[chunk.run_id], chunk) for chunk in self.history(runs))

    def _with_id(self, run_id: str) -> pb.RunInfo | None:
        try:
            run = self.find(run_id)
        except NotFoundError:
            return None
        return run if run.run_id == run_id else None  # A name or a prefix may have matched.

    def _through(self, run_id: str, last_step: int) -> Iterator[pb.ReadHistoryResponse]:
        for chunk in self.history([run_id]):
            end = bisect.bisect_right(chunk.steps, last_step, key=lambda step: step.decision.step)
            is_last = end < len(chunk.steps)
            del chunk.steps[end:]
            if end:
                yield chunk
            if is_last:
                return

    def _call(self, method: str, request: Any) -> Any:
        return self._channel.call(method, request, TIMEOUT)


def _pages(run_ids: Iterable[str]) -> Iterator[Sequence[str]]:
    ids = list(run_ids)
    return (ids[start : start + MAX_PAGE] for start in range(0, len(ids), MAX_PAGE))
