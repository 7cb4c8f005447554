"""Stepping many runs in one message."""

import inspect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from lrpilot.errors import BatchError, InvalidInputError, LrpilotError, UnavailableError
from lrpilot.link import Route
from lrpilot.run import Run
from lrpilot.v1.limits import MAX_BATCH, MAX_MESSAGE_BYTES
from lrpilot.v1.service_pb2 import Decision, StepSizeRequest, StepSizeResponse

SIGNALS = tuple(inspect.signature(Run.step).parameters)[1:]


def step_many(runs: Sequence[Run], **signals: Any) -> list[float]:
    """Step every run, with one message for all that share a service; return their rates.

    The keywords are those of `Run.step`, each with one value (or None) for each run. The
    rates are the same as from stepping each run alone. If some runs fail, the others still
    step, and `BatchError` says which did not.
    """
    rows = _rows(len(runs), signals)
    in_lock_order = sorted(set(runs), key=id)
    if len(in_lock_order) < len(runs):
        raise InvalidInputError("a run appears twice in the batch")
    failures: dict[int, LrpilotError] = {}
    locks = []
    try:
        for run in in_lock_order:
            run._lock.acquire()
            locks.append(run._lock)
        messages: dict[Route | None, tuple[StepSizeRequest, list[int]]] = {}
        for index, (run, row) in enumerate(zip(runs, rows, strict=False)):
            route = run._link.route if run._link.online else None
            request, indices = messages.get(route) or messages.setdefault(
                route, (StepSizeRequest(), [])
            )
            try:
                run._observe(request.observations.add(), row)
                indices.append(index)
            except LrpilotError as error:
                del request.observations[-1]
                failures[index] = error
        for route, (request, indices) in messages.items():
            _decide(route, request, indices, runs, failures)
        if failures:
            raise BatchError(failures)
        return [run._link.decision.rate for run in runs]
    finally:
        for lock in locks:
            lock.release()


def _rows(count: int, signals: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    for name, values in signals.items():
        if name not in SIGNALS:
            raise InvalidInputError(f"unknown signal {name!r}; choose from {', '.join(SIGNALS)}")
        if values is not None and (not hasattr(values, "__len__") or len(values) != count):
            raise InvalidInputError(f"{name} must have one value for each of the {count} runs")
    columns = [signals.get(name) for name in SIGNALS]
    return zip(*(itertools.repeat(None) if c is None else c for c in columns), strict=False)


def _decide(
    route: Route | None,
    request: StepSizeRequest,
    indices: list[int],
    runs: Sequence[Run],
    failures: dict[int, LrpilotError],
) -> None:
    decisions: Iterable[Decision | None] = itertools.repeat(None)
    if route and indices:
        try:
            decisions = _exchange(route, request)
        except LrpilotError as error:
            if route.on_outage != "continue":
                failures.update(dict.fromkeys(indices, error))
                return
            if isinstance(error, UnavailableError):
                route.go_on_without(error)
    for index, observation, decision in zip(indices, request.observations, decisions, strict=False):
        run = runs[index]
        if decision is not None and decision.rate:
            run._adopt(run._link.accept(observation, decision))
            continue
        try:  # Alone, a run reopens itself, decides in this process, or says what is wrong.
            run._adopt(run._link.decide(StepSizeRequest(observations=[observation])))
        except LrpilotError as error:
            failures[index] = error


def _exchange(route: Route, request: StepSizeRequest) -> list[Decision]:
    data = request.SerializeToString()
    count = len(request.observations)
    if count > 1 and (count > MAX_BATCH or len(data) > MAX_MESSAGE_BYTES):
        halves = request.observations[: count // 2], request.observations[count // 2 :]
        return [d for half in halves for d in _exchange(route, StepSizeRequest(observations=half))]
    response = route.persist(lambda channel, timeout: channel.exchange(data, timeout))
    return list(StepSizeResponse.FromString(response).decisions)
