"""Draws each step size at random, which makes a trainer's runs a data set for a meta-policy."""

import hashlib
import secrets
from typing import Annotated

import msgspec

from lrpilot.core.controllers.base import Controller, Options, Positive, Proposal, State, require
from lrpilot.core.errors import InvalidInputError
from lrpilot.core.meta.features import is_final_report
from lrpilot.core.signals import VECTORS, Observation


class ExploreOptions(Options, frozen=True):
    low: Annotated[float, msgspec.Meta(ge=0, le=1e300)]
    high: Positive
    seed: int | None = None  # Drawn if it is not given.
    # A step is low + (high − low)·uᵖ for a uniform u. Above 1, the power favours small steps,
    # so that a range that proves too wide still leaves runs that did not diverge.
    power: Annotated[float, msgspec.Meta(ge=1, le=10)] = 2.0
    # Labels that `lrpilot policy train` reads.
    update_rule: str | None = None
    task: str | None = None


class Explore(Controller[ExploreOptions, State]):
    options_type = ExploreOptions
    state_type = State
    vectors = VECTORS

    def prepare(self) -> None:
        options = self.options
        if options.low >= options.high:
            raise InvalidInputError(f"low ({options.low}) must be below high ({options.high})")
        if options.seed is None:
            self.options = msgspec.structs.replace(options, seed=secrets.randbits(63))

    def update(self, observation: Observation, horizon: int) -> Proposal:
        require(observation, "episode_return", "explore")
        if not (observation.gradient or is_final_report(observation, horizon)):
            raise InvalidInputError(
                "the explore controller needs gradient at every step but the last"
            )
        options = self.options
        # A hash, because a generator would repeat the draws of a trainer that uses the same seed
        # for its task, and the policy would learn that as an effect of the step.
        bits = hashlib.blake2b(f"{options.seed} {observation.step}".encode(), digest_size=6)
        uniform = (int.from_bytes(bits.digest()) + 0.5) / 2**48
        rate = options.low + (options.high - options.low) * uniform**options.power
        return Proposal(rate, "exploring")
