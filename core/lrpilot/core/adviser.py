"""Finds the rate that a controller would use, while the trainer applies another, η.

A controller whose changes go unanswered winds up. What prevents that depends on its signal s:

- If s grows as a power of the rate, the controller is told that its own level L was applied, with
  the signal s · (L / η) ^ power. The advice is L.
- The gradient's estimate is a rate. Its highest value, which the rule follows, overshoots when the
  rate never rises to answer it. The advice is its mean, from the peak of η to a reach above.
- Any other signal only shows which way to go. The advice is L, within a reach of η.

No warm-up or cooldown has scaled L, so it compares with the peak of the trainer's schedule.
"""

import math
from typing import Any

import msgspec

from lrpilot.core.advice import AT_PEAK, EVIDENCE, GRADIENT, MOTION, NO_HIGHER
from lrpilot.core.controllers.base import Controller, Proposal
from lrpilot.core.signals import Observation
from lrpilot.v1.service_pb2 import Decision

NEAR = 3.0  # Rates within this factor tell about as much as each other.
MAX_STRETCH = 1e30  # Of L over η, either way. It keeps the powers finite.


class AdviserState(msgspec.Struct):
    level: float = 0.0
    signal: str | None = None
    steps: int = 0
    peak: float = 0.0  # The highest applied rate,
    usual: float = 0.0  # and the mean one.
    readings: int = 0  # Of the signal, that the controller has acted on.
    mean_reading: float = 0.0  # With any under 0 as 0.


class Adviser:
    """Its controller must take no observation but through `update`."""

    def __init__(self, controller: Controller[Any, Any], state: AdviserState) -> None:
        self.controller, self.state = controller, state

    def update(self, observation: Observation, horizon: int) -> Proposal:
        """The controller's proposal, for its anchor, phase and warning."""
        state, controller, applied = self.state, self.controller, observation.applied_rate
        told = msgspec.structs.replace(observation, pinned=False)
        # The tail of a decay is further from the level than what came before, and so tells less.
        in_tail = not applied or applied * NEAR < min(state.usual, state.level)
        if state.signal and (power := EVIDENCE[state.signal].power):
            stretch = 0.0 if in_tail else _within(state.level / applied, 1.0, MAX_STRETCH)
            _retell(told, state.signal, stretch, power)
            told.applied_rate = state.level
        proposal = controller.update(told, horizon)
        level, state.signal = controller.level(proposal)
        state.level, state.peak = controller.setup.clamp(level), max(state.peak, applied)
        state.steps += 1
        state.usual += (applied - state.usual) / state.steps
        if not in_tail and (proposal.diagnostic is not None or told.stopped_early):
            self._count(told)
        if told.applied_rate != applied:  # They would describe a signal that nobody sent.
            proposal.diagnostic = proposal.threshold = None
        return proposal

    def advise(self, decision: Decision) -> None:
        """Add the advice to a decision that has its rate."""
        state, evidence = self.state, EVIDENCE[self.state.signal]
        if state.signal is not None and not state.readings:
            decision.advice_basis = evidence.lacking
            return
        advice, basis = state.level, evidence.name
        if evidence is MOTION:
            advice = _within(advice, decision.rate, evidence.reach)
        elif state.signal and decision.rate < state.peak and not decision.pinned:
            basis += AT_PEAK
        if evidence is GRADIENT:
            least = min(state.peak, state.level) if decision.pinned else state.peak
            advice = min(max(state.mean_reading, least), state.peak * evidence.reach)
            basis = NO_HIGHER if advice == state.peak and not decision.pinned else basis
        decision.advice, decision.advice_basis = self.controller.setup.clamp(advice), basis

    def _count(self, told: Observation) -> None:
        state = self.state
        value = getattr(told, state.signal) if state.signal else None
        if value is None or not math.isfinite(value):
            return
        if value or not EVIDENCE[state.signal].power:
            state.readings += 1
            state.mean_reading += (max(value, 0.0) - state.mean_reading) / state.readings


def _retell(told: Observation, signal: str, stretch: float, power: float) -> None:
    """As at `stretch` times the rate. To a rule, a signal of 0 is no news."""
    if (value := getattr(told, signal)) is not None:
        setattr(told, signal, value * stretch**power)
    if stretch * NEAR < 1:  # So much smaller an update need not have stopped.
        told.stopped_early = None


def _within(value: float, middle: float, factor: float) -> float:
    return min(max(value, middle / factor), middle * factor)
