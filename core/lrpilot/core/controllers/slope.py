"""Algorithm 1 of Gupta, Srikant and Ying (2019): cut the rate once θ stops travelling.

ψ is the least-squares slope of the last N distances ‖θ − θ_ini‖. When |ψ| < σ·√ε / N, the
rate ε is divided by ξ, the current θ becomes θ_ini, and the window starts empty again.
"""

import math
from typing import Annotated

import msgspec

from lrpilot.core.controllers.base import Controller, Options, Positive, Proposal, State
from lrpilot.core.errors import InvalidInputError
from lrpilot.core.signals import Observation

MAX_WINDOW = 100_000
# Every finite float is a whole multiple of 2^-1074. Running sums of those integers are exact,
# so no offset, outlier or length of run leaves a rounding error behind.
FRACTION_BITS = 1074


class SlopeOptions(Options, frozen=True):
    sigma: Positive
    xi: Annotated[float, msgspec.Meta(gt=1, le=1e300)] = 1.2
    window: Annotated[int, msgspec.Meta(ge=2, le=MAX_WINDOW)] = 200


class SlopeState(State):
    rate: float = 0.0  # 0 until the first cut.
    anchor: int = 0
    first_cut: int = 0
    distances: list[float] = msgspec.field(default_factory=list)  # A ring once it is full.
    oldest: int = 0


class Slope(Controller[SlopeOptions, SlopeState]):
    options_type = SlopeOptions
    state_type = SlopeState
    default_min_rate = 1e-5  # The paper's ε_min.

    def prepare(self) -> None:
        state, n = self.state, self.options.window
        in_order = state.distances[state.oldest :] + state.distances[: state.oldest]
        self._total = sum(map(_exact, in_order))  # Σ y
        self._moment = sum(i * _exact(y) for i, y in enumerate(in_order))  # Σ i·y
        self._spread = (n * (n * n - 1) // 6) << FRACTION_BITS  # 2·Σ (i − mean i)²

    def update(self, observation: Observation, horizon: int) -> Proposal:
        if observation.distance is None:
            raise InvalidInputError("the slope controller needs params or distance at every step")
        state, options = self.state, self.options
        rate = state.rate or self.setup.rate
        distance = observation.distance
        if not math.isfinite(distance):
            return Proposal(
                rate, "distance is not finite", state.anchor, state.first_cut, diverging=True
            )
        if observation.anchor not in (None, state.anchor):
            return Proposal(rate, "waiting for the new anchor", state.anchor, state.first_cut)

        self._push(distance)
        n = options.window
        if len(state.distances) < n:
            return Proposal(rate, "filling the window", state.anchor, state.first_cut)
        slope = abs(2 * self._moment - (n - 1) * self._total) / self._spread
        threshold = options.sigma * math.sqrt(rate) / n
        if slope >= threshold:
            return Proposal(rate, "still moving", state.anchor, state.first_cut, slope, threshold)

        self.state = state = SlopeState(
            rate=self.setup.clamp(rate / options.xi),
            anchor=state.anchor + 1,
            first_cut=state.first_cut or observation.step,
        )
        self._total = self._moment = 0
        return Proposal(
            state.rate, "steady state: cut", state.anchor, state.first_cut, slope, threshold
        )

    def level(self, proposal: Proposal) -> tuple[float, str]:
        return proposal.rate, "distance"

    def _push(self, distance: float) -> None:
        state = self.state
        held = len(state.distances)
        if held < self.options.window:
            state.distances.append(distance)
        else:
            self._total -= _exact(state.distances[state.oldest])
            self._moment -= self._total  # Every remaining point moves down one index.
            state.distances[state.oldest] = distance
            state.oldest = (state.oldest + 1) % held
            held -= 1
        exact = _exact(distance)
        self._total += exact
        self._moment += held * exact


def _exact(value: float) -> int:
    numerator, denominator = value.as_integer_ratio()
    return numerator << (FRACTION_BITS + 1 - denominator.bit_length())
