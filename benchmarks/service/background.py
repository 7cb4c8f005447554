"""A trainer under default settings, which does not wait for the service."""

import contextlib
import statistics
import time
from collections.abc import Iterator

import lrpilot
from benchmarks.row import Row
from benchmarks.service.harness import interleave, serving, start_ahead, wandering
from benchmarks.service.rivals import optuna_proxy
from lrpilot.admin import Admin
from tests.support.network import distant
from tests.support.wire import stored_step

LOOP_STEPS = 50_000
ROUNDS = 5


def tight_loop() -> Iterator[Row]:
    """From the first step until `close` has returned, with every step stored."""
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(serving())
        far = stack.enter_context(distant(server.address, 0.05))
        optuna = stack.enter_context(optuna_proxy("journal"))
        places = {"process": None, "loopback": server.address, "a 50 ms link": far}
        rounds = []
        for _ in range(ROUNDS):
            times = {place: _loop(address, server.address) for place, address in places.items()}
            peer = interleave({"optuna": optuna}, rounds=2, calls=100)["optuna"]
            rounds.append({**times, "optuna": (peer.wall, peer.client_cpu)})

    def ratio(one: str, other: str, clock: int = 0) -> float:
        return statistics.median(times[one][clock] / times[other][clock] for times in rounds)

    def microseconds(place: str) -> str:
        return f"{statistics.median(times[place][0] for times in rounds) * 1e6:,.1f} µs"

    for place in list(places)[1:]:
        case = f"A tight loop, over {place}"
        detail = f"{microseconds(place)} against {microseconds('process')}"
        detail += f"; {ratio(place, 'process', clock=1):.2f}× by the client's CPU"
        yield Row(case, ratio(place, "process"), "× in the process", detail, at_most=3)
        yield Row(
            case, ratio("optuna", place), "× Optuna's speed", microseconds("optuna"), at_least=30
        )


def delays() -> Iterator[Row]:
    """How far behind a trainer with 2 ms steps its history and its pin are, at worst."""
    for round_trip in (0.0, 0.45):
        with (
            serving() as server,
            distant(server.address, round_trip) as far,
            start_ahead(far, "on-policy") as run,
            Admin(server.address) as admin,
        ):
            stepped, lags, pin_delays = [time.monotonic()], [], []
            for attempt in range(12):
                admin.pin(run.id, rate := 0.01 / (attempt + 1))
                pinned = time.monotonic()
                while run.step(kl=0.02) != rate:
                    stepped.append(time.monotonic())
                    time.sleep(0.002)
                    [(stored,)] = server.sql("SELECT step FROM heads")
                    if stored + 1 < len(stepped):
                        lags.append(time.monotonic() - stepped[stored + 1])
                stepped.append(time.monotonic())
                pin_delays.append(time.monotonic() - pinned)
        link, limit = f"round trip {round_trip * 1e3:.0f} ms", 0.5 + round_trip
        yield Row(f"History is behind, {link}", max(lags), "s", at_most=limit)
        yield Row(f"A pin takes, {link}", max(pin_delays), "s", at_most=limit)


def _loop(address: str | None, service: str) -> tuple[float, float]:
    """Wall and CPU seconds a step."""
    run: lrpilot.Run = start_ahead(address)
    params, began = wandering(64), (time.perf_counter(), time.process_time())
    for _ in range(LOOP_STEPS):
        run.step(params=next(params))
    run.close()
    wall, cpu = time.perf_counter() - began[0], time.process_time() - began[1]
    assert address is None or stored_step(service, run) == LOOP_STEPS
    return wall / LOOP_STEPS, cpu / LOOP_STEPS
