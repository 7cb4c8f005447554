"""A PyTorch scheduler: `scheduler = PilotLR(optimizer, learner=...)`, then `scheduler.step()`."""

import math
import numbers
from typing import Any

import msgspec
from torch import Tensor, compiler
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lrpilot.core.errors import InvalidInputError
from lrpilot.integrations.driver import Driver, StartArguments, Status
from lrpilot.integrations.groups import Groups
from lrpilot.integrations.optimizer import (
    group_rates,
    leading_group,
    opening,
    set_group_rates,
    start_rates,
    unmarked,
)
from lrpilot.integrations.reporter import Reporter
from lrpilot.integrations.saved import parse
from lrpilot.run import Run

FORMAT_VERSION = 1
NO_HORIZON = (math.inf, -1)  # Lightning's estimates for endless training, and for unsized data.


class _Saved(msgspec.Struct):
    format_version: int
    run: dict[str, Any] | None  # Only the leading rank has one.
    groups: Groups
    reason: str
    tracked: int
    last_epoch: int
    base_lrs: list[float]
    lrs: list[float]
    unreported_rate: float | None
    held: dict[str, float] = {}
    advice: float | None = None


class PilotLR(LRScheduler):
    """Asks lrpilot for the rate after each optimizer update.

    The keywords are those of `lrpilot.start`. The run's rate is that of the first parameter
    group with a positive one, and the other groups keep their ratios to it. Like PyTorch's
    chainable schedulers it scales the groups' current rates, so others' changes stay in effect.

    Args:
        last_epoch: To go on without a saved state: the run starts from the optimizer's
            current rate, with what is left of the horizon.
        distributed: Under torch.distributed, the ranks that share the run: True for all, a
            process group, or False for this one alone. Each of them must make every `step` call.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        name: str | None = None,
        *,
        last_epoch: int = -1,
        distributed: Any = True,
        **start_args: Any,
    ) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(optimizer).__name__} is not an Optimizer")
        if start_args.get("horizon") in NO_HORIZON:
            start_args["horizon"] = None
        starts = start_rates(optimizer, resumed=last_epoch != -1)
        group = leading_group(starts)
        self._arguments = StartArguments.checked(name=name, **{"rate": starts[group], **start_args})
        self._distributed = distributed
        self._reporter = Reporter(optimizer, group, self._arguments, distributed)
        self.driver.start(rate=starts[group], **self._rest_of_horizon(last_epoch + 1))
        for used_up in ("params", "resume"):
            self._arguments.pop(used_up, None)
        self._groups = Groups(self.driver.status.rate, starts[group], starts)
        with (unmarked if self._arguments.advising else opening)(optimizer):
            super().__init__(optimizer, last_epoch)

    @property
    def driver(self) -> Driver:
        return self._reporter.driver

    @property
    def run(self) -> Run | None:
        """The run. Under torch.distributed it is None on all ranks but the first."""
        return self.driver.run

    @property
    def reason(self) -> str:
        """Why the rate is what it is."""
        return self.driver.status.reason

    @property
    def advice(self) -> float | None:
        """`Run.advice`, on every rank."""
        return self.driver.status.advice

    @property
    def update_pending(self) -> bool:
        """Whether the optimizer has made an update since the last `step`."""
        return self._reporter.updates.rate is not None

    def metrics(self) -> dict[str, float]:
        """For a logger: `lrpilot/rate`, and `lrpilot/advice` while there is any."""
        applied = self._reporter.updates.rate  # Another scheduler may have moved on from it.
        return self.driver.metrics(
            self._of_leading_group(self._lrs) if applied is None else applied
        )

    def report(self, **signals: Any) -> None:
        """Hold keywords of `Run.step` for the next `step`. Several losses count as their mean."""
        self._reporter.hold(**signals)

    @compiler.disable  # type: ignore[untyped-decorator]
    def step(self, epoch: int | None = None, **signals: Any) -> None:
        """Report the keywords of `Run.step`, and set the next rate.

        Without `params` or `distance`, the optimizer's parameters are reported, and for a
        supervised run its gradients. The run advances only if the optimizer has made an update
        since the last call.
        """
        if not isinstance(epoch, numbers.Integral | None):
            raise InvalidInputError("name what you report, as in scheduler.step(loss=loss)")
        self.report(**signals)
        if epoch == 0:  # An older SequentialLR hands over.
            super().step(0)
            return
        lrs, applied = self._lrs, self._reporter.updates.rate
        if self._step_count == 0:  # The constructor's call, which SequentialLR makes again.
            self._groups.begin(lrs)
        elif not self._reporter.step():
            self._note_last_lr()
            return
        elif self._arguments.advising:
            self._groups.watch(self.driver.status.rate, lrs)
        else:
            self._check_followed(applied, lrs)
            self._groups.move_to(self.driver.status.rate, lrs)
        # Not by the base class's `step`, whose writes to a tensor would have to be read back.
        self._step_count += 1
        self.last_epoch += 1
        self._write()

    def get_lr(self) -> list[Any]:
        """The groups' rates under the latest decision. This never calls the service."""
        return self._lrs if self._arguments.advising else self._groups.wanted(self._lrs)

    def state_dict(self) -> dict[str, Any]:
        """Built-in types only. It calls neither the service nor other ranks."""
        saved = _Saved(
            FORMAT_VERSION,
            self.run.state_dict() if self.run else None,
            self._groups,
            self.reason,
            self._reporter.tracked,
            self.last_epoch,
            [float(lr) for lr in self.base_lrs],
            self._lrs,
            self._reporter.updates.rate,
            self._reporter.held_numbers(),
            self.driver.status.advice,
        )
        state: dict[str, Any] = msgspec.to_builtins(saved)
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on from a checkpoint. The optimizer's state may be loaded before or after."""
        saved = parse(state_dict, _Saved, FORMAT_VERSION, "PilotLR")
        if self.run and saved.run:
            self.run.load_state_dict(saved.run)
        elif self.run:
            self.driver.warn(
                "no run saved",
                "this state was not saved on rank 0, so it lacks the run."
                " A new run starts from its rate",
            )
            self._arguments["rate"] = rate = saved.groups.rate
            self.driver.open(rate=rate, **self._rest_of_horizon(max(saved.last_epoch, 0)))
        self._groups, self._reporter.tracked = saved.groups, saved.tracked
        self.driver.status = Status(saved.groups.rate, saved.reason, advice=saved.advice)
        self.last_epoch, self.base_lrs = saved.last_epoch, list(saved.base_lrs)
        self._reporter.restore(saved.unreported_rate, saved.held)
        if not self._arguments.advising:
            set_group_rates(self.optimizer, saved.lrs)
        low, high = (self._arguments.get(bound) for bound in ("min_rate", "max_rate"))
        bounded = float(min(max(saved.groups.rate, low or 0.0), high or math.inf))
        if bounded != saved.groups.rate:  # The bounds are tighter than when it was saved.
            self._groups.move_to(bounded, self._lrs)
            self._write()
        self._note_last_lr()

    def close(self) -> None:
        """End the run now. Otherwise it ends with the scheduler, or with the process."""
        self._reporter.close()

    def __reduce__(self) -> Any:
        return _copy, (self.optimizer, self._distributed, self._arguments), self.state_dict()

    __setstate__ = load_state_dict

    def _rest_of_horizon(self, steps_done: int) -> dict[str, Any]:
        horizon = self._arguments.get("horizon")
        if steps_done and horizon and not self._arguments.get("resume"):
            return {"forced": {"horizon": max(horizon - steps_done, 1)}}
        return {}

    def _check_followed(self, applied: float | None, lrs: list[float]) -> None:
        if applied is not None and self._groups.ratios:
            written = self._of_leading_group([ratio.written for ratio in self._groups.ratios])
            unscaled = self._of_leading_group(self._groups.undisturbed(lrs))
            self._reporter.wiring.note_rates(applied, written, unscaled)

    def _write(self) -> None:
        if not self._arguments.advising:
            set_group_rates(self.optimizer, self.get_lr())
        self._groups.note_written(self._lrs)
        self._note_last_lr()

    @property
    def _lrs(self) -> list[float]:
        return group_rates(self.optimizer)

    def _of_leading_group(self, rates: list[float]) -> float:
        return rates[min(self._reporter.updates.group, len(rates) - 1)]  # It may have been removed.

    def _get_closed_form_lr(self) -> list[float]:
        """SequentialLR hands over with this. The updates so far were another scheduler's."""
        self._reporter.updates.count = 0
        return self._lrs if self._arguments.advising else self._groups.undisturbed(self._lrs)

    def _note_last_lr(self) -> None:
        lrs = (group["lr"] for group in self.optimizer.param_groups)
        self._last_lr = [lr.clone() if isinstance(lr, Tensor) else lr for lr in lrs]


def _copy(optimizer: Optimizer, distributed: Any, start_args: dict[str, Any]) -> PilotLR:
    return PilotLR(optimizer, distributed=distributed, **start_args)
