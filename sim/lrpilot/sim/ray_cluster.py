"""Runs calls as tasks on a Ray cluster, which runs one again if its process dies."""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.queue import Queue

from lrpilot import LrpilotError

Result = TypeVar("Result")


class RayCluster:
    def size(self, wanted: int | None) -> int:
        cores = int(ray.cluster_resources()["CPU"])
        return min(wanted or cores, cores)

    def queue(self) -> AbstractContextManager[Any]:
        return nullcontext(Queue(actor_options={"num_cpus": 0}))

    def run(self, calls: Sequence[Callable[[], Result]], at_once: int) -> list[Result]:
        tasks: list[Any] = []
        running: list[Any] = []
        try:
            while running or len(tasks) < len(calls):
                if len(running) < at_once and len(tasks) < len(calls):
                    tasks.append(_call.remote(calls[len(tasks)]))
                    running.append(tasks[-1])
                else:
                    ended, running = ray.wait(running)
                    ray.get(ended)  # A failure shows now, not after all the other calls.
            return list(ray.get(tasks))
        except RayTaskError as error:
            raise error.cause from error
        except RayError as error:
            raise LrpilotError(f"the Ray cluster could not finish a job: {error}") from error


@contextmanager
def join(address: str) -> Iterator[RayCluster]:
    """Connects for the block, unless an outer block has."""
    if ray.is_initialized():
        yield RayCluster()
        return
    # While connected, Ray prints its notices on standard output, which is for results alone.
    with redirect_stdout(sys.stderr):
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError, RayError) as error:
            raise LrpilotError(f"cannot join a Ray cluster at {address!r}: {error}") from error
        try:
            yield RayCluster()
        finally:
            ray.shutdown()


@ray.remote
def _call(call: Callable[[], Any]) -> Any:
    return call()
