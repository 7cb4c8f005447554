"""Stepping many runs in one message."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from lrpilot.core.errors import BatchError, InvalidInputError, LrpilotError
from lrpilot.observer import KEYWORDS
from lrpilot.run import Run
from lrpilot.tracking import Tracker
from lrpilot.v1.service_pb2 import Observation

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
        for members in _observe(runs, rows, failures):
            _decide(members, failures)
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
) -> Iterable[list[Member]]:
    """The runs with their observations, in groups that can share a message."""
    groups: dict[Hashable, list[Member]] = defaultdict(list)
    with_params = []
    for index, (run, row) in enumerate(zip(runs, rows, strict=False)):
        observation = Observation()
        try:
            if run._observe(observation, row):
                with_params.append((run._observer.tracker, observation))
        except LrpilotError as error:
            failures[index] = error
        else:
            groups[run._link.group].append((index, run, observation))
    Tracker.measure_together(with_params)
    return groups.values()


def _decide(members: list[Member], failures: dict[int, LrpilotError]) -> None:
    indices, runs, observations = zip(*members, strict=True)
    links = [run._link for run in runs]
    try:
        answers = links[0].ask(links, observations)
    except LrpilotError as error:
        failures.update(dict.fromkeys(indices, error))
        return
    for (index, run, observation), answer in zip(members, answers, strict=True):
        try:
            run._adopt(run._link.conclude(observation, answer))
        except LrpilotError as error:
            failures[index] = error
