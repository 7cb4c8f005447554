"""Stepping many runs in one message."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from lrpilot.core.errors import BatchError, InvalidInputError, LrpilotError, UnavailableError
from lrpilot.link import Route
from lrpilot.observer import KEYWORDS
from lrpilot.run import Run
from lrpilot.tracking import Tracker
from lrpilot.v1.limits import MAX_BATCH, MAX_MESSAGE_BYTES
from lrpilot.v1.service_pb2 import Decision, Observation, StepSizeRequest, StepSizeResponse

Member = tuple[int, Run, Observation]  # With its index in the batch.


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
        for route, (request, members) in _observe(runs, rows, failures).items():
            _decide(route, request, members, failures)
        if failures:
            raise BatchError(failures)
        return [run._link.decision.rate for run in runs]
    finally:
        for lock in locks:
            lock.release()


def _rows(count: int, signals: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for name, values in signals.items():
        if name not in KEYWORDS:
            raise InvalidInputError(f"unknown signal {name!r}; choose from {', '.join(KEYWORDS)}")
        if values is not None and (not hasattr(values, "__len__") or len(values) != count):
            raise InvalidInputError(f"{name} must have one value for each of the {count} runs")
    given = {name: values for name, values in signals.items() if values is not None}
    rows = zip(*given.values(), strict=True) if given else itertools.repeat(())
    return (dict(zip(given, row, strict=True)) for row in rows)


def _observe(
    runs: Sequence[Run], rows: Iterator[dict[str, Any]], failures: dict[int, LrpilotError]
) -> dict[Route | None, tuple[StepSizeRequest, list[Member]]]:
    """A request for each route that is up, and one for the runs that decide here."""
    messages: dict[Route | None, tuple[StepSizeRequest, list[Member]]] = defaultdict(
        lambda: (StepSizeRequest(), [])
    )
    with_params = []
    for index, (run, row) in enumerate(zip(runs, rows, strict=False)):
        request, members = messages[run._link.route if run._link.online else None]
        observation = request.observations.add()
        try:
            has_params = run._observe(observation, row)
        except LrpilotError as error:
            del request.observations[-1]
            failures[index] = error
            continue
        members.append((index, run, observation))
        if has_params:
            with_params.append((run._observer.tracker, observation))
    Tracker.measure_together(with_params)
    return messages


def _decide(
    route: Route | None,
    request: StepSizeRequest,
    members: list[Member],
    failures: dict[int, LrpilotError],
) -> None:
    decisions: Iterable[Decision | None] = itertools.repeat(None)
    if route and members:
        try:
            decisions = _exchange(route, request)
        except LrpilotError as error:
            if route.on_outage != "continue":
                failures.update({index: error for index, _, _ in members})
                return
            if isinstance(error, UnavailableError):
                route.go_on_without(error)
    for (index, run, observation), decision in zip(members, decisions, strict=False):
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
