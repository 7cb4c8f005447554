"""What an outage costs a trainer with default settings, and how soon it ends."""

import signal
import time
from collections.abc import Iterator

import lrpilot
from benchmarks.row import Row
from benchmarks.service.harness import serving
from tests.support.wire import history

OUTAGE_SECONDS = 6


def outages() -> Iterator[Row]:
    for kind in ("dead", "frozen"):
        with serving() as server, lrpilot.start(rate=0.1, address=server.address) as run:
            run.step(loss=1.0)
            server.kill() if kind == "dead" else server.freeze()
            waits, until = [], time.monotonic() + OUTAGE_SECONDS
            while (began := time.monotonic()) < until:
                run.step(loss=1.0)
                waits.append(time.monotonic() - began)
                time.sleep(0.01)
            *_, second, longest = sorted(waits)
            detail = f"the next longest step took {second * 1e3:.1f} ms"
            yield Row(f"A {kind} server costs", longest, "s", detail, at_most=2)

            server.start() if kind == "dead" else server.thaw()
            returned = time.monotonic()
            while history(server.address, run.id)[-1].decision.step < run.decision.step:
                run.step(loss=1.0)
            yield Row("Control resumes after", time.monotonic() - returned, "s", at_most=3)

            began = time.monotonic()
            server.kill(signal.SIGTERM)
            drained = time.monotonic() - began
            server.start()
    yield Row("SIGTERM with an open stream", drained, "s")
