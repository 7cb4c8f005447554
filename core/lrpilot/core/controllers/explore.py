"""Draws step sizes at random, which makes a trainer's runs a data set for a meta-policy.

With a range, it draws each step from that. Without, it draws factors on `auto`'s on-policy rule.
"""

import hashlib
import secrets
from typing import Annotated

import msgspec

from lrpilot.core.controllers.base import Options, Positive, Proposal, require
from lrpilot.core.controllers.scaling import Choice, Scaling, ScalingState
from lrpilot.core.errors import InvalidInputError
from lrpilot.core.meta.features import is_final_report
from lrpilot.core.meta.stretches import EXPLORING, FACTORS
from lrpilot.core.signals import VECTORS, Observation


class ExploreOptions(Options, frozen=True):
    low: Annotated[float, msgspec.Meta(ge=0, le=1e300)] | None = None
    high: Positive | None = None
    seed: int | None = None  # Drawn if it is not given.
    # A step is low + (high − low)·uᵖ for a uniform u. Above 1, the power favours small steps,
    # so that a range that proves too wide still leaves runs that did not diverge.
    power: Annotated[float, msgspec.Meta(ge=1, le=10)] = 2.0
    # Labels that `lrpilot policy train` reads.
    update_rule: str | None = None
    task: str | None = None


class Explore(Scaling[ExploreOptions, ScalingState]):
    options_type = ExploreOptions
    state_type = ScalingState

    def prepare(self) -> None:
        low, high = self.options.low, self.options.high
        if low is None and high is None:
            self.start_scaling()
        elif low is None or high is None:
            raise InvalidInputError("explore needs both low and high, or for on-policy RL neither")
        elif low >= high:
            raise InvalidInputError(f"low ({low}) must be below high ({high})")
        else:
            self._low, self._width, self.vectors = low, high - low, VECTORS
        if self.options.seed is None:
            self.options = msgspec.structs.replace(self.options, seed=secrets.randbits(63))

    def update(self, observation: Observation, horizon: int) -> Proposal:
        if self.auto:
            if not horizon:
                raise InvalidInputError("the explore controller needs a horizon, or low and high")
            return self.scaled(observation, horizon)
        require(observation, "episode_return", "explore")
        if not (observation.gradient or is_final_report(observation, horizon)):
            raise InvalidInputError(
                "the explore controller needs gradient at every step but the last"
            )
        share = self._uniform(observation.step) ** self.options.power
        return Proposal(self._low + self._width * share, EXPLORING)

    def choose(self, stretch: int, features: list[float]) -> Choice:
        factor = FACTORS[int(len(FACTORS) * self._uniform(stretch))]
        return Choice(factor, EXPLORING, diagnostic=factor)

    def _uniform(self, draw: int) -> float:
        # A hash, because a generator would repeat the draws of a trainer that uses the same seed
        # for its task, and the policy would learn that as an effect of the step.
        bits = hashlib.blake2b(f"{self.options.seed} {draw}".encode(), digest_size=6)
        return (int.from_bytes(bits.digest()) + 0.5) / 2**48
