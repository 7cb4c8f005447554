"""The rules to compare, and their constants on each task."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lrpilot import LrpilotError
from lrpilot.sim.td.task import Task


@dataclass(frozen=True)
class Rule:
    name: str
    # For `lrpilot.start`. The horizon is the number of episodes unless it is given here.
    # With average=True, the rule is scored on `Run.average`.
    arguments: Mapping[str, Any]


def fixed(rate: float) -> dict[str, Any]:
    return {"controller": "constant", "rate": rate}


def backoff(rate: float, beta: float) -> dict[str, Any]:
    return {"controller": "backoff", "rate": rate, "options": {"beta": beta}}


def slope(rate: float, sigma: float) -> dict[str, Any]:
    return {"controller": "slope", "rate": rate, "options": {"sigma": sigma}}


FAMILIES = ("fixed", "backoff", "slope")
# "paper" is from section 4.2 of the paper; "tuned" is what benchmarks/td_sweep.py picks.
CONSTANTS = {
    "MountainCar": {
        "paper": (fixed(0.0075), backoff(0.5, 0.6), slope(0.05, 0.0075)),
        "tuned": (fixed(0.001), backoff(3, 1), slope(0.05, 30)),
    },
    "Pendulum": {
        "paper": (fixed(0.001), backoff(0.2, 0.6), slope(0.05, 10)),
        "tuned": (fixed(0.0002), backoff(0.03, 0.6), slope(0.01, 300)),
    },
    "FrozenLake": {
        "paper": (fixed(0.01), backoff(1, 0.6), slope(0.05, 0.01)),
        "tuned": (fixed(0.01), backoff(1, 0.6), slope(0.05, 0.003)),
    },
}
AUTO_START_RATE = 0.05  # The paper's start rate for its own rule, on every task.


def rules_for(task: Task, requests: Sequence[str], sources: Sequence[str]) -> list[Rule]:
    """Each request is a family, "auto", or "CONTROLLER:rate=R,OPTION=VALUE,...".

    A family gives one rule for each of the `sources` of constants. A task that has no constants
    gets guesses.
    """
    if task.name in CONSTANTS:
        start = AUTO_START_RATE
        constants = {source: CONSTANTS[task.name][source] for source in sources}
    else:
        start = _cautious_rate(task)
        constants = {"untuned": (fixed(start / 10), backoff(start, 0.6), slope(start, 1))}
    rules = []
    for request in dict.fromkeys(requests):
        if request in FAMILIES:
            rules += [
                Rule(f"{request} ({source})", arguments[FAMILIES.index(request)])
                for source, arguments in constants.items()
            ]
        elif request == "auto":
            rules.append(Rule(request, {"controller": "auto", "rate": start}))
        else:
            rules.append(_written_out(request))
    return rules


def _cautious_rate(task: Task) -> float:
    """A power of ten that corrects at most half of a TD error in one update."""
    features = next(task.episodes(np.random.default_rng(0))).features
    largest = max(np.square(features).sum(axis=1).max(), 1.0)
    return float(f"1e{math.floor(math.log10(0.5 / largest))}")


def _written_out(request: str) -> Rule:
    controller, _, settings = request.partition(":")
    try:
        options = dict(setting.split("=") for setting in settings.split(","))
        rate = float(options.pop("rate"))
    except (KeyError, ValueError) as error:
        raise LrpilotError(
            f"the rule {request!r} is not one of {', '.join(FAMILIES)} and auto, "
            "nor written like slope:rate=0.05,sigma=3"
        ) from error
    controller = "constant" if controller == "fixed" else controller
    return Rule(request, {"controller": controller, "rate": rate, "options": options})
