"""A PyTorch scheduler: `scheduler = PilotLR(optimizer, learner=...)`, then `scheduler.step()`."""

import logging
import math
import numbers
import weakref
from typing import Any

import msgspec
from torch import Tensor, compiler
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lrpilot.core.errors import CheckpointError, InvalidInputError, LrpilotError, ShapeChangeError
from lrpilot.integrations.groups import Groups
from lrpilot.integrations.optimizer import (
    Updates,
    group_rates,
    opening,
    parameters,
    set_group_rates,
    start_rates,
)
from lrpilot.integrations.owned import start_for
from lrpilot.integrations.ranks import Ranks
from lrpilot.observer import KEYWORDS
from lrpilot.run import Run

log = logging.getLogger("lrpilot")

FORMAT_VERSION = 1
IDLE_CALLS_TO_WARN = 500  # Far more than a gradient scaler skips in a row.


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
        if start_args.get("horizon") == math.inf:  # Lightning's estimate, for endless training.
            start_args["horizon"] = None
        starts = start_rates(optimizer, resumed=last_epoch != -1)
        group = next((index for index, lr in enumerate(starts) if lr), 0)
        self._start_args = {"name": name, "rate": starts[group], **start_args}
        self._ranks = Ranks(distributed)
        self._run: Run | None = None
        self._signals: dict[str, Any] = {}
        self._idle_calls = 0
        self._updates = Updates(optimizer, group)
        weakref.finalize(self, self._updates.hook.remove)
        rate, self._reason = self._ranks.share(lambda: self._start(last_epoch + 1))
        self._groups = Groups(rate, starts[group], starts)
        self._tracked = len(parameters(optimizer))  # How many of them to report.
        with opening(optimizer):
            super().__init__(optimizer, last_epoch)

    @property
    def run(self) -> Run | None:
        """The run. Under torch.distributed it is None on all ranks but the first."""
        return self._run

    @property
    def reason(self) -> str:
        """Why the rate is what it is."""
        return self._reason

    def report(self, **signals: Any) -> None:
        """Hold keywords of `Run.step` for the next `step`, where other code makes that call."""
        if unknown := signals.keys() - KEYWORDS:
            raise TypeError(f"unknown signal {min(unknown)!r}; choose from {KEYWORDS}")
        for name, value in signals.items():
            if value is not None:
                self._signals[name] = value.detach() if isinstance(value, Tensor) else value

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
        if self._step_count == 0:  # The constructor's call, which SequentialLR makes again.
            self._groups.begin(self._lrs)
        elif epoch != 0:  # With 0, an older SequentialLR hands over.
            try:
                decision = self._ranks.share(self._decide)
            finally:
                self._signals = {}
            if decision is None:
                self._note_last_lr()
                return
            rate, self._reason = decision
            self._groups.move_to(rate, self._lrs)
        if epoch == 0:
            super().step(0)
        else:
            super().step()
            self._groups.note_written(self._lrs)

    def get_lr(self) -> list[Any]:
        """The groups' rates under the latest decision. This never calls the service."""
        return self._groups.wanted(self._lrs)

    def state_dict(self) -> dict[str, Any]:
        """Built-in types only. It calls neither the service nor other ranks."""
        saved = _Saved(
            FORMAT_VERSION,
            self._run.state_dict() if self._run else None,
            self._groups,
            self._reason,
            self._tracked,
            self.last_epoch,
            [float(lr) for lr in self.base_lrs],
            self._lrs,
            self._updates.rate,
        )
        state: dict[str, Any] = msgspec.to_builtins(saved)
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go on from a checkpoint. The optimizer's state may be loaded before or after."""
        saved = _parse(state_dict)
        if self._run and saved.run:
            self._run.load_state_dict(saved.run)
        elif self._run:
            log.warning(
                "lrpilot: this state was not saved on rank 0, so it lacks the run."
                " A new run starts from its rate."
            )
            old = self._run
            self._start_args["rate"] = saved.groups.rate
            self._start(max(saved.last_epoch, 0))
            old.close()
        self._groups, self._reason, self._tracked = saved.groups, saved.reason, saved.tracked
        self.last_epoch, self.base_lrs = saved.last_epoch, list(saved.base_lrs)
        self._updates.rate, self._signals = saved.unreported_rate, {}
        self._updates.sample = None
        set_group_rates(self.optimizer, saved.lrs)
        low, high = (self._start_args.get(bound) for bound in ("min_rate", "max_rate"))
        bounded = float(min(max(saved.groups.rate, low or 0.0), high or math.inf))
        if bounded != saved.groups.rate:  # The bounds are tighter than when it was saved.
            self._groups.move_to(bounded, self._lrs)
            set_group_rates(self.optimizer, self.get_lr())
            self._groups.note_written(self._lrs)
        self._note_last_lr()

    def close(self) -> None:
        """End the run now. Otherwise it ends with the scheduler, or with the process."""
        if self._run:
            self._run.close()

    def __reduce__(self) -> Any:
        return _copy, (self.optimizer, self._ranks.group, self._start_args), self.state_dict()

    __setstate__ = load_state_dict

    def _start(self, steps_done: int) -> tuple[float, str]:
        arguments = self._start_args
        if steps_done and arguments.get("horizon") and not arguments.get("resume"):
            arguments = {**arguments, "horizon": max(arguments["horizon"] - steps_done, 1)}
        self._run = self._updates.run = run = start_for(self, arguments)
        for used_up in ("params", "resume"):
            self._start_args.pop(used_up, None)
        return run.rate, run.reason

    def _decide(self) -> tuple[float, str] | None:
        if self._run is None:
            raise LrpilotError("the process group that this scheduler was made in has ended")
        if self._updates.rate is None:
            self._idle_calls += 1
            if self._idle_calls == IDLE_CALLS_TO_WARN:
                log.warning("lrpilot: the rate is held: PilotLR sees no optimizer.step() calls.")
            return None
        signals = {"applied_rate": self._updates.rate, **self._signals}
        own = "params" in signals or "distance" in signals
        sample, self._updates.sample = self._updates.sample, None
        if sampled := sample and "gradient" not in signals:
            signals["gradient"] = sample
        if self._tracked and not own and (not sampled or self._start_args.get("average")):
            self._step_with_parameters(self._run, signals)
        else:
            self._run.step(**signals)
        self._updates.rate, self._idle_calls = None, 0
        if own:  # Two kinds of distance must not mix in one run.
            self._tracked = 0
        return self._run.rate, self._run.reason

    def _step_with_parameters(self, run: Run, signals: dict[str, Any]) -> None:
        try:
            run.step(params=parameters(self.optimizer, self._tracked), **signals)
        except ShapeChangeError:  # The model has been grown or pruned.
            run.forget_params()
            run.step(params=(every := parameters(self.optimizer)), **signals)
            self._tracked = len(every)

    @property
    def _lrs(self) -> list[float]:
        return group_rates(self.optimizer)

    def _get_closed_form_lr(self) -> list[float]:
        """SequentialLR hands over with this."""
        return self._groups.undisturbed(self._lrs)

    def _note_last_lr(self) -> None:
        lrs = (group["lr"] for group in self.optimizer.param_groups)
        self._last_lr = [lr.clone() if isinstance(lr, Tensor) else lr for lr in lrs]


def _copy(optimizer: Optimizer, distributed: Any, start_args: dict[str, Any]) -> PilotLR:
    return PilotLR(optimizer, distributed=distributed, **start_args)


def _parse(state: Any) -> _Saved:
    version = state.get("format_version") if isinstance(state, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise CheckpointError("the scheduler's state is from a newer lrpilot; upgrade this one")
    try:
        return msgspec.convert(state, _Saved)
    except msgspec.ValidationError as error:
        raise CheckpointError(f"the state is damaged, or not PilotLR's: {error}") from None
