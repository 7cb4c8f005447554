"""The step-size rules, one a file. A new one needs its file and a line in this table."""

import pkgutil
from typing import Any

from lrpilot.core.controllers.base import Controller
from lrpilot.core.errors import InvalidInputError

DEFAULT = "auto"
CONTROLLERS = {
    "auto": "auto.controller:Auto",
    "slope": "slope:Slope",
    "kl": "kl:AdaptiveKL",
    "fqi": "fqi:FQI",
    "explore": "explore:Explore",
    "constant": "constant:Constant",
    "linear": "linear:Linear",
    "backoff": "backoff:Backoff",
}


def controller_type(name: str) -> type[Controller[Any, Any]]:
    """Import a controller on first use, so that a trainer loads only its own."""
    if name not in CONTROLLERS:
        raise InvalidInputError(
            f"unknown controller {name[:40]!r}; choose from {', '.join(CONTROLLERS)}"
        )
    found: type[Controller[Any, Any]] = pkgutil.resolve_name(f"{__name__}.{CONTROLLERS[name]}")
    return found
