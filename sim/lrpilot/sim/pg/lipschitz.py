"""The poster's bound on how far the return moves with the context: |j(ω) − j(ω̂)| ≤ L·d(ω, ω̂)."""

import math
from dataclasses import astuple, dataclass

from lrpilot.core.errors import InvalidInputError


@dataclass(frozen=True, kw_only=True)
class Lipschitz:
    """A contextual MDP's and a policy's constants.

    Distributions are compared by the Kantorovich distance, and state-action pairs by the sum of
    the states' and the actions' distances.
    """

    transition: float  # L_P
    reward: float  # L_r
    policy: float  # L_π
    context_transition: float  # L_ωP
    context_reward: float  # L_ωr
    discount: float  # γ

    def __post_init__(self) -> None:
        if not all(0 <= constant < math.inf for constant in astuple(self)) or self.discount >= 1:
            raise InvalidInputError(
                "Lipschitz constants must be finite and not negative, and the discount below 1"
            )
        if self.expansion >= 1:
            raise InvalidInputError(
                f"there is no bound: γ·L_P·(1 + L_π) is {self.expansion:.3g}, and must be below 1"
            )

    @property
    def expansion(self) -> float:
        """How much one discounted step can widen the gap between two states."""
        return self.discount * self.transition * (1 + self.policy)

    @property
    def value(self) -> float:
        """L_V, from |V(s) − V(s̄)| ≤ (1 + L_π)·(L_r + γ·L_P·L_V)·d(s, s̄)."""
        return self.reward * (1 + self.policy) / (1 - self.expansion)

    @property
    def context(self) -> float:
        """L_ωQ, which holds for Q and for the return alike."""
        through_states = self.discount * self.context_transition * self.value
        return (self.context_reward + through_states) / (1 - self.discount)
