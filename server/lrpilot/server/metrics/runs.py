"""Each run's series. They are nearly all of a scrape, so they go straight to the text format."""

import heapq
import time
from collections.abc import Iterator

from lrpilot.core import advice
from lrpilot.core.signals import REPORTED
from lrpilot.server.engine.cache import HeldRun
from lrpilot.server.engine.catalog import SILENT_AFTER_SECONDS
from lrpilot.v1.service_pb2 import PHASE_DIVERGING, Decision

GAUGES = {
    "step_size": "The rate in the run's latest decision.",
    "step": "The run's latest step.",
    "horizon": "The run's planned number of steps.",
    "phase": "1 while learning, 2 once settled, 3 while diverging.",
    "pinned": "1 while an operator has pinned the rate.",
    "advice": "In an advised or pinned run, the rate that its controller would use.",
    "advice_ratio": "The advice over the trainer's rate. NaN if the controller cannot tell.",
    "at_floor": "1 while the rate is on the run's lower bound.",
    "silence_seconds": "Time since the run's trainer was last heard from.",
    "diagnostic": "The statistic that the run's controller watches.",
    "threshold": "What the controller compares its diagnostic with.",
    **{name: f"The last {kind.meaning} that the run reported." for name, kind in REPORTED.items()},
}


def run_series(runs: list[HeldRun], most: int) -> Iterator[bytes]:
    """The gauges of at most `most` runs, one family at a time."""
    now = time.time()
    if len(runs) > most:
        runs = heapq.nlargest(most, runs, key=lambda run: _claim(run, now))
    samples: dict[str, list[str]] = {name: [] for name in GAUGES}
    for run in runs:
        labels, decision = _labels(run), Decision.FromString(run.pilot.decision)
        for name, value in _values(run, decision, now).items():
            samples[name].append(f"{{{labels}}} {value}")
        if basis := decision.advice_basis:
            ratio = advice.ratio(run.pilot.spec, decision)
            samples["advice_ratio"].append(f'{{basis="{_escaped(basis)}",{labels}}} {ratio}')
    for name, description in GAUGES.items():
        family = f"lrpilot_run_{name}"
        header = f"# HELP {family} {description}\n# TYPE {family} gauge"
        yield (f"\n{family}".join([header, *samples[name]]) + "\n").encode()


def is_live(run: HeldRun, now: float) -> bool:
    return now - run.seen <= SILENT_AFTER_SECONDS


def _claim(run: HeldRun, now: float) -> tuple[bool, bool, int]:
    """Live runs, then diverging ones, then the newest. By last word, series would come and go."""
    diverging = Decision.FromString(run.pilot.decision).phase == PHASE_DIVERGING
    return is_live(run, now), diverging, run.key


def _labels(run: HeldRun) -> str:
    return f'controller="{run.controller}",run="{_escaped(run.pilot.spec.name)}",run_id="{run.id}"'


def _escaped(text: str) -> str:
    return text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")


def _values(run: HeldRun, decision: Decision, now: float) -> dict[str, float]:
    pilot, rate = run.pilot, decision.rate
    values = {
        "step_size": rate,
        "step": decision.step,
        "phase": decision.phase,
        "pinned": int(pilot.pin is not None),
        "at_floor": int(rate <= pilot.min_rate and not (decision.pinned or pilot.spec.advise)),
        "silence_seconds": max(0, int((now - run.seen) * 1000)) / 1000,
        **run.signals,
    }
    if pilot.horizon:
        values["horizon"] = pilot.horizon
    if decision.HasField("advice"):
        values["advice"] = decision.advice
    if decision.HasField("diagnostic"):
        values["diagnostic"] = decision.diagnostic
    if decision.HasField("threshold"):
        values["threshold"] = decision.threshold
    return values
