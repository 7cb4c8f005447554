"""Many trainers, each on a connection of its own, while Prometheus scrapes."""

import contextlib
import json
import multiprocessing
import resource
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.row import Row
from benchmarks.service.harness import (
    cpu_seconds,
    endpoints,
    megabytes,
    serving,
    start,
    start_ahead,
    wandering,
)
from lrpilot import Endpoint
from lrpilot.admin import Admin
from tests.support import program
from tests.support.server import Server

TRAINERS = 1000
THREADS = 50
FAST_TRAINERS, FAST_STEPS_A_SECOND = 200, 100
PROCESSES = 2  # One cannot take the fast trainers' steps in time.
SCRAPE_SECONDS = 5
WARM_UP_SECONDS = 7  # Prometheus takes five to begin.

_, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65_536), most_files))


@dataclass(frozen=True)
class Load:
    steps: int
    median: float
    p99: float
    server_cpu: float  # Seconds a decision, scrapes included.

    def __str__(self) -> str:
        cpu = f"server CPU {self.server_cpu * 1e6:.0f} µs a decision"
        return f"median {self.median * 1e3:.2f} ms; {cpu}"


def thousand_trainers() -> Iterator[Row]:
    with serving() as server:
        fleet = load(server, seconds=30)
        yield Row("1,000 trainers, p99", fleet.p99 * 1e3, "ms", str(fleet), at_most=10)
        yield Row("1,000 trainers, server memory", megabytes(server), "MB", at_most=250)


def fast_trainers() -> Iterator[Row]:
    with serving() as server:
        yield fast_load(server, "SQLite", seconds=15)


def fast_load(server: Server, store: str, seconds: int) -> Row:
    """Trainers under default settings. The server's CPU time is over the time planned."""
    trainers, steps = endpoints(server, FAST_TRAINERS), seconds * FAST_STEPS_A_SECOND
    spawn = multiprocessing.get_context("spawn")
    barrier, outcomes = spawn.Barrier(PROCESSES + 1), spawn.SimpleQueue()
    with _prometheus(server.metrics):
        for first in range(PROCESSES):
            arguments = trainers[first::PROCESSES], steps, barrier, outcomes
            spawn.Process(target=_train_fast, args=arguments).start()
        barrier.wait()
        before = cpu_seconds([server.process.pid])
        paces, lags = zip(*(outcomes.get() for _ in range(PROCESSES)), strict=True)
        cpu = cpu_seconds([server.process.pid]) - before
    detail = f"{cpu / steps / FAST_TRAINERS * 1e6:.0f} µs a decision"
    detail += f"; {min(paces):.0f} steps a second each; all stored {max(lags):.2f} s after the last"
    case = f"{store}: {FAST_TRAINERS} trainers at {FAST_STEPS_A_SECOND} steps a second"
    return Row(case, cpu / seconds, "cores", detail, at_most=1)


def _train_fast(trainers: list[Endpoint], steps: int, barrier: Any, outcomes: Any) -> None:
    runs = [start_ahead(endpoint, "on-policy") for endpoint in trainers]
    with Admin(trainers[0]) as admin:
        barrier.wait()
        began = time.perf_counter()
        for step in range(steps):
            time.sleep(max(0.0, began + step / FAST_STEPS_A_SECOND - time.perf_counter()))
            for run in runs:
                run.step(kl=run.rate * 0.1 * (1 + step % 7), episode_return=1.0)
        ended, behind = time.perf_counter(), {run.id for run in runs}
        while behind:
            time.sleep(0.05)
            behind -= {info.run_id for info in admin.runs() if info.latest.decision.step == steps}
    outcomes.put((steps / (ended - began), time.perf_counter() - ended))


def load(server: Server, seconds: int) -> Load:
    """Each trainer steps once a second. A step's time counts from when it was due."""
    runs = [start("auto", endpoint) for endpoint in endpoints(server, TRAINERS)]
    offsets = np.sort(np.random.default_rng(0).uniform(size=TRAINERS))

    def train(thread: int, seconds: int, began: float) -> list[float]:
        params, latencies = wandering(64), []
        for second in range(seconds):
            for run, offset in zip(runs[thread::THREADS], offsets[thread::THREADS], strict=True):
                due = began + second + offset
                time.sleep(max(0.0, due - time.perf_counter()))
                run.step(params=next(params), episode_return=1.0)
                latencies.append(time.perf_counter() - due)
        return latencies

    def train_all(seconds: int) -> list[float]:
        began = time.perf_counter() + 0.2
        with ThreadPoolExecutor(THREADS) as pool:
            return np.concatenate(
                list(pool.map(lambda t: train(t, seconds, began), range(THREADS)))
            )

    with _prometheus(server.metrics):
        train_all(WARM_UP_SECONDS)
        before = cpu_seconds([server.process.pid])
        latencies = train_all(seconds)
        cpu = (cpu_seconds([server.process.pid]) - before) / len(latencies)
    steps = TRAINERS * (seconds + WARM_UP_SECONDS)
    return Load(steps, *np.percentile(latencies, [50, 99]).tolist(), cpu)


@contextlib.contextmanager
def _prometheus(target: str) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "prometheus.yml")
        job = {"job_name": "lrpilot", "static_configs": [{"targets": [target]}]}
        every = {"scrape_interval": f"{SCRAPE_SECONDS}s"}
        config.write_text(json.dumps({"global": every, "scrape_configs": [job]}))
        options = [f"--config.file={config}", f"--storage.tsdb.path={folder}", "--log.level=error"]
        command = [program("prometheus"), *options, "--web.listen-address=127.0.0.1:0"]
        with subprocess.Popen(command) as prometheus:
            try:
                yield
            finally:
                prometheus.kill()
