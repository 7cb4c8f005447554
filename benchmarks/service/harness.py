"""Servers in processes of their own, and timing that takes turns between contenders."""

import contextlib
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import lrpilot
from tests.support.server import Server

OPTIONS = {"auto": {"learner": "linear"}, "slope": {"sigma": 0.01}, "fqi": {"policy": "cartpole"}}


@dataclass
class Contender:
    call: Callable[[], object]
    server_pids: Callable[[], list[int]] = list


@dataclass(frozen=True)
class Timing:
    """Seconds a call: the median of wall time, and the means of CPU time."""

    wall: float
    client_cpu: float
    server_cpu: float

    def __str__(self) -> str:
        wall, client, server = (1e6 * s for s in (self.wall, self.client_cpu, self.server_cpu))
        return f"{wall:,.0f} µs (CPU: client {client:,.0f}, server {server:,.0f})"


def interleave(contenders: dict[str, Contender], rounds: int, calls: int) -> dict[str, Timing]:
    """Each takes `calls` calls in turn, so that a slow spell of the machine hits them all."""
    walls: dict[str, list[float]] = {name: [] for name in contenders}
    client_cpu = dict.fromkeys(contenders, 0.0)
    for contender in contenders.values():
        for _ in range(calls):
            contender.call()
    before = {name: cpu_seconds(c.server_pids()) for name, c in contenders.items()}
    for _ in range(rounds):
        for name, contender in contenders.items():
            client_cpu[name] -= time.process_time()
            for _ in range(calls):
                started = time.perf_counter()
                contender.call()
                walls[name].append(time.perf_counter() - started)
            client_cpu[name] += time.process_time()
    count = rounds * calls
    return {
        name: Timing(
            statistics.median(walls[name]),
            client_cpu[name] / count,
            (cpu_seconds(contender.server_pids()) - before[name]) / count,
        )
        for name, contender in contenders.items()
    }


def cpu_seconds(pids: list[int]) -> float:
    return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)


def megabytes(server: Server) -> float:
    return psutil.Process(server.process.pid).memory_info().rss / 1e6


@contextlib.contextmanager
def serving(store: str | None = None) -> Iterator[Server]:
    """`lrpilot serve` with default settings."""
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder), store=store)
        try:
            yield server
        finally:
            server.kill()


def start(controller: str, address: str | lrpilot.Endpoint | None, **more: Any) -> lrpilot.Run:
    """A run whose every rate must come from the service."""
    settings = {"rate": 0.05, "horizon": 10**6, "on_outage": "raise", "timeout": 60, **more}
    return lrpilot.start(
        "bench", controller=controller, options=OPTIONS.get(controller), address=address, **settings
    )


def start_ahead(address: str | lrpilot.Endpoint | None, learner: Any = "linear") -> lrpilot.Run:
    """A run with default settings. It reports `params`, or `kl` if it is on-policy."""
    return lrpilot.start("bench", rate=0.05, horizon=10**6, learner=learner, address=address)


def endpoints(server: Server, count: int) -> list[lrpilot.Endpoint]:
    """Runs in one process share a connection unless these differ. This server ignores tokens."""
    return [lrpilot.Endpoint(server.address, f"t{index}") for index in range(count)]


def wandering(*shape: int) -> Iterator[Any]:
    """Parameters that jitter around a point, as those of a settled learner do."""
    return itertools.cycle(list(np.random.default_rng(0).normal(1, 0.1, (97, *shape))))


def stepping(controller: str, server: Server | None) -> Contender:
    run = start(controller, server.address if server else None)
    pids = [server.process.pid] if server else []
    if controller != "fqi":
        params = wandering(64)
        return Contender(lambda: run.step(params=next(params)), lambda: pids)
    vectors = wandering(5)
    while pids and psutil.Process(pids[0]).cpu_percent(0.3) > 10:
        pass  # The server compiles inference in the background.

    def step() -> None:
        vector = next(vectors)
        run.step(params=vector - 1, gradient=vector, context=(1.0, 1.0), episode_return=30.0)

    return Contender(step, lambda: pids)
