"""A callback for Hugging Face's `Trainer` and TRL's trainers: `callbacks=[PilotCallback()]`."""

import inspect
import math
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import msgspec
from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau
from transformers.trainer_callback import CallbackHandler, TrainerCallback

from lrpilot.core.errors import LrpilotError
from lrpilot.core.signals import Learner
from lrpilot.integrations.driver import StartArguments
from lrpilot.integrations.optimizer import group_rates, leading_group, set_group_rates
from lrpilot.integrations.reporter import Reporter
from lrpilot.integrations.saved import LiveState, parse
from lrpilot.integrations.token_kl import TokenKL
from lrpilot.run import Run

STATE_ATTRIBUTE = "lrpilot_state"  # On the scheduler, whose attributes every checkpoint keeps.
FORMAT_VERSION = 1
TRL_LEARNERS: dict[str, Learner] = {"SFTConfig": "supervised", "GRPOConfig": "on-policy"}
# `auto` tests that a KL is an update's own. Ours is, and is often too small to pass that test.
KL_TEST = "testing that KL answers to the rate"
NO_KL = 1e-30


class _Saved(msgspec.Struct):
    format_version: int
    run: dict[str, Any] | None
    global_step: int
    began_at: int
    rate: float
    scheduled: list[float]
    unreported_rate: float | None
    held: dict[str, float]


