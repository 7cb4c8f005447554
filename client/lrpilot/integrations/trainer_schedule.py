"""How a run's rate meets the schedule of Hugging Face's `Trainer`, which goes on stepping."""

import enum
from collections.abc import Callable
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau

from lrpilot.integrations.optimizer import group_rates, leading_group, set_group_rates


class Mode(enum.Enum):
    """What the run's rate does to the schedule."""

    REPLACE = enum.auto()
    SCALE = enum.auto()  # By the run's share of its start rate, which is at most 1.
    CAP = enum.auto()  # The lower of the two is used.
    ADVISE = enum.auto()  # Nothing.


class TrainerSchedule:
    def __init__(self, optimizer: Optimizer, scheduler: Any, mode: Mode) -> None:
        self.scheduler = getattr(scheduler, "scheduler", scheduler)  # Accelerate may wrap it.
        self.scheduled = group_rates(optimizer)  # What the trainer alone would use next.
        self._optimizer, self._mode = optimizer, mode
        self._peaks = group_rates(optimizer, "initial_lr")
        self.group = leading_group(self._peaks)
        self._written = self.scheduled

    @property
    def peak(self) -> float:
        return self._peaks[self.group]

    @property
    def written(self) -> float:
        return self._written[self.group]

    @property
    def current(self) -> float:
        return group_rates(self._optimizer)[self.group]

    @property
    def readable(self) -> bool:
        """Whether it is a function of the step, as nearly all that the trainer makes are."""
        return isinstance(self.scheduler, LambdaLR)

    def warmup_steps(self, args: Any, max_steps: int) -> int:
        """From the schedule itself if possible, since one that the user made ignores `args`."""
        if not self.readable:
            return int(args.get_warmup_steps(max_steps))
        share: Callable[[int], float] = self.scheduler.lr_lambdas[0]
        return next((t for t in range(max_steps) if share(t + 1) <= share(t)), max_steps)

    def before_scheduler_step(self) -> None:
        """A chainable scheduler works out its next rate from the one that it set last."""
        chainable = not (self.readable or isinstance(self.scheduler, ReduceLROnPlateau))
        if chainable and self._mode in (Mode.SCALE, Mode.CAP):
            self._set(self.scheduled)

    def after_scheduler_step(self) -> None:
        if (rates := group_rates(self._optimizer)) != self._written:  # Not if it was skipped.
            self.scheduled = rates

    def apply(self, rate: float, *, pinned: bool) -> None:
        if self._mode is Mode.ADVISE:
            return
        rates = [rate * (peak / self.peak) for peak in self._peaks]
        if self._mode is Mode.SCALE and not pinned:
            rates = [lr * min(rate / self.peak, 1.0) for lr in self.scheduled]
        elif self._mode is Mode.CAP and not pinned:
            rates = list(map(min, rates, self.scheduled))
        self._set(rates)
        if hasattr(self.scheduler, "_last_lr"):  # The trainer logs this.
            self.scheduler._last_lr = list(self._written)

    def _set(self, rates: list[float]) -> None:
        set_group_rates(self._optimizer, rates)
        self._written = group_rates(self._optimizer)
