"""What must not grow with a run's length, or with the number of runs."""

import signal
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import lrpilot
from benchmarks.row import Row
from benchmarks.service.harness import Contender, interleave, megabytes, serving, start, wandering
from lrpilot.v1.service_pb2 import Observation
from tests.support import wire

RUNS, STEPS = 10_000, 100


def memory_and_disk() -> Iterator[Row]:
    with serving() as server:
        idle, params = megabytes(server), wandering(250, 4)
        runs = [start("auto", server.address) for _ in range(RUNS)]
        readings = []
        for _ in range(STEPS):
            for first in range(0, RUNS, 250):
                lrpilot.step_many(runs[first : first + 250], params=next(params))
            readings.append(megabytes(server))
        detail = f"{idle:.0f} MB idle, {readings[9]:.0f} MB after 100,000 decisions"
        yield Row("10,000 runs, after a million decisions", readings[-1], "MB", detail)
        server.kill(signal.SIGTERM)
        size = Path(server.store).stat().st_size
        yield Row("SQLite: stored", size / (RUNS * STEPS), "bytes a decision")


def resume() -> Iterator[Row]:
    """Reopening from the store after a restart, and resuming from a checkpoint."""
    with serving() as server:
        lengths, run_ids = (1000, 1_000_000), []
        for length in lengths:
            stub = server.stub()
            run_ids.append(run := wire.open_run(stub, "slope", options={"sigma": "1e-9"}))
            for first in range(1, length, 1000):
                steps = range(first, first + 1000)
                wire.send(stub, *(Observation(run_id=run, step=k, distance=k) for k in steps))
        times: list[list[float]] = [[], []]
        for attempt in range(1, 6):
            server.restart()
            stub = server.stub()
            wire.step(stub, wire.open_run(stub, "slope", options={"sigma": "1"}), 1, distance=0)
            for run, length, taken in zip(run_ids, lengths, times, strict=True):
                began = time.perf_counter()
                assert wire.step(stub, run, length + attempt, distance=0).rate
                taken.append(time.perf_counter() - began)
        short, long = map(statistics.median, times)
        yield Row(
            "Reopening at step 1,000,000", long / short, "× step 1,000", f"{long * 1e3:.1f} ms"
        )

        def resuming(steps: int) -> Contender:
            run, params = start("slope", None), wandering(64)
            for _ in range(steps):
                run.step(params=next(params))
            return Contender(
                lambda: start("slope", server.address, resume=run.state_dict()).close()
            )

        resumed = interleave({"short": resuming(1000), "long": resuming(100_000)}, 10, 5)
        short, long = resumed["short"].wall, resumed["long"].wall
        yield Row("Resuming at step 100,000", long / short, "× step 1,000", f"{long * 1e3:.1f} ms")
