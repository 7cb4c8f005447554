"""What a slow, frozen, dead or flapping service costs a trainer with 2 ms steps."""

import contextlib
import functools
import logging.handlers
import os
import signal
import statistics
import threading
import time
import timeit
from collections.abc import Iterator
from typing import NamedTuple

import lrpilot
from benchmarks.row import Row
from benchmarks.service.harness import endpoints, serving, start_ahead, wandering
from tests.support import eventually
from tests.support.network import distant
from tests.support.server import Server
from tests.support.wire import catch_up, stored_rates

STEP_SECONDS = 0.002
STEPS = 4000
SLOW_SECONDS = 1.2
RETURNING, BACKLOG = 100, 3000


class Training(NamedTuple):
    rates: list[float]
    # All time over the CPU time of the trainer's own work. The machine's pace cancels out, while
    # waits in `step` and for the interpreter's lock both count.
    stretch: float
    longest_stall: float


def outages() -> Iterator[Row]:
    work = round(10**5 * STEP_SECONDS / min(timeit.repeat(lambda: sum(range(10**5)), number=1)))
    log = logging.handlers.BufferingHandler(capacity=1000)
    logging.getLogger("lrpilot").addHandler(log)
    alone = [_train(start_ahead(None), work)]
    for kind in ("sound", "slow", "frozen", "dead", "flapping"):
        log.flush()
        with serving() as server, contextlib.ExitStack() as stack:
            far = stack.enter_context(distant(server.address, SLOW_SECONDS * (kind == "slow")))
            run = start_ahead(far if kind == "slow" else server.address)
            with _disturbed(server, kind) as outage_starts:
                training = _train(run, work)
            returned = time.monotonic()
            catch_up(server.address, run)
            caught_up, warnings = time.monotonic() - returned, len(log.buffer)
            assert stored_rates(server.address, run.id) == training.rates == alone[0].rates
            run.close()
        alone.append(_train(start_ahead(None), work))
        baseline = statistics.mean(other.stretch for other in alone[-2:])
        detail = (
            f"{warnings} warnings in {len(outage_starts)} outages; level after {caught_up:.1f} s"
        )
        yield Row(f"A {kind} service", 100 * (training.stretch / baseline - 1), "%", detail, 3)
        detail = f"with no service, {max(other.longest_stall for other in alone[-2:]) * 1e3:.1f} ms"
        yield Row("  its longest stall", training.longest_stall * 1e3, "ms", detail, at_most=10)
    logging.getLogger("lrpilot").removeHandler(log)


def returning_together() -> Iterator[Row]:
    with serving() as server:
        runs = [start_ahead(there, "on-policy") for there in endpoints(server, RETURNING)]
        server.kill()
        for _ in range(BACKLOG):
            lrpilot.step_many(runs, kl=[0.02] * RETURNING)
        server.start()
        returned = time.monotonic()
        eventually(lambda: server.sql("SELECT min(step) FROM heads") == [(BACKLOG,)], 120)
        case = f"{RETURNING} trainers, each {BACKLOG:,} steps behind, catch up in"
        yield Row(case, time.monotonic() - returned, "s")
        began = time.monotonic()
        server.kill(signal.SIGTERM)
        yield Row("SIGTERM with open streams", time.monotonic() - began, "s")


def _clock() -> float:
    """Wall time, less what this thread spent queueing for a core, which Linux counts."""
    while True:
        queued, now = _queued(), time.perf_counter()
        if _queued() == queued:
            return now - queued


def _queued() -> float:
    return int(os.pread(_schedstat(), 100, 0).split()[1]) / 1e9


@functools.cache
def _schedstat() -> int:
    return os.open("/proc/thread-self/schedstat", os.O_RDONLY)


def _train(run: lrpilot.Run, work: int) -> Training:
    """The work is pure Python, so whatever the client does in the background is taken from it."""
    params, rates, own, longest = wandering(64), [], 0.0, 0.0
    began = last = _clock()
    for _ in range(STEPS):
        before = time.thread_time()
        sum(range(work))
        worked = time.thread_time() - before
        rates.append(run.step(params=next(params)))
        now = _clock()
        own, longest, last = own + worked, max(longest, now - last - worked), now
    return Training(rates, (last - began) / own, longest)


@contextlib.contextmanager
def _disturbed(server: Server, kind: str) -> Iterator[list[float]]:
    """Yields when each outage began."""
    starts, done = [], threading.Event()

    def disturb() -> None:
        while kind in ("frozen", "dead", "flapping") and not done.wait(1.5 if starts else 0.5):
            starts.append(time.monotonic())
            server.freeze() if kind == "frozen" else server.kill()
            done.wait(0.5 if kind == "flapping" else None)
            server.thaw() if kind == "frozen" else server.start()

    thread = threading.Thread(target=disturb)
    thread.start()
    try:
        yield starts
    finally:
        done.set()
        thread.join()
