"""Turning the arguments of `start` into a spec and a route. The engine judges their values."""

import math
import os
from collections.abc import Mapping
from typing import Any, get_args

from lrpilot.core.errors import InvalidInputError
from lrpilot.core.signals import Learner
from lrpilot.remote.endpoint import Endpoint, find_endpoint
from lrpilot.remote.route import OnOutage, Route
from lrpilot.v1.limits import MAX_STEP
from lrpilot.v1.service_pb2 import RunSpec
from lrpilot.values import scalar

UNDECLARED = ("unknown", "network")
DEFAULT_TIMEOUT = 1.25


def make_spec(
    name: str | None,
    rate: float,
    controller: str,
    options: Mapping[str, Any] | None,
    horizon: int | None,
    min_rate: float | None,
    max_rate: float | None,
    average: bool,
    labels: Mapping[str, Any] | None,
) -> RunSpec:
    return RunSpec(
        name=_text(name or "", "name"),
        controller=_text(controller, "controller"),
        options=_as_text(options, "options"),
        labels=_as_text(labels, "labels"),
        rate=scalar(rate, "rate"),
        horizon=horizon_steps(horizon),
        min_rate=None if min_rate is None else scalar(min_rate, "min_rate"),
        max_rate=None if max_rate is None else scalar(max_rate, "max_rate"),
        average=bool(average),
    )


def declare(spec: RunSpec, learner: Learner | None, *, may_be_linear: bool) -> None:
    """Put the learner among `auto`'s options. Other controllers have no use for it."""
    if learner not in (None, *get_args(Learner)):
        raise InvalidInputError(f"learner must be one of {get_args(Learner)}, not {learner!r:.60}")
    if spec.controller not in ("", "auto"):
        return
    option = spec.options.get("learner")
    if learner and option not in (None, learner):
        raise InvalidInputError(f"learner is {learner!r}, but options says {option[:60]!r}")
    declared = learner or option or "unknown"
    spec.options["learner"] = declared if may_be_linear or declared != "unknown" else "network"


def amend(saved: RunSpec, asked: RunSpec, advise: bool | None) -> None:
    """A resumed run adds the bounds, averaging and labels asked for now, and a missing learner."""
    if advise is not None:
        saved.advise = bool(advise)
    for bound in ("min_rate", "max_rate"):
        if asked.HasField(bound):
            setattr(saved, bound, getattr(asked, bound))
    saved.average |= asked.average
    saved.labels.update(asked.labels)
    was, now = saved.options.get("learner"), asked.options.get("learner")
    if was in UNDECLARED and now and now not in UNDECLARED:
        saved.options["learner"] = now


def horizon_steps(horizon: int | None) -> int:
    """As on the wire, where 0 is no horizon."""
    if horizon is None:
        return 0
    steps = scalar(horizon, "horizon")
    if not (1 <= steps <= MAX_STEP and steps.is_integer()):
        raise InvalidInputError(f"horizon must be a positive whole number, not {horizon}")
    return int(steps)


def make_route(
    address: str | Endpoint | None, on_outage: OnOutage, timeout: float | None
) -> Route | None:
    if on_outage not in get_args(OnOutage):
        raise InvalidInputError(f"on_outage must be one of {get_args(OnOutage)}, not {on_outage!r}")
    timeout = _default_timeout() if timeout is None else scalar(timeout, "timeout")
    if not 0 < timeout < math.inf:
        raise InvalidInputError(f"timeout must be positive and finite, not {timeout}")
    endpoint = find_endpoint(address)
    if endpoint is None:
        return None
    from lrpilot.remote.connection import connect  # Spares the in-process mode gRPC.

    return Route(connect(endpoint), on_outage, timeout)


def _default_timeout() -> float:
    try:
        return float(os.environ.get("LRPILOT_TIMEOUT") or DEFAULT_TIMEOUT)
    except ValueError:
        raise InvalidInputError("LRPILOT_TIMEOUT must be a number of seconds") from None


def _as_text(given: Mapping[str, Any] | None, what: str) -> dict[str, str]:
    if not isinstance(given, Mapping | None):
        raise InvalidInputError(f"{what} must be a dict, not {type(given).__name__}")
    return {
        _text(key, f"a name in {what}"): _text(_spelled(value), f"{key!r:.60} in {what}")
        for key, value in (given or {}).items()
        if value is not None
    }


def _spelled(value: Any) -> str:
    return str(value.item() if getattr(value, "ndim", None) == 0 else value)


def _text(value: Any, what: str) -> str:
    try:
        return str.encode(value).decode()
    except (TypeError, UnicodeError):
        raise InvalidInputError(f"{what} must be text, not {value!r:.60}") from None
