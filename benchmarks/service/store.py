"""What deleting costs other runs, and what heavy runs cost in memory."""

import contextlib
import itertools
import os
import signal
import sqlite3
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psycopg

from benchmarks.row import Row
from benchmarks.service.harness import megabytes, serving
from lrpilot.core.meta.library import PolicyLibrary
from lrpilot.core.pilot import Pilot
from lrpilot.v1 import service_pb2 as pb
from tests.support import wire
from tests.support.postgres import Postgres
from tests.support.server import Server

HEAVY_RUNS, HEAVY_STEPS = 10, 187  # 490 MB, at two vectors a step.
WINDOW, WINDOWED_RUNS = 100_000, 150


def deleting() -> Iterator[Row]:
    with serving() as server:
        yield from _delete_beside_a_run(server, "SQLite")
    cluster = Postgres(durable=True)
    try:
        with serving(cluster.new_database()) as server:
            yield from _delete_beside_a_run(server, "PostgreSQL")
    finally:
        cluster.remove()


def _delete_beside_a_run(server: Server, store: str) -> Iterator[Row]:
    stub, vector = server.stub(), np.random.default_rng(0).random(16_384).tolist()
    report = pb.Observation(params=vector, gradient=vector, episode_return=0)
    options = {"low": "0", "high": "1"}
    heavy = [wire.open_run(stub, "explore", options=options) for _ in range(HEAVY_RUNS)]
    for report.step, report.run_id in itertools.product(range(1, HEAVY_STEPS + 1), heavy):
        wire.send(stub, report)
    for run in heavy:
        stub.CloseRun(pb.CloseRunRequest(run_id=run))
    server.kill(signal.SIGTERM)  # So that the log starts empty.
    server.start()

    def delete() -> float:
        began = time.perf_counter()
        stub.DeleteRuns(pb.DeleteRunsRequest(run_ids=heavy))
        while _is_freeing(server.store):
            time.sleep(0.2)
        return time.perf_counter() - began

    stub, steps, waits, log = server.stub(), itertools.count(1), [], 0
    other = wire.open_run(stub)
    with ThreadPoolExecutor(1) as pool:
        freeing = pool.submit(delete)
        while not freeing.done():
            began = time.perf_counter()
            wire.step(stub, other, next(steps))
            waits.append(time.perf_counter() - began)
            with contextlib.suppress(OSError):
                log = max(log, os.path.getsize(f"{server.store}-wal"))
            time.sleep(0.01)
    detail = f"median {np.median(waits) * 1e3:.1f} ms; all freed in {freeing.result():.1f} s"
    if store == "SQLite":
        detail += f"; log {log / 1e6:.0f} MB; file {os.path.getsize(server.store) / 1e6:.0f} MB"
    yield Row(f"{store}: longest step while 490 MB are deleted", max(waits) * 1e3, "ms", detail)


def _is_freeing(store: str) -> bool:
    if store.startswith("postgresql://"):
        with psycopg.connect(store) as database:
            return bool(database.execute("SELECT 1 FROM doomed").fetchall())
    with contextlib.closing(sqlite3.connect(store)) as database:
        unreturned = "pragma_auto_vacuum, pragma_freelist_count"
        query = f"""SELECT 1 FROM doomed
            UNION SELECT 1 FROM {unreturned} WHERE auto_vacuum AND freelist_count > 1000"""
        return bool(database.execute(query).fetchall())


def long_windows() -> Iterator[Row]:
    options = {"sigma": "1e-9", "window": str(WINDOW)}
    spec = pb.RunSpec(controller="slope", rate=1, options=options)
    pilot = Pilot(spec, PolicyLibrary())
    for step in range(1, WINDOW + 1):
        pilot.advance(pb.Observation(step=step, distance=step), pb.Decision())
    request = pb.OpenRunRequest(spec=spec, snapshot=pilot.snapshot())
    with serving() as server:
        stub, idle = server.stub(), megabytes(server)
        for _ in range(WINDOWED_RUNS):
            stub.OpenRun(request)
        case = f"{WINDOWED_RUNS} slope runs with full windows of {WINDOW:,}"
        yield Row(case, megabytes(server) - idle, "MB", "over the idle server", at_most=256)
