"""What a decision costs a replica and its database."""

from collections.abc import Iterator

import psutil
import psycopg

from benchmarks.row import Row
from benchmarks.service.fleet import FAST_STEPS_A_SECOND, FAST_TRAINERS, fast_load, load
from benchmarks.service.harness import Contender, cpu_seconds, interleave, serving, stepping
from benchmarks.service.latency import BATCH, batching
from benchmarks.service.rivals import echo
from tests.support.postgres import Postgres


def replica() -> Iterator[Row]:
    cluster = Postgres(durable=True)
    try:
        url = cluster.new_database()
        with serving(url) as server, echo(1) as floor, psycopg.connect(url, autocommit=True) as db:
            postmaster = psutil.Process(db.info.backend_pid).parent()

            def database() -> list[int]:
                return [
                    p.pid for p in postmaster.children() if "autovacuum w" not in p.cmdline()[0]
                ]

            def timed(contender: Contender, calls: int) -> tuple[float, str, float]:
                before = cpu_seconds(database())
                times = interleave({"echo": floor, "ours": contender}, 9, calls)
                spent = (cpu_seconds(database()) - before) / (10 * calls)
                detail = f"{times['ours']}; database CPU {spent * 1e6:,.0f} µs"
                return times["ours"].wall / times["echo"].wall, detail, times["ours"].server_cpu

            ratio, detail, _ = timed(stepping("auto", server), 200)
            yield Row("PostgreSQL: Run.step", ratio, "× the echo", detail)
            _, detail, cpu = timed(batching("auto", server), 20)
            yield Row(
                f"PostgreSQL: {BATCH} a message", BATCH / cpu, "a second of server CPU", detail
            )

            before = cpu_seconds(database())
            yield fast_load(server, "PostgreSQL", seconds=10)
            spent = (cpu_seconds(database()) - before) / (10 * FAST_TRAINERS * FAST_STEPS_A_SECOND)
            yield Row("PostgreSQL: their database CPU", spent * 1e6, "µs a decision")

            before = cpu_seconds(database())
            fleet = load(server, seconds=15)
            spent = (cpu_seconds(database()) - before) / fleet.steps
            detail = f"{fleet}; database CPU {spent * 1e6:.0f} µs a decision"
            yield Row("PostgreSQL: 1,000 trainers, p99", fleet.p99 * 1e3, "ms", detail)
            sizes = db.execute("SELECT pg_total_relation_size('history'), count(*) FROM history")
            [(size, count)] = sizes.fetchall()
            yield Row("PostgreSQL: stored", size / count, "bytes a decision")
    finally:
        cluster.remove()
