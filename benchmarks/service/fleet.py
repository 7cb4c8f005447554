"""Many trainers, each on a connection of its own, while Prometheus scrapes."""

import contextlib
import json
import resource
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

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
from tests.support import program
from tests.support.server import Server
from tests.support.wire import stored_step

TRAINERS = 1000
THREADS = 50
FAST_TRAINERS, FAST_STEPS_A_SECOND = 200, 100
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
    runs = [start_ahead(endpoint, "on-policy") for endpoint in endpoints(server, FAST_TRAINERS)]
    steps = seconds * FAST_STEPS_A_SECOND
    with _prometheus(server.metrics):
        began, before = time.perf_counter(), cpu_seconds([server.process.pid])
        for step in range(steps):
            time.sleep(max(0.0, began + step / FAST_STEPS_A_SECOND - time.perf_counter()))
            for run in runs:
                run.step(kl=0.01 * (step % 5), episode_return=1.0)
        ended = time.perf_counter()
        while any(stored_step(server.address, run) < steps for run in runs[-1::-50]):
            time.sleep(0.02)
        lag = time.perf_counter() - ended
        for run in runs:
            run.close()
        cpu = cpu_seconds([server.process.pid]) - before
    assert all(stored_step(server.address, run) == steps for run in runs)
    pace = steps / (ended - began)
    detail = f"{cpu / steps / len(runs) * 1e6:.0f} µs a decision; {pace:.0f} steps a second each"
    case = f"{store}: {FAST_TRAINERS} trainers at {FAST_STEPS_A_SECOND} steps a second"
    return Row(case, cpu / seconds, "cores", f"{detail}; stored {lag:.2f} s later", at_most=1)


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
