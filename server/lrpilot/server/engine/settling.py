"""The rate that a run settled on before its cooldown, from its stored steps."""

import math
import statistics
from collections.abc import Callable

from lrpilot.server.engine.history import History
from lrpilot.v1 import service_pb2 as pb

# Reasons end in these. Stores hold them, so one stays here even if no controller still says it.
COOLING = ("cooling down to the horizon", "horizon reached", "linear decay", "settled: decaying")
INTERVALS = 16  # In one round of a search.
MEDIAN_OF = 5
Cost = Callable[[pb.Decision, pb.Observation], float]


def settled_rate(history: History) -> float | None:
    """None if no step from before the cooldown is stored."""
    spec = history.spec
    ends = list(history.at([history.last]))
    if not ends:
        return None
    [(latest, observation)] = ends
    if spec.advise:  # No reason marks the cooldown of a trainer's own schedule.
        return _peak(history, _is_trainers_own) or latest.rate
    horizon = _horizon(spec, observation)
    if horizon and spec.options.get("learner") == "supervised" and (levels := _levels(history)):
        # It decays throughout. A peak that proved unstable is above the level that it ends on.
        return min(_peak(history, lambda _: True), statistics.median_low(levels[-MEDIAN_OF:]))
    if not horizon and not latest.reason.endswith(COOLING):
        return _usual_rate(history, latest.step)
    # A longer horizon usually ends a cooldown, and then only the next one counts.
    rate = _before_cooling(history, horizon) or _before_cooling(history, None)
    return rate or (spec.rate if history.first == 1 else None)


def _before_cooling(history: History, horizon: int | None) -> float | None:
    """The usual rate before the first step that cools down to this horizon, or to any."""

    def lateness(decision: pb.Decision, observation: pb.Observation) -> float:
        counts = decision.reason.endswith(COOLING) and horizon in (
            None,
            _horizon(spec, observation),
        )
        return decision.step if counts else math.inf

    spec = history.spec
    cooling = _cheapest(history, lateness)
    return _usual_rate(history, cooling.step - 1 if cooling else history.last)


def _peak(history: History, counts: Callable[[pb.Decision], bool]) -> float:
    """The highest rate among the steps that count, or 0."""
    top = _cheapest(history, lambda decision, _: -decision.rate if counts(decision) else math.inf)
    return top.rate if top else 0.0


def _is_trainers_own(decision: pb.Decision) -> bool:
    """A run may have been steered before it was resumed to advise."""
    return bool(decision.advice_basis) and not decision.pinned


def _horizon(spec: pb.RunSpec, observation: pb.Observation) -> int:
    return observation.horizon if observation.HasField("horizon") else spec.horizon


def _levels(history: History) -> list[float]:
    """The supervised rule's threshold is its rate before the decay."""
    steps = history.at(_evenly(history.first, history.last, INTERVALS), observations=False)
    return [
        decision.rate if decision.pinned else decision.threshold
        for decision, _ in steps
        if decision.pinned or decision.HasField("threshold")
    ]


def _usual_rate(history: History, through: int) -> float | None:
    """The median over the last tenth of the steps up to this one."""
    first = max(history.first, through - max(through // 10, 2))
    steps = history.at(_evenly(first, through, MEDIAN_OF - 1), observations=False)
    rates = [decision.rate for decision, _ in steps if not decision.reason.endswith(COOLING)]
    return statistics.median_low(rates) if rates else None


def _cheapest(history: History, cost: Cost) -> pb.Decision | None:
    """The step with the lowest finite cost, sought on ever finer grids."""
    low, high, best, lowest = history.first, history.last, None, math.inf
    while True:
        for step in history.at(_evenly(low, high, INTERVALS)):
            if (price := cost(*step)) < lowest:
                best, lowest = step[0], price
        stride = math.ceil((high - low) / INTERVALS)
        if stride <= 1 or best is None:
            return best
        low, high = best.step - stride, best.step + stride


def _evenly(first: int, last: int, intervals: int) -> list[int]:
    steps = {first + (last - first) * index // intervals for index in range(intervals + 1)}
    return sorted(steps) if first <= last else []
