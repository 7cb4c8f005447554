"""Runs independent jobs on the local cores or on a Ray cluster, through one joblib call."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import joblib
from joblib.externals.loky.backend import get_context
from threadpoolctl import threadpool_limits

Job = TypeVar("Job")
Result = TypeVar("Result")
Report = Callable[[Any], object]


@dataclass(frozen=True)
class Workers:
    """Where jobs run."""

    count: int | None = None  # None: every core, of this machine or of the cluster.
    ray: str | None = None  # The address of a running Ray cluster.

    def map(
        self,
        function: Callable[[Job, Report], Result],
        jobs: Sequence[Job],
        on_report: Report = lambda news: None,
    ) -> list[Result]:
        """Return `function(job, report)` for each job, in the jobs' order.

        Whatever a job passes to `report`, None aside, reaches `on_report` in this process, one
        call at a time. That is how progress bars and metrics follow jobs that are still running.
        """
        with _ray_cluster(self.ray) if self.ray else _local_cores() as (backend, cores, reports):
            count = max(1, min(self.count or cores, len(jobs)))
            relay = threading.Thread(target=_relay, args=(reports, on_report), daemon=True)
            relay.start()
            try:
                results: list[Result] = joblib.Parallel(
                    min(count, cores) if self.ray else count, backend=backend, batch_size=1
                )(joblib.delayed(_run)(function, job, reports) for job in jobs)
            finally:
                reports.put(None)
                relay.join()
        return results


def _run(function: Callable[[Job, Report], Result], job: Job, reports: Any) -> Result:
    # BLAS adds in another order with more threads, and results must not depend on the workers.
    with threadpool_limits(1):
        return function(job, reports.put)


def _relay(reports: Any, on_report: Report) -> None:
    while (news := reports.get()) is not None:
        on_report(news)


@contextmanager
def _local_cores() -> Iterator[tuple[str, int, Any]]:
    # loky starts processes without forking this one, which may have gRPC threads.
    with get_context("loky").Manager() as manager:
        yield "loky", joblib.cpu_count(), manager.Queue()


@contextmanager
def _ray_cluster(address: str) -> Iterator[tuple[str, int, Any]]:
    import ray
    from ray.util.joblib import register_ray
    from ray.util.queue import Queue

    register_ray()
    with ray.init(address, logging_level="ERROR", log_to_driver=False):
        cores = int(ray.cluster_resources()["CPU"])
        yield "ray", cores, Queue(actor_options={"num_cpus": 0})
