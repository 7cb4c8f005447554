"""What advice can rest on, and the one line that tells it. `adviser` works it out."""

import math
from typing import NamedTuple

from lrpilot.v1.service_pb2 import Decision, RunSpec


class Evidence(NamedTuple):
    """What a signal that was made at one rate says about another. docs/results/advice.md."""

    name: str
    lacking: str
    power: float = 0.0  # If the signal grows as a known power of the rate.
    reach: float = math.inf  # Otherwise, it supports a change by at most this factor.


MOTION = Evidence("the parameters' motion", "too few params have been reported", reach=4.0)
GRADIENT = Evidence("the gradient", "no usable params and gradient have been reported", reach=10.0)
# By the field of Observation that a controller steers by. None is for one that names no field.
EVIDENCE = {
    "kl": Evidence("KL", "no usable kl has been reported", power=1.5),  # 2, until PPO clips.
    "q_step": Evidence("the Q-step", "no usable q_step has been reported", power=1.0),
    "rate_estimate": GRADIENT,
    "moved": MOTION,
    "distance": MOTION,
    "": Evidence("", "the learner is not declared"),
    None: Evidence("the controller", ""),
}
_REACHES = {evidence.name: evidence.reach for evidence in EVIDENCE.values()}

# The other values of Decision.advice_basis.
NO_STEPS = "no step has been reported"
NO_HIGHER = "the gradient suggests no higher rate, and cannot tell if yours is too high"
AT_PEAK = " at your peak"  # Follows a name, once the trainer's rate has come down.


def ratio(spec: RunSpec, decision: Decision) -> float:
    """The advice over the trainer's rate, or over its start rate once that has decayed.

    NaN if the controller cannot tell.
    """
    basis = decision.advice_basis
    if not decision.HasField("advice") or basis == NO_HIGHER:
        return math.nan
    return decision.advice / (spec.rate if basis.endswith(AT_PEAK) else decision.rate)


def summary(spec: RunSpec, decision: Decision) -> str:
    """Such as "KL suggests about 8× your rate". Empty unless the run is advised or pinned."""
    basis = decision.advice_basis
    if not (spec.advise or decision.pinned):
        return ""
    if basis == NO_HIGHER:
        return basis
    if not decision.HasField("advice"):
        return f"cannot tell the right rate: {basis or 'no advice was recorded'}"
    name, times = basis.removesuffix(AT_PEAK), _roughly(ratio(spec, decision))
    line = f"{name} suggests about {times:g}× your rate"
    if name != basis:
        line += f" of {spec.rate:.3g} as the peak"
    if not 1 / (reach := _REACHES.get(name, math.inf)) < times < reach:
        line += ", or more" if times > 1 else ", or less"
    return line


def _roughly(times: float) -> float:
    """Advice is no finer than this."""
    return float(f"{times:.{1 if 3 <= times < 10 or times < 0.1 else 2}g}")
