"""What `auto`'s rules share: each moves a level, which is the rate before the cooldown."""

from dataclasses import dataclass
from typing import ClassVar

import msgspec

from lrpilot.core.controllers.base import Proposal, Setup
from lrpilot.core.signals import Observation
from lrpilot.v1.service_pb2 import Decision

FIRST_REPORTS = 4  # An undeclared run is settled within these.
SHORT_COOLDOWN = 0.1  # It costs a run whose rate is too low a twentieth of its progress.


@dataclass(slots=True)
class Plan:
    """What a rule knows of its run."""

    setup: Setup
    start: float  # The start rate, within the run's bounds.
    kl_target: float | None
    warmup: int
    horizon: int = 0


class Rule(msgspec.Struct, tag=True):
    """As it stands, it keeps the start rate. Subclasses steer; their fields are their state."""

    signal: ClassVar[str] = ""  # The field of Observation that it steers by.
    needs: ClassVar[str] = 'declares learner="supervised", "on-policy", "off-policy" or "linear"'
    patience: ClassVar[int] = FIRST_REPORTS  # Steps without that before the trainer is told.
    recovery: ClassVar[float] = 1.1  # Growth in a step, on the way back from a pin or a cut.

    level: float

    @staticmethod
    def first_rate(start: float) -> float:
        return start

    def steer(self, observation: Observation, plan: Plan) -> Proposal:
        """Move the level, and propose it. The signal is finite or None."""
        return Proposal(max(self.level, plan.start), "holding the start rate")

    def cooldown(self) -> float:
        """The last share of the horizon, over which the rate falls to zero."""
        return SHORT_COOLDOWN

    def extra_steps(self) -> int:
        """How far past the horizon the cooldown ends."""
        return 0

    def follow(self, level: float, decision: Decision, plan: Plan) -> None:
        """Go on from a decision that another release made."""
        self.level = level
