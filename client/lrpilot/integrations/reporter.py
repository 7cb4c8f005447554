"""Reports a PyTorch optimizer's updates to a run, with the signals that came between them."""

import math
import weakref
from collections import deque
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from lrpilot.core.errors import InvalidInputError, ShapeChangeError
from lrpilot.core.signals import REPORTED
from lrpilot.integrations.driver import Driver, StartArguments
from lrpilot.integrations.optimizer import Updates, every_parameter, is_sharded, parameters
from lrpilot.integrations.ranks import Ranks
from lrpilot.integrations.wiring import Wiring
from lrpilot.observer import KEYWORDS
from lrpilot.run import Run
from lrpilot.values import is_number_tensor, scalar

MAX_MICRO_BATCHES = 1024


class Reporter:
    """It sets no rate: `driver.status` has the answer, on every rank.

    Args:
        group: The parameter group whose rate is the run's.
        distributed: The ranks that share the run, as for `PilotLR`.
    """

    def __init__(
        self, optimizer: Optimizer, group: int, arguments: StartArguments, distributed: Any
    ) -> None:
        every = every_parameter(optimizer)
        if arguments.get("average") and any(map(is_sharded, every)):
            raise InvalidInputError(
                "average=True needs the whole model on one rank, and these parameters are sharded"
            )
        device = every[0].device if every else torch.device("cpu")
        self.driver = Driver(arguments, Ranks(distributed, device).share)
        self.wiring = Wiring(self.driver.warn)
        self.updates = Updates(optimizer, group, self.driver)
        weakref.finalize(self, self.updates.hook.remove)
        self._check_end = weakref.finalize(self, _check_end, self.driver, self.wiring, self.updates)
        self.tracked = len(every)  # How many of the parameters to report.
        self._optimizer = optimizer
        self._signals: dict[str, Any] = {}
        self._losses: deque[Any] = deque(maxlen=MAX_MICRO_BATCHES)

    def hold(self, **signals: Any) -> None:
        """Keep keywords of `Run.step` for the next step. Micro-batches' losses are averaged."""
        if unknown := signals.keys() - KEYWORDS:
            raise TypeError(f"unknown signal {min(unknown)!r}; choose from {KEYWORDS}")
        for name, value in signals.items():
            if value is None:
                continue
            value = value.detach() if isinstance(value, Tensor) else value
            if name == "loss":
                self._losses.append(value if is_number_tensor(value) else scalar(value, name))
            else:
                self._signals[name] = value

    def hold_default(self, name: str, value: float) -> None:
        self._signals.setdefault(name, value)

    def step(self) -> bool:
        """Step the run if the optimizer has made an update since the last time."""
        done = True  # Signals that were refused must not be sent again.
        try:
            done = self.driver.advance(self._step)
        finally:
            if done:
                self._drop_signals()
        if done:
            self.updates.forget()
        return done

    def held_numbers(self) -> dict[str, float]:
        """A checkpoint often follows an evaluation, whose loss must still reach the run."""
        held = {"loss": _mean(self._losses), **self._signals}
        return {name: scalar(held[name], name) for name in REPORTED if held.get(name) is not None}

    def restore(self, unreported_rate: float | None, held: dict[str, float]) -> None:
        self.updates.forget()
        self.updates.rate = unreported_rate
        self._drop_signals()
        self.hold(**held)

    def close(self) -> None:
        self._check_end()
        self.driver.close()

    def _drop_signals(self) -> None:
        self._signals = {}
        self._losses.clear()

    def _step(self, run: Run) -> bool:
        updates = self.updates
        if updates.rate is None:
            self.wiring.note_idle_call(updates.accumulating())
            return False
        signals = {"applied_rate": updates.rate, "loss": _mean(self._losses), **self._signals}
        own = "params" in signals or "distance" in signals
        if sampled := updates.sample and "gradient" not in signals:
            signals["gradient"] = updates.sample
        if self.tracked and not own and (not sampled or self.driver.arguments.get("average")):
            self._step_with_parameters(run, signals)
        else:
            run.step(**signals)
        self.wiring.note_step(updates.count, run.horizon, supervised=bool(sampled))
        if own:  # Two kinds of distance must not mix in one run.
            self.tracked = 0
        return True

    def _step_with_parameters(self, run: Run, signals: dict[str, Any]) -> None:
        try:
            run.step(params=parameters(self._optimizer, self.tracked), **signals)
        except ShapeChangeError:  # The model has been grown or pruned.
            run.forget_params()
            run.step(params=(every := parameters(self._optimizer)), **signals)
            self.tracked = len(every)


def _check_end(driver: Driver, wiring: Wiring, updates: Updates) -> None:
    wiring.note_end(updates.count, driver.run.horizon if driver.run else None)


def _mean(losses: deque[Any]) -> Any:
    """Of the finite ones: the others belong to updates that a gradient scaler has skipped."""
    if len(losses) < 2:
        return losses[0] if losses else None
    if all(isinstance(loss, Tensor) for loss in losses):
        stacked = torch.stack([loss.float().reshape(()) for loss in losses])
    else:
        stacked = torch.tensor([float(loss) for loss in losses], dtype=torch.float64)
    return stacked.nan_to_num(math.nan, math.nan, math.nan).nanmean()
