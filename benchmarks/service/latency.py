"""The time of one step, and of one message of many."""

import contextlib
from collections.abc import Iterator

import lrpilot
from benchmarks.row import Row
from benchmarks.service.harness import Contender, interleave, serving, start, stepping, wandering
from benchmarks.service.rivals import echo, optuna_proxy
from tests.support.server import Server

BATCH = 256


def single_steps() -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        ours = {name: stepping(name, enter(serving())) for name in ("slope", "auto", "fqi")}
        peers = {name: enter(optuna_proxy(name)) for name in ("journal", "SQLite")}
        times = interleave({"echo": enter(echo(1)), **ours, **peers}, rounds=20, calls=100)
    floor = times["echo"]
    yield Row("Bare stream echo", floor.wall * 1e6, "µs", str(floor))
    for name in ours:
        ratio, target = times[name].wall / floor.wall, 2 if name == "fqi" else 1.5
        yield Row(f"Run.step, {name}", ratio, "× the echo", str(times[name]), at_most=target)
    slower = max(times["slope"].wall, times["auto"].wall)
    for name, target in (("journal", 4), ("SQLite", 20)):
        ratio = times[name].wall / slower
        yield Row(f"Optuna on {name}", ratio, "× Run.step", str(times[name]), at_least=target)


def long_run() -> Iterator[Row]:
    with serving() as server:
        old = stepping("slope", server)
        for _ in range(100_000):
            old.call()
        young = [stepping("slope", server) for _ in range(21)]
        for run in young:
            for _ in range(50):
                run.call()
        calls = (run.call for run in young for _ in range(100))
        times = interleave({"old": old, "young": Contender(lambda: next(calls)())}, 20, 100)
    ratio = times["old"].wall / times["young"].wall
    yield Row("Step 100,000", ratio, "× step 100", f"{times['old'].wall * 1e6:.0f} µs")


def batching(controller: str, server: Server) -> Contender:
    runs, params = [start(controller, server.address) for _ in range(BATCH)], wandering(BATCH, 64)
    return Contender(
        lambda: lrpilot.step_many(runs, params=next(params)), lambda: [server.process.pid]
    )


def batches() -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        ours = {name: batching(name, enter(serving())) for name in ("slope", "auto")}
        floors = {"bare": enter(echo(BATCH)), "itemised": enter(echo(BATCH, itemised=True))}
        times = interleave({**floors, **ours}, rounds=12, calls=50)
    for name in ours:
        case, time = f"{BATCH} runs a message, {name}", times[name]
        yield Row(
            case, BATCH / time.server_cpu, "a second of server CPU", str(time), at_least=50_000
        )
        for kind in floors:
            ratio = time.wall / times[kind].wall
            yield Row(case, ratio, f"× the {kind} echo", f"echo: {times[kind]}", at_most=6)


def in_process() -> Iterator[Row]:
    times = interleave({name: stepping(name, None) for name in ("slope", "auto")}, 20, 1000)
    for name, time in times.items():
        detail = f"mean CPU {time.client_cpu * 1e6:.1f} µs"
        yield Row(f"Run.step in the process, {name}", time.wall * 1e6, "µs", detail, at_most=20)
