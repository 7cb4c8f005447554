"""Robbins-Monro back-off: episode k, counted from 1, trains at α / k^β."""

from typing import Annotated

import msgspec

from lrpilot.core.controllers.base import Controller, Options, Proposal, State
from lrpilot.core.signals import Observation


class BackoffOptions(Options, frozen=True):
    beta: Annotated[float, msgspec.Meta(ge=0, le=10)] = 0.6


class Backoff(Controller[BackoffOptions, State]):
    options_type = BackoffOptions
    state_type = State
    default_min_rate = 1e-5  # Gupta, Srikant and Ying's ε_min.

    def update(self, observation: Observation, horizon: int) -> Proposal:
        return Proposal(self.setup.rate / (observation.step + 1) ** self.options.beta, "back-off")