class PilotCallback(TrainerCallback):
    """Sets the rate of each update. The keywords are those of `lrpilot.start`.

    `Trainer` and `SFTTrainer` are supervised: the run keeps their warm-up and replaces their decay.
    Every other trainer stays at or under its own schedule, unless it is declared supervised or
    given a `kl_target`.
    """

    def __init__(self, name: str | None = None, **start_args: Any) -> None:
        self._arguments = StartArguments.checked(name=name, **start_args)
        self._latest: _Training | None = None
        self._training: _Training | None = None  # None once it has ended.

    @property
    def run(self) -> Run | None:
        """The run of the current or latest `train`, or None on all ranks but the first."""
        if self._latest is None:
            raise LrpilotError("the callback's run starts when trainer.train() does")
        return self._latest.reporter.driver.run

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if self._training:  # An exception has ended the last `train`.
            self._training.close()
        self._training = self._latest = _Training(self._arguments, args, state, parts)
        _move_to_front(self)

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._training and self._training.gauge:
            self._training.gauge.before_update()

    def on_optimizer_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._training:
            self._training.after_update()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._training:
            self._training.next_rate()

    def on_log(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        logs = parts["logs"]
        if self._training and "loss" in logs:
            reporter = self._training.reporter
            reporter.hold(loss=logs["loss"], episode_return=logs.get("reward"))
            metrics = reporter.driver.metrics(self._training.applied_rate)
            logs.update(metrics)
            state.log_history[-1].update(metrics)  # A copy, made before any callback is called.

    def on_evaluate(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if self._training:
            self._training.note_evaluation(parts["metrics"])

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if training := self._training:
            self._training = None
            training.reporter.step()
            training.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_latest": None, "_training": None}


class _Training:
    """One call of `train`. The trainer's scheduler goes on stepping, and its rates are replaced."""

    def __init__(self, given: StartArguments, args: Any, state: Any, parts: dict[str, Any]) -> None:
        self._optimizer, self._state, self._given = parts["optimizer"], state, given
        # Accelerate and DeepSpeed wrap it.
        self._scheduler = getattr(parts["lr_scheduler"], "scheduler", parts["lr_scheduler"])
        self._peaks = group_rates(self._optimizer, "initial_lr")
        self._group = leading_group(self._peaks)
        self._eval_key: str | None = None
        learner = _learner_of(args)
        self._capped = (given.learner or learner) != "supervised" and not (
            given.options.keys() & {"kl_target", "target"}  # The second is the kl controller's.
        )
        # Under its cap, `auto` has no decay of its own and only scales the trainer's schedule.
        self._scales = self._capped and given.controller == "auto"
        self._warmup = 0 if self._capped else _warmup_steps(self._scheduler, args, state.max_steps)
        saved = self._saved()
        self._began_at = saved.began_at if saved else state.global_step
        self._scheduled = saved.scheduled if saved else group_rates(self._optimizer)
        self._start_rate = float(given.get("rate") or self._peaks[self._group])

        self.reporter = Reporter(self._optimizer, self._group, given, distributed=True)
        self.reporter.driver.start(
            rate=self._start_rate,
            horizon=None if self._scales else max(state.max_steps - self._began_at, 1),
            learner=learner,
            options={"warmup": max(self._warmup - self._began_at, 0) or None},
            resume=saved and saved.run,
            forced=self._ceiling(),
        )
        if saved:
            self.reporter.restore(saved.unreported_rate, saved.held)
            if saved.unreported_rate is not None:  # It was saved at the end of a shorter training.
                self.reporter.step()
        self.gauge = TokenKL(parts["model"]) if (given.learner or learner) == "on-policy" else None
        self._rate = saved.rate if saved else self._start_rate  # The run's, but for its KL test.
        self._written = self._scheduled
        self.applied_rate = 0.0  # Of the latest update.
        self._write()
        setattr(self._scheduler, STATE_ATTRIBUTE, LiveState(self._save, OrderedDict))
        if not (self._capped or given.advising or isinstance(self._scheduler, LambdaLR)):
            self.reporter.driver.warn(
                "scheduler",
                f"this run replaces the rates of {type(self._scheduler).__name__}, and keeps only"
                " the warm-up in warmup_steps. Leave the scheduler out",
            )

    def after_update(self) -> None:
        self.applied_rate = group_rates(self._optimizer)[self._group]
        if self.gauge:
            kl = self.gauge.after_update()
            # With equal rewards an update changes nothing, and `auto` takes zeros for a fault.
            kl = kl.clamp(min=NO_KL) if self._scales and kl is not None else kl
            self.reporter.hold(kl=kl)
            self.reporter.hold_default("episode_return", math.nan)  # Between logging steps.
        if self._given.advising:
            return
        written = self._written[self._group]
        self.reporter.wiring.note_rates(self.applied_rate, written, written)
        # Most other schedulers work out the next rate from the one that they set last.
        if self._capped and not isinstance(self._scheduler, LambdaLR | ReduceLROnPlateau):
            self._set(self._scheduled)

    def next_rate(self) -> None:
        if (rates := group_rates(self._optimizer)) != self._written:  # The scheduler has stepped.
            self._scheduled = rates
        # The last update waits for the loss and the evaluation that follow it.
        if self._state.global_step < self._state.max_steps:
            self.reporter.step()
        self._write()

    def note_evaluation(self, metrics: dict[str, float]) -> None:
        """Of several evaluation sets, the first is followed."""
        losses = (name for name in metrics if name.startswith("eval") and name.endswith("_loss"))
        self._eval_key = self._eval_key or min(losses, key=len, default=None)
        self.reporter.hold(eval_loss=metrics.get(self._eval_key or ""))

    def close(self) -> None:
        self.reporter.close()
        if self.gauge:
            self.gauge.close()

    def _ceiling(self) -> dict[str, float]:
        if not self._capped or self._given.advising:
            return {}
        return {"max_rate": min(self._start_rate, self._given.get("max_rate") or self._start_rate)}

    def _write(self) -> None:
        if self._given.advising:
            return
        self._set(self._wanted())
        if hasattr(self._scheduler, "_last_lr"):  # The trainer logs this.
            self._scheduler._last_lr = list(self._written)

    def _set(self, rates: list[float]) -> None:
        set_group_rates(self._optimizer, rates)
        self._written = group_rates(self._optimizer)

    def _wanted(self) -> list[float]:
        status, peak = self.reporter.driver.status, self._peaks[self._group]
        if not (self.gauge and status.reason == KL_TEST):
            self._rate = status.rate
        rates = [self._rate * (each / peak) for each in self._peaks]
        if status.pinned:
            return rates
        if self._scales:
            return [lr * min(self._rate / peak, 1.0) for lr in self._scheduled]
        if self._capped:
            return list(map(min, rates, self._scheduled))
        if self._given.controller != "auto" and self._state.global_step + 1 < self._warmup:
            return [lr * (self._state.global_step + 1) / self._warmup for lr in rates]
        return rates

    def _save(self) -> _Saved:
        run = self.reporter.driver.run
        return _Saved(
            FORMAT_VERSION,
            run.state_dict() if run else None,
            self._state.global_step,
            self._began_at,
            self._rate,
            self._scheduled,
            self.reporter.updates.rate,
            self.reporter.held_numbers(),
        )

    def _saved(self) -> _Saved | None:
        """The state of the checkpoint that training resumes from, if it has one."""
        loaded = getattr(self._scheduler, STATE_ATTRIBUTE, None)
        if not isinstance(loaded, dict):
            return None
        saved = parse(loaded, _Saved, FORMAT_VERSION, "PilotCallback")
        return saved if saved.global_step == self._state.global_step else None


def _learner_of(args: Any) -> Learner | None:
    """Each of TRL's trainers has a class of arguments of its own."""
    of_trl = (kind for kind in type(args).__mro__ if kind.__module__.startswith("trl."))
    kind = next(of_trl, None)
    return "supervised" if kind is None else TRL_LEARNERS.get(kind.__name__)


def _warmup_steps(scheduler: Any, args: Any, max_steps: int) -> int:
    """Read from the schedule if it can be, since one that the user made ignores `args`."""
    if not isinstance(scheduler, LambdaLR):
        return int(args.get_warmup_steps(max_steps))
    share: Callable[[int], float] = scheduler.lr_lambdas[0]
    return next((step for step in range(max_steps) if share(step + 1) <= share(step)), max_steps)


def _move_to_front(callback: TrainerCallback) -> None:
    """The trainer calls its loggers before a user's callbacks, too early to see what those add.

    It hands a callback no way to reach the list, so that is taken from the caller.
    """
    frame = inspect.currentframe()
    while frame and not isinstance(handler := frame.f_locals.get("self"), CallbackHandler):
        frame = frame.f_back
    if frame and isinstance(handler, CallbackHandler):  # A new list: it is looping over the old.
        handler.callbacks = sorted(handler.callbacks, key=lambda other: other is not callback)
