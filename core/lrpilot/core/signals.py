"""The table of signals. A new one needs a field in the proto, a line here, and its rule."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, get_type_hints

import msgspec

from lrpilot.v1 import service_pb2 as pb

# What a trainer says that it is. The last two mean undeclared; a network is at least not linear.
Learner = Literal["linear", "supervised", "on-policy", "off-policy", "unknown", "network"]


class Reported(NamedTuple):
    """A number that `Run.step` takes by this name, and that exports, plots and metrics show."""

    label: str
    meaning: str


MEASURED = "a number that the client works out from parameters and gradients"
VECTOR = "values that travel only if the controller asks for them"


class Observation(msgspec.Struct, gc=False):
    """What a rule sees of one step. A missing signal is None; the proto explains each field."""

    step: int = 0
    applied_rate: float = 0.0
    anchor: int | None = None
    pinned: bool = False  # The applied rate was an operator's.

    episode_return: Annotated[float | None, Reported("return", "return")] = None
    loss: Annotated[float | None, Reported("loss", "loss")] = None
    kl: Annotated[float | None, Reported("KL", "KL divergence")] = None
    eval_loss: Annotated[float | None, Reported("eval loss", "held-out loss")] = None
    stopped_early: Annotated[float | None, Reported("early stop", "early stop for KL")] = None
    q_step: Annotated[float | None, Reported("Q-step", "change in Q over the TD error")] = None

    distance: Annotated[float | None, MEASURED] = None
    moved: Annotated[float | None, MEASURED] = None
    start_spread: Annotated[float | None, MEASURED] = None
    rate_estimate: Annotated[float | None, MEASURED] = None

    params: Annotated[Sequence[float] | None, VECTOR] = None
    gradient: Annotated[Sequence[float] | None, VECTOR] = None
    context: Annotated[Sequence[float] | None, VECTOR] = None

    @staticmethod
    def from_wire(message: pb.Observation) -> "Observation":
        observation = Observation()
        for field, value in message.ListFields():
            if name := _NAMES.get(field):
                setattr(observation, name, value)
        return observation


_NAMES = {
    field: field.name
    for field in pb.Observation.DESCRIPTOR.fields
    if field.name in Observation.__struct_fields__
}
_KINDS = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(Observation, include_extras=True).items()
    if hasattr(hint, "__metadata__")
}
REPORTED = {name: kind for name, kind in _KINDS.items() if isinstance(kind, Reported)}
VECTORS = tuple(name for name, kind in _KINDS.items() if kind == VECTOR)
