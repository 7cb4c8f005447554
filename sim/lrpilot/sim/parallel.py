"""Runs independent jobs on the local cores or on a Ray cluster."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

import joblib
from joblib.externals.loky.backend import get_context
from joblib.externals.loky.process_executor import TerminatedWorkerError
from threadpoolctl import threadpool_limits

from lrpilot import LrpilotError

Job = TypeVar("Job")
Result = TypeVar("Result")
Report = Callable[[Any], object]


def ignore(news: Any) -> None:
    """The `Report` of a caller that wants none."""


class Site(Protocol):
    """Somewhere that runs calls in other processes."""

    def size(self, wanted: int | None) -> int:
        """How many calls to run at once."""

    def queue(self) -> Any:
        """A context manager for a queue that the calls can put to."""

    def run(self, calls: Sequence[Callable[[], Result]], at_once: int) -> list[Result]:
        """The calls' results, in order."""


class ThisMachine:
    def size(self, wanted: int | None) -> int:
        return int(wanted or joblib.cpu_count())

    @contextmanager
    def queue(self) -> Iterator[Any]:
        # loky starts processes without forking this one, which may have gRPC threads.
        with get_context("loky").Manager() as manager:
            yield manager.Queue()

    def run(self, calls: Sequence[Callable[[], Result]], at_once: int) -> list[Result]:
        parallel = joblib.Parallel(at_once, backend="loky", batch_size=1)
        try:
            return list(parallel(joblib.delayed(call)() for call in calls))
        except TerminatedWorkerError as error:
            raise LrpilotError("a worker process died; if memory ran out, use fewer") from error


@dataclass(frozen=True)
class Workers:
    """Where jobs run."""

    count: int | None = None  # None: every core, of this machine or of the cluster.
    ray: str | None = None  # The address of a running Ray cluster.

    @contextmanager
    def joined(self) -> Iterator[Site]:
        """Calls of `map` in this block share one connection, and so keep warm processes."""
        if not self.ray:
            yield ThisMachine()
            return
        from lrpilot.sim.ray_cluster import join

        with join(self.ray) as cluster:
            yield cluster

    def size(self) -> int:
        """How many jobs can run at once."""
        with self.joined() as site:
            return site.size(self.count)

    def map(
        self,
        function: Callable[[Job, Report], Result],
        jobs: Sequence[Job],
        on_report: Report = ignore,
    ) -> list[Result]:
        """Return `function(job, report)` for each job, in the jobs' order.

        Whatever a job passes to `report`, None aside, reaches `on_report` in this process, one
        call at a time. That is how progress bars and metrics follow jobs that are still running.
        """
        with self.joined() as site, site.queue() as reports:
            relay = threading.Thread(target=_relay, args=(reports, on_report), daemon=True)
            relay.start()
            try:
                calls = [partial(_run, function, job, reports) for job in jobs]
                return site.run(calls, max(1, min(site.size(self.count), len(jobs))))
            finally:
                reports.put(None)
                relay.join()


def _run(function: Callable[[Job, Report], Result], job: Job, reports: Any) -> Result:
    # BLAS adds in another order with more threads, and results must not depend on the workers.
    with threadpool_limits(1):
        return function(job, reports.put)


def _relay(reports: Any, on_report: Report) -> None:
    while (news := reports.get()) is not None:
        on_report(news)
