"""Checking a RunSpec, and building the controller that it describes."""

import math
import sys
from collections.abc import Mapping
from typing import Any

import msgspec

from lrpilot.core.controllers import DEFAULT, controller_type
from lrpilot.core.controllers.base import Controller, Options, Setup
from lrpilot.core.errors import InvalidInputError
from lrpilot.core.meta.library import PolicyLibrary
from lrpilot.core.snapshot import Snapshot
from lrpilot.v1 import limits
from lrpilot.v1.service_pb2 import RunSpec


def build_controller(
    spec: RunSpec, policies: PolicyLibrary, snapshot: Snapshot | None
) -> tuple[Controller[Any, Any], RunSpec]:
    """The controller, and the spec with its options as the controller resolved them."""
    name = spec.controller or DEFAULT
    kind = controller_type(name)
    check_name(spec.name)
    check_labels(spec.labels)
    check_horizon(kind, spec.horizon)
    setup = Setup(spec.rate, *_bounds(spec, kind), spec.average, policies, spec.advise)
    options = _parse_options(name, kind.options_type, dict(spec.options))
    state = snapshot.state_for(name, kind) if snapshot else kind.state_type()
    controller = kind(setup, options, state)

    resolved = RunSpec()
    resolved.CopyFrom(spec)
    resolved.controller = name
    for key, value in msgspec.to_builtins(controller.options).items():
        if value is not None:
            resolved.options[key] = str(value)
    return controller, resolved


def check_rate(field: str, rate: float) -> None:
    if not 0 < rate < math.inf:
        raise InvalidInputError(f"{field} must be positive and finite, not {rate}")


def check_name(name: str) -> None:
    _check_text("a run's name", name, limits.MAX_NAME_BYTES)


def check_labels(labels: Mapping[str, str]) -> None:
    if len(labels) > limits.MAX_LABELS:
        raise InvalidInputError(f"a run may have at most {limits.MAX_LABELS} labels")
    for key, value in labels.items():
        _check_text("a label's name", key, limits.MAX_LABEL_KEY_BYTES)
        if not key or "=" in key:  # Filters are written KEY=VALUE.
            raise InvalidInputError(f"a label's name may not be empty or hold '=', as {key!r} does")
        _check_text(f"label {key!r}", value, limits.MAX_LABEL_VALUE_BYTES)


def check_horizon(kind: type[Controller[Any, Any]], horizon: int) -> None:
    if horizon > limits.MAX_STEP:
        raise InvalidInputError(f"horizon may be at most {limits.MAX_STEP}")
    if kind.needs_horizon and not horizon:
        raise InvalidInputError(f"the {kind.__name__.lower()} controller needs a horizon")


def _check_text(what: str, text: str, most_bytes: int) -> None:
    if len(text.encode()) > most_bytes:
        raise InvalidInputError(f"{what} may have at most {most_bytes} bytes")
    if "\0" in text:
        raise InvalidInputError(f"{what} may not hold a NUL character")


def _bounds(spec: RunSpec, kind: type[Controller[Any, Any]]) -> tuple[float, float]:
    check_rate("rate", spec.rate)
    high = spec.max_rate if spec.HasField("max_rate") else kind.default_max_rate
    check_rate("max_rate", high)
    low = min(kind.default_min_rate or sys.float_info.min, spec.rate, high)
    if spec.HasField("min_rate"):
        if not 0 <= spec.min_rate < math.inf:
            raise InvalidInputError(
                f"min_rate must be finite and not negative, not {spec.min_rate}"
            )
        low = spec.min_rate or min(sys.float_info.min, high)
        high = high if spec.HasField("max_rate") else max(high, low)
    if low > high:
        raise InvalidInputError(f"min_rate {low} is above max_rate {high}")
    return low, high


def _parse_options(name: str, options_type: type[Options], given: dict[str, str]) -> Options:
    if len(given) > limits.MAX_OPTIONS or any(
        len(key) + len(value) > limits.MAX_OPTION_LENGTH for key, value in given.items()
    ):
        raise InvalidInputError(
            f"at most {limits.MAX_OPTIONS} options of {limits.MAX_OPTION_LENGTH} characters each"
        )
    known = options_type.__struct_encode_fields__
    for key in given:
        if key not in known:
            choices = f"its options are {', '.join(known)}" if known else "it takes none"
            raise InvalidInputError(
                f"unknown option {key[:40]!r} for the {name} controller; {choices}"
            )
    try:
        return msgspec.convert(given, options_type, strict=False)
    except msgspec.ValidationError as error:
        cause = str(error).replace("Object missing required field", "it needs").replace("$.", "")
        raise InvalidInputError(f"bad options for the {name} controller: {cause}") from None
