"""What a run has come to. It reads a bounded number of steps, however long the run is."""

import itertools
import math

from lrpilot.server.engine.history import History
from lrpilot.server.engine.settling import settled_rate
from lrpilot.server.engine.timeline import timeline
from lrpilot.v1 import service_pb2 as pb

OUTCOMES = ("episode_return", "loss")
FEWEST_STEPS, MOST_STEPS = 10, 1000  # Between these, a tenth of the run is recent.
MOST_REPORTS = 100  # In a recent mean.
CURVE_STEPS, CURVE_REPORTS = 500, 150  # A curve samples enough to have about as many of each.
MOST_SAMPLED = 20_000


def summarize(history: History, asked: pb.SummarizeRunsRequest) -> pb.RunSummary:
    summary = pb.RunSummary(run_id=history.run_id, settled_rate=settled_rate(history))
    reports, looked_at = _recent_reports(history)
    summary.recent.update({name: _mean(values[:MOST_REPORTS]) for name, values in reports.items()})
    if asked.timeline:
        steps = history.at(history.spread(MOST_SAMPLED), observations=False)
        summary.timeline.extend(timeline([(step.step, step.reason) for step, _ in steps]))
        summary.timeline_sampled = len(history) > MOST_SAMPLED
    if asked.curves:
        rarity = max((looked_at / len(values) for values in reports.values()), default=1)
        count = max(CURVE_STEPS, int(CURVE_REPORTS * rarity))
        _fill_curves(summary, history, min(count, MOST_SAMPLED))
    return summary


def _recent_reports(history: History) -> tuple[dict[str, list[float]], int]:
    """Each outcome's values, newest first, and the number of steps that they come from.

    If the recent steps report none, the latest report stands for them.
    """
    # Any other run may report a loss at every step, and a return only now and then.
    rarest = "loss" if history.spec.options.get("learner") == "supervised" else "episode_return"
    edge = history.last - max(history.last // 10, FEWEST_STEPS)
    reports: dict[str, list[float]] = {}
    looked_at = 0
    for after, through in ((edge, history.last), (0, edge)):
        for observation in itertools.islice(
            history.backward(after, through), MOST_STEPS - looked_at
        ):
            looked_at += 1
            for name, value in _outcomes(observation):
                reports.setdefault(name, []).append(value)
            if reports and (through == edge or len(reports.get(rarest, ())) == MOST_REPORTS):
                break
        if reports:
            break
    return reports, looked_at


def _outcomes(observation: pb.Observation) -> list[tuple[str, float]]:
    """A return of NaN only means that no episode ended."""
    return [
        (name, value)
        for name in OUTCOMES
        if observation.HasField(name)
        and ((value := getattr(observation, name)) == value or name != "episode_return")
    ]


def _mean(newest_first: list[float]) -> float:
    """A value that is not finite counts only if the run has not recovered from it."""
    if not math.isfinite(newest_first[0]):
        return newest_first[0]
    finite = list(filter(math.isfinite, newest_first))
    return sum(value / len(finite) for value in finite)  # The total could overflow.


def _fill_curves(summary: pb.RunSummary, history: History, count: int) -> None:
    points: dict[str, list[tuple[int, float]]] = {}
    for decision, observation in history.at(history.spread(count)):
        for name, value in (("rate", decision.rate), *_outcomes(observation)):
            points.setdefault(name, []).append((decision.step, value))
    for name, pairs in points.items():
        steps, values = zip(*pairs, strict=True)
        summary.curves[name].CopyFrom(pb.Curve(steps=steps, values=values))
