"""How long a step may wait for an answer that it does not need."""

import threading
import time

SHARE = 0.01  # Of the time since the run's last step.
SHORTEST_WAIT = 0.00025  # No service answers sooner.
MIN_GAP = SHORTEST_WAIT / SHARE


class WaitBudget(threading.local):
    """One for each thread, so that a trainer which steps many runs in turn pays the share once."""

    _spent_until = 0.0  # The time up to which the share has been used.

    def allowance(self, since: float) -> float:
        """Seconds for a run whose last step was at `since`; 0 if too few to be of use."""
        seconds = SHARE * (time.monotonic() - max(since, self._spent_until))
        return seconds if seconds >= SHORTEST_WAIT else 0.0

    def spend(self, since: float, seconds: float) -> None:
        self._spent_until = min(max(since, self._spent_until) + seconds / SHARE, time.monotonic())


BUDGET = WaitBudget()
