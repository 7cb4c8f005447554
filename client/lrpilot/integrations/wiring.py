"""Notices from an optimizer's updates that its rate is not being steered as the user meant."""

import math
from collections.abc import Callable

# Calls of `step` with no update between them. Accumulating gradients explains many more.
IDLE_CALLS, IDLE_CALLS_WHILE_ACCUMULATING = 50, 500
OVERWRITES = 3  # In a row.
LARGE_MISS = 0.1  # Of the rate. A chained decay can cancel a smaller rise by chance.

OVERWRITTEN = (
    "something else overwrites the optimizer's rate, so training does not follow this run."
    " Turn off the trainer's own schedule"
)
NO_UPDATES = (
    "the rate is held, because no optimizer.step() calls are seen."
    " Give lrpilot the optimizer that trains, and step it first"
)
TOO_FEW_STEPS = (
    "the horizon seems to count updates, but step is not called after each one, so the rate"
    ' hardly moves. Call it after every update (in Lightning, "interval": "step"), or give the'
    " number of step calls as the horizon"
)


class Wiring:
    """`warn` takes a fault's name and a message, and gives each fault once."""

    def __init__(self, warn: Callable[[str, str], None]) -> None:
        self._warn = warn
        self._idle_calls = self._overwrites = self._steps = self._updates = 0
        self._applied = 0.0, 0.0  # By the last two updates.

    def note_idle_call(self, accumulating: bool) -> None:
        self._idle_calls += 1
        if self._idle_calls >= (IDLE_CALLS_WHILE_ACCUMULATING if accumulating else IDLE_CALLS):
            self._warn("no updates", NO_UPDATES)

    def note_step(self, updates: int, horizon: int | None, *, supervised: bool) -> None:
        """After `updates` updates. Several are right for RL, where a step is a rollout."""
        self._idle_calls = 0
        self._steps, self._updates = self._steps + 1, self._updates + updates
        whole_epochs = horizon and 1 < updates < horizon and horizon % updates == 0
        if supervised and whole_epochs and self._steps == 1:
            self._warn("too few steps", TOO_FEW_STEPS)

    def note_rates(self, applied: float, written: float, unscaled: float) -> None:
        """A chained scheduler also changes the written rate, but keeps the run's changes.

        Args:
            unscaled: What the rate would be if nothing else had ever changed it.
        """
        earlier, before = self._applied
        self._applied = before, applied
        overwritten = applied > max(written, unscaled)
        if written not in (before, applied):  # The run has moved the rate, and so has another.
            on_a_line = math.isclose(applied + earlier, 2 * before, rel_tol=1e-9)
            missed = abs(applied - written)
            ignored = missed > LARGE_MISS * before and abs(applied - before) < missed / 4
            overwritten |= on_a_line or ignored
        self._overwrites = self._overwrites + 1 if overwritten else 0
        if self._overwrites >= OVERWRITES:
            self._warn("overwritten", OVERWRITTEN)

    def note_end(self, unreported_updates: int, horizon: int | None) -> None:
        """Only now is it certain for any learner that the horizon counted updates."""
        updates = self._updates + unreported_updates
        if horizon and 2 * self._steps + 1 < horizon and abs(updates - horizon) <= horizon // 50:
            self._warn("too few steps", TOO_FEW_STEPS)
