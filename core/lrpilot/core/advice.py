"""What advice can rest on, and the one line that tells it."""

import math

from lrpilot.v1.service_pb2 import Decision, RunSpec


def summary(spec: RunSpec, decision: Decision) -> str:
    """Such as "KL suggests about 8× your rate". Empty unless the run is advised or pinned."""
    basis = decision.advice_basis
    if not (spec.advise or decision.pinned):
        return ""
    if not decision.HasField("advice"):
        return f"cannot tell the right rate: {basis or 'no advice was recorded'}"
    return f"{basis} suggests about {_roughly(decision.advice / decision.rate)}× your rate"


def _roughly(ratio: float) -> str:
    """Two digits at most: advice is no finer than that."""
    digits = 2 if 1 <= ratio < 3 or 10 <= ratio < math.inf else 1
    return f"{float(f'{ratio:.{digits}g}'):g}"
