"""The default controller."""

import math

from lrpilot.server.controllers.base import Controller, Options, Proposal, State
from lrpilot.v1.service_pb2 import Observation


class AutoState(State):
    scale: float = 1.0


class Auto(Controller[Options, AutoState]):
    options_type = Options
    state_type = AutoState

    def update(self, observation: Observation, horizon: int) -> Proposal:
        state, step = self.state, observation.step
        broken = not (math.isfinite(observation.loss) and math.isfinite(observation.distance))
        state.scale = max(state.scale / 2, 1e-6) if broken else min(state.scale * 1.1, 1.0)
        share = max(1 - step / horizon, 1e-3) if horizon else 1.0
        return Proposal(
            self.setup.rate * state.scale * share,
            "signal is not finite" if broken else "following the schedule",
            settled_since=1,
            diverging=broken,
        )
