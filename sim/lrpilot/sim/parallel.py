"""Runs independent jobs on the local cores or on a Ray cluster, through one joblib call."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import joblib
from joblib.externals.loky.backend import get_context
from threadpoolctl import threadpool_limits

from lrpilot import LrpilotError

Job = TypeVar("Job")
Result = TypeVar("Result")
Report = Callable[[Any], object]


def ignore(news: Any) -> None:
    """The `Report` of a caller that wants none."""


@dataclass(frozen=True)
class Workers:
    """Where jobs run."""

    count: int | None = None  # None: every core, of this machine or of the cluster.
    ray: str | None = None  # The address of a running Ray cluster.

    def size(self) -> int:
        """How many jobs can run at once."""
        if not self.ray:
            return int(self.count or joblib.cpu_count())
        cores = _join_ray(self.ray)
        return min(self.count or cores, cores)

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
        count = max(1, min(self.size(), len(jobs)))
        parallel = joblib.Parallel(count, backend="ray" if self.ray else "loky", batch_size=1)
        with self._queue() as reports:
            relay = threading.Thread(target=_relay, args=(reports, on_report), daemon=True)
            relay.start()
            try:
                return list(parallel(joblib.delayed(_run)(function, job, reports) for job in jobs))
            finally:
                reports.put(None)
                relay.join()

    @contextmanager
    def _queue(self) -> Iterator[Any]:
        if self.ray:
            from ray.util.queue import Queue

            yield Queue(actor_options={"num_cpus": 0})
        else:
            # loky starts processes without forking this one, which may have gRPC threads.
            with get_context("loky").Manager() as manager:
                yield manager.Queue()


def _run(function: Callable[[Job, Report], Result], job: Job, reports: Any) -> Result:
    # BLAS adds in another order with more threads, and results must not depend on the workers.
    with threadpool_limits(1):
        return function(job, reports.put)


def _relay(reports: Any, on_report: Report) -> None:
    while (news := reports.get()) is not None:
        on_report(news)


def _join_ray(address: str) -> int:
    """Connect for the rest of this process, and return the cluster's number of cores."""
    import ray
    from ray.util.joblib import register_ray

    if not ray.is_initialized():
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
            raise LrpilotError(f"cannot join a Ray cluster at {address!r}: {error}") from error
    register_ray()  # type: ignore[no-untyped-call, unused-ignore]
    return int(ray.cluster_resources()["CPU"])
