"""Picks the signal to steer by, and adds what all runs share: opening, brake and cooldown."""

import math
from typing import Literal

import msgspec

from lrpilot.server.controllers.auto import migrations
from lrpilot.server.controllers.auto.by_kl import ByKL
from lrpilot.server.controllers.auto.cooldown import Cooldown
from lrpilot.server.controllers.auto.guard import Guard
from lrpilot.server.controllers.auto.loss.by_loss import ByLoss
from lrpilot.server.controllers.auto.motion.by_motion import ByMotion
from lrpilot.server.controllers.base import Controller, Options, Proposal, State
from lrpilot.v1.service_pb2 import Observation

# One step at the start rate can ruin a run before anything has been reported.
OPENING = "opening cautiously"
OPENING_SHARE = 1 / 256
OPENING_GROWTH = 4.0
OPENING_STEPS = 3
# Momentum builds up while the rate is low, and would overshoot if the opening then ended quickly.
# It shows as moves that speed up, by this mean share.
GATHERING, GENTLE_GROWTH, GENTLE_STEPS = 0.05, 1.13, 24
SHORT_HORIZON = 200  # Under this, feeling for the right rate would take too much of the run.

# A network cannot start with all its parameters alike. They count as alike if their spread was
# within this many steps at the opening rate, or this small a share of the way they have come.
ALIKE_STEPS = 10.0
ALIKE_SHARE = 0.02

# Shares of the horizon over which the rate falls to zero. The short one costs a run whose
# rate is too low a twentieth of its progress; the others suit a rate known to be high.
SHORT_COOLDOWN = 0.1
KL_COOLDOWN, MOTION_COOLDOWN, LOSS_COOLDOWN = 0.4, 0.6, 0.35
SETTLED_SHARE = 0.1  # Failing other evidence, this last share of the horizon counts as settled.


class AutoOptions(Options, frozen=True):
    learner: Literal["unknown", "linear", "network"] = "unknown"


class AutoState(State):
    rate: float = 0.0  # The last one proposed, within bounds.
    guard: Guard = msgspec.field(default_factory=Guard)
    cooldown: Cooldown = msgspec.field(default_factory=Cooldown)
    has_momentum: bool = False
    # Each is set once its signal has been seen. The first that is set steers.
    kl: ByKL | None = None
    motion: ByMotion | None = None
    loss: ByLoss | None = None


class Auto(Controller[AutoOptions, AutoState]):
    options_type = AutoOptions
    state_type = AutoState
    state_version = migrations.STATE_VERSION
    migrate = staticmethod(migrations.migrate)

    def prepare(self) -> None:
        self._start = self.setup.clamp(self.setup.rate)
        self._opening = self._start * OPENING_SHARE
        self._may_be_linear = self.options.learner != "network"

    def first(self) -> Proposal:
        return Proposal(self._opening, OPENING) if self._may_be_linear else super().first()

    def update(self, observation: Observation, horizon: int) -> Proposal:
        state, setup, guard = self.state, self.setup, self.state.guard
        state.rate = state.rate or setup.clamp(self.first().rate)
        moved = observation.moved
        if math.isfinite(moved + observation.distance + observation.loss + observation.kl):
            applied = max(observation.applied_rate, self._opening)
            guard.watch(moved, applied, state.rate, raised=state.rate > self._start)
            proposal = self._steer(observation, horizon)
            guard.limit(proposal)
        else:
            proposal = Proposal(guard.halve(state.rate), "signal is not finite", diverging=True)
        if motion := state.motion:
            proposal.anchor, proposal.settled_since = motion.stretch.anchor, motion.settled_since
        if horizon and not proposal.settled_since:
            settles = horizon - int(horizon * SETTLED_SHARE)
            proposal.settled_since = settles if observation.step >= settles else 0
        state.rate = setup.clamp(proposal.rate)
        return proposal

    def _steer(self, observation: Observation, horizon: int) -> Proposal:
        state, start, step = self.state, self._start, observation.step
        if state.kl is None:
            self._notice_signals(observation, horizon)
        cooldown = SHORT_COOLDOWN
        if state.kl:
            proposal = state.kl.update(observation, horizon, start, self.setup)
            horizon += bool(horizon and state.kl.asks_first)
            cooldown = KL_COOLDOWN
        elif state.motion:
            proposal = state.motion.update(observation, horizon, start, self.setup, state.guard)
            if proposal.rate > 2 * start:
                cooldown = MOTION_COOLDOWN
            cooldown /= max(1.0, state.motion.search.drift)  # It removes noise, not bias.
            if 0 < state.motion.decay_from < horizon * (1 - SHORT_COOLDOWN):
                cooldown = 0.0  # It has a decay of its own.
        elif state.loss and horizon:
            proposal = state.loss.update(observation, horizon, start, self.setup)
            if state.loss.is_high():
                cooldown = LOSS_COOLDOWN
        else:
            proposal = Proposal(start, "holding the start rate")

        if step <= GENTLE_STEPS and not (state.kl or state.motion):
            self._go_on_opening(proposal, observation, horizon)
        if horizon:
            state.cooldown.apply(proposal, step, horizon, cooldown, start)
        return proposal

    def _go_on_opening(self, proposal: Proposal, observation: Observation, horizon: int) -> None:
        """Stay low for long enough to see whether the learner is linear."""
        if not (observation.HasField("distance") and self._may_seek(horizon)):
            return
        state, step = self.state, observation.step
        if step == OPENING_STEPS:
            state.has_momentum = state.guard.jitter > GATHERING
        quick_steps = OPENING_STEPS - 1 if state.has_momentum else step
        share = OPENING_SHARE * OPENING_GROWTH**quick_steps * GENTLE_GROWTH ** (step - quick_steps)
        if share < 1:
            proposal.rate, proposal.reason = proposal.rate * share, OPENING

    def _notice_signals(self, observation: Observation, horizon: int) -> None:
        state = self.state
        if observation.HasField("kl"):
            state.kl = ByKL.starting_from(self._start, observation)
        elif state.motion is None:
            if self._may_seek(horizon) and self._is_linear(observation):
                state.motion = self._begin_motion(observation)
            if state.loss is None and observation.HasField("loss"):
                state.loss = ByLoss()
            if state.loss and observation.HasField("episode_return"):
                state.loss.distrust()  # An RL algorithm's loss does not measure progress.

    def _begin_motion(self, observation: Observation) -> ByMotion:
        guard = self.state.guard
        if self._began_alike(observation):
            # If `start` got no params, their spread is all that is seen of the first, fastest move.
            guard.top_speed = max(guard.top_speed, observation.start_spread / self._opening)
        return ByMotion.starting_from(self.state.rate, observation.step, guard.top_speed)

    def _may_seek(self, horizon: int) -> bool:
        return self._may_be_linear and not 0 < horizon < SHORT_HORIZON

    def _is_linear(self, observation: Observation) -> bool:
        if self.options.learner == "linear":
            return observation.HasField("moved")
        if not observation.HasField("start_spread"):
            return False
        has_grown = observation.start_spread <= ALIKE_SHARE * observation.distance
        # Adam can take a network far from a small start too, but at an even speed.
        return self._began_alike(observation) or (has_grown and not self.state.guard.is_even())

    def _began_alike(self, observation: Observation) -> bool:
        return observation.start_spread <= ALIKE_STEPS * self._opening * self.state.guard.top_speed
