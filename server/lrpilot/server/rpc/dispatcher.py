"""Runs the engine for the event loop, one job at a time, each to its end."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from lrpilot.core.errors import LrpilotError
from lrpilot.server.engine.stepper import Stepper

SLOW_COMMIT_SECONDS = 0.05
GROUP_BYTES = 4 * 2**20  # Of requests that share a commit.
T = TypeVar("T")
Waiter = tuple[bytes, "asyncio.Future[bytes]"]


class Dispatcher:
    """Steps run on the loop while the store is local and quick, which saves two thread hops.

    All else runs on one worker thread, so that a slow store stalls neither health checks nor
    reads. Steps that wait there share one commit. A job is synchronous either way: a caller
    that gives up cannot part a commit from its update in memory.
    """

    def __init__(self, stepper: Stepper, *, store_is_local: bool) -> None:
        self._stepper = stepper
        self._store_is_local = store_is_local
        self._loop = asyncio.get_running_loop()
        self._worker = ThreadPoolExecutor(1, "lrpilot-engine")
        self._waiting: deque[Waiter] = deque()
        self._last_job: Future[None] | None = None

    async def step(self, request: bytes) -> bytes:
        if self._last_job and self._last_job.done():
            self._last_job = None
        if (
            self._store_is_local
            and self._last_job is None
            and self._stepper.last_commit_seconds < SLOW_COMMIT_SECONDS
        ):
            [answer] = self._stepper.answer([request])
            if isinstance(answer, LrpilotError):
                raise answer
            return answer
        future: asyncio.Future[bytes] = self._loop.create_future()
        self._waiting.append((request, future))
        self._last_job = self._worker.submit(self._answer_waiting)
        return await future

    async def call(self, job: Callable[[], T]) -> T:
        outcome = self._worker.submit(job)
        # `outcome` may be cancelled while jobs ahead of it still run, so it cannot mark the end.
        self._last_job = self._worker.submit(lambda: None)
        return await asyncio.wrap_future(outcome)

    def _answer_waiting(self) -> None:
        """Every waiter has queued one of these jobs, so none is left behind."""
        waiters, size = [], 0
        while self._waiting and size < GROUP_BYTES:
            request, future = waiter = self._waiting.popleft()
            if not future.cancelled():
                waiters.append(waiter)
                size += len(request)
        if not waiters:
            return
        answers: list[bytes | Exception]
        try:
            answers = [*self._stepper.answer([request for request, _ in waiters])]
        except Exception as error:
            answers = [error] * len(waiters)
        self._loop.call_soon_threadsafe(_deliver, waiters, answers)


def _deliver(waiters: list[Waiter], answers: list[bytes | Exception]) -> None:
    for (_, future), answer in zip(waiters, answers, strict=True):
        if future.done():
            continue
        if isinstance(answer, Exception):
            future.set_exception(answer)
        else:
            future.set_result(answer)
