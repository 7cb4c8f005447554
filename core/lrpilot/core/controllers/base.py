"""What every controller is: a deterministic function of options, state and one observation."""

import copy
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, Self, TypeVar

import msgspec

from lrpilot.core.errors import InvalidInputError
from lrpilot.core.signals import Observation
from lrpilot.v1.service_pb2 import Decision

if TYPE_CHECKING:
    from lrpilot.core.meta.library import PolicyLibrary

Positive = Annotated[float, msgspec.Meta(gt=0, le=1e300)]


@dataclass(frozen=True, slots=True)
class Setup:
    """What a controller knows of its run, beside its options."""

    rate: float
    # The engine enforces these. A controller uses them only to keep its state in range.
    min_rate: float
    max_rate: float
    average: bool
    policies: "PolicyLibrary"
    advise: bool = False  # No rate that it proposes will be applied.

    def clamp(self, rate: float) -> float:
        return min(max(rate, self.min_rate), self.max_rate)


class Proposal(msgspec.Struct, gc=False):
    """A controller's answer, before bounds and pins. The proto's `Decision` explains it."""

    rate: float
    reason: str  # A fixed phrase without numbers: it is also a metric label.
    anchor: int = 0
    settled_since: int = 0
    diagnostic: float | None = None
    threshold: float | None = None
    diverging: bool = False
    warning: str = ""  # For the trainer's log. A controller gives each one once.


class Options(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """The base of each controller's options, and the options of one that has none."""


class State(msgspec.Struct):
    """The base of each controller's state, and the state of one that has none."""


OptionsT = TypeVar("OptionsT", bound=Options)
StateT = TypeVar("StateT", bound=State)


class Controller(ABC, Generic[OptionsT, StateT]):
    """One run's rule. All that it remembers is in `state`, or derived from it in `prepare`."""

    options_type: type[OptionsT]
    state_type: type[StateT]  # Every field has a default: `state_type()` is a new run's state.
    state_version: ClassVar[int] = 1
    default_min_rate: ClassVar[float] = 0.0  # Never above the start rate.
    default_max_rate: ClassVar[float] = sys.float_info.max  # Never below a given min_rate.
    needs_horizon: ClassVar[bool] = False
    vectors: tuple[str, ...] = ()  # The vector fields of Observation that it reads.

    def __init__(self, setup: Setup, options: OptionsT, state: StateT) -> None:
        self.setup = setup
        self.options = options
        self.state = state
        self.prepare()

    @staticmethod
    def migrate(state: dict[str, Any], version: int) -> None:
        """Rewrite, in place, a state that was stored with an earlier `state_version`."""

    def prepare(self) -> None:
        """Check options and state, and derive caches. May replace `options` with resolved ones."""

    def first(self) -> Proposal:
        """The rate to use before any observation."""
        return Proposal(self.setup.rate, "start rate")

    @abstractmethod
    def update(self, observation: Observation, horizon: int) -> Proposal:
        """Take one observation in; `horizon` is 0 if unknown.

        The engine has filled in `applied_rate`. Steps rise but may skip, and any number may be
        NaN or infinite. Raise `InvalidInputError` only before `state` is touched.
        """

    def follow(self, decision: Decision, horizon: int) -> None:
        """Go on from a stored decision that another release made, and this one would not have."""

    def level(self, proposal: Proposal) -> tuple[float, str | None]:
        """For advice: the latest proposal's rate before any warm-up or cooldown, and its signal.

        A controller that moves its rate until a signal answers must name that signal, a key of
        `advice.EVIDENCE`, and give a `diagnostic` when it acts on it.
        """
        return proposal.rate, None

    def copy(self) -> Self:
        return type(self)(self.setup, self.options, copy.deepcopy(self.state))


def require(observation: Observation, field: str, needed_by: str) -> float:
    """A scalar field that a controller cannot do without."""
    value: float | None = getattr(observation, field)
    if value is None:
        raise InvalidInputError(f"the {needed_by} controller needs {field} at every step")
    return value
