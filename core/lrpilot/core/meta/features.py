"""The meta-observation x: what a policy sees of a trainer, in training and in service alike."""

import math
from typing import Annotated, Literal

import msgspec

from lrpilot.core.errors import InvalidInputError
from lrpilot.core.meta import stretches
from lrpilot.core.signals import VECTORS, Observation
from lrpilot.v1.limits import MAX_VECTOR

Kind = Literal["rich", "poster", "on-policy"]
Size = Annotated[int, msgspec.Meta(ge=0, le=MAX_VECTOR)]

# The rich observation leaves longer vectors out: they would drown the features that matter.
MAX_DETAIL = 32
MAX_FEATURES = 4096
TINY_NORM = 1e-12
RETURN = 0  # Its index in the rich observation.


class Layout(msgspec.Struct, frozen=True):
    """Which observation it is, and the length of each vector that it reads (0: not read).

    poster: θ, the gradient, the context.
    rich: the return, the gradient's log norm, progress, θ, the unit gradient, the context.
    on-policy: no vectors, and the features of `stretches.Course` in place of `observe`.
    """

    kind: Kind
    params: Size
    gradient: Size
    context: Size
    horizon: Annotated[int, msgspec.Meta(ge=1)]  # Stands in for that of a run that has none.

    @staticmethod
    def like(observation: Observation, kind: Kind, horizon: int) -> "Layout":
        params, gradient, context = shape_of(observation)
        if kind == "rich":
            params, context = (size if size <= MAX_DETAIL else 0 for size in (params, context))
        return Layout(kind, params, gradient, context, horizon)

    @property
    def vectors(self) -> tuple[str, ...]:
        return tuple(name for name in VECTORS if getattr(self, name))

    @property
    def size(self) -> int:
        if self.kind == "on-policy":
            return stretches.FEATURES
        if self.kind == "poster":
            return self.params + self.gradient + self.context
        direction = self.gradient if self.gradient <= MAX_DETAIL else 0
        return 3 + self.params + direction + self.context

    def observe(self, observation: Observation, horizon: int) -> list[float]:
        """The features, which may not be finite. Vectors of another shape are refused."""
        params = _read(observation, "params", self.params)
        gradient = _read(observation, "gradient", self.gradient)
        context = _read(observation, "context", self.context)
        if self.kind == "poster":
            return params + gradient + context
        norm = max(math.hypot(*gradient), TINY_NORM)
        direction = [g / norm for g in gradient] if self.gradient <= MAX_DETAIL else []
        progress = min(observation.step / (horizon or self.horizon), 1.0)
        episode_return = observation.episode_return or 0.0
        return [episode_return, math.log(norm), progress, *params, *direction, *context]


def shape_of(observation: Observation) -> tuple[int, ...]:
    return tuple(len(getattr(observation, name) or ()) for name in VECTORS)


def is_final_report(observation: Observation, horizon: int) -> bool:
    """A trainer's last call needs only its return, since no update follows."""
    return not observation.gradient and observation.step >= max(horizon, 2)


def _read(observation: Observation, name: str, size: int) -> list[float]:
    if not size:
        return []
    values: list[float] = (getattr(observation, name) or [])[:]
    if len(values) != size:
        raise InvalidInputError(
            f"this policy needs {name} of {size} values at every step, not {len(values) or 'none'};"
            " a policy serves only the family of tasks that it was trained on"
        )
    return values
