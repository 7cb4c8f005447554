"""Cuts the rate hard on a spike of the loss, and lets go gradually."""

import msgspec

CUT = 30.0  # With momentum, a mild cut does not stop a divergence that has begun.
# One spike may be a hard batch, and is soon forgotten. A second within so many steps is not.
SPIKE_WINDOW, QUICK_RELEASE, SLOW_RELEASE = 12, 3.0, 1.1


class Brake(msgspec.Struct):
    factor: float = 1.0  # On the rate.
    release: float = SLOW_RELEASE  # Its growth in a step.
    spiked_at: int = 0

    def is_on(self) -> bool:
        return self.factor < 1

    def note_spike(self, step: int) -> bool:
        """True if it follows closely on another."""
        last, self.spiked_at = self.spiked_at, step
        return step - last <= SPIKE_WINDOW

    def press(self, serious: bool) -> None:
        self.factor, self.release = 1 / CUT, SLOW_RELEASE if serious else QUICK_RELEASE

    def ease(self) -> None:
        self.factor = min(1.0, self.factor * self.release)
