"""A callback for Hugging Face's `Trainer` and TRL's trainers: `callbacks=[PilotCallback()]`."""

import inspect
import math
from collections import OrderedDict
from typing import Any

import msgspec
from transformers.trainer_callback import CallbackHandler, TrainerCallback

from lrpilot.core.controllers.auto.on_policy import OnPolicy
from lrpilot.core.errors import LrpilotError
from lrpilot.core.signals import Learner
from lrpilot.integrations.driver import StartArguments
from lrpilot.integrations.reporter import Reporter
from lrpilot.integrations.saved import LiveState, parse
from lrpilot.integrations.token_kl import TokenKL
from lrpilot.integrations.trainer_schedule import Mode, TrainerSchedule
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
    """One call of `train`."""

    def __init__(self, given: StartArguments, args: Any, state: Any, parts: dict[str, Any]) -> None:
        learner = given.learner or _learner_of(args)
        self._given, self._state, self._mode = given, state, _mode_of(given, learner)
        mode = Mode.ADVISE if given.advising else self._mode
        self._schedule = schedule = TrainerSchedule(parts["optimizer"], parts["lr_scheduler"], mode)
        self._warmup = schedule.warmup_steps(args, state.max_steps) if mode is Mode.REPLACE else 0
        self._began_at = state.global_step
        self._rate = float(given.get("rate") or schedule.peak)  # The run's, but for its KL test.
        self._ceiling = min(self._rate, given.get("max_rate") or math.inf)  # Unless it replaces.
        self._eval_key: str | None = None
        self.applied_rate = 0.0  # Of the latest update.
        self.reporter = Reporter(parts["optimizer"], schedule.group, given, distributed=True)
        self._start(_learner_of(args), self._saved())
        self.gauge = TokenKL(parts["model"]) if learner == "on-policy" else None
        self._apply()
        setattr(schedule.scheduler, STATE_ATTRIBUTE, LiveState(self._save, OrderedDict))
        if mode is Mode.REPLACE and not schedule.readable:
            self.reporter.driver.warn(
                "overwritten",
                f"this run replaces the rates of {type(schedule.scheduler).__name__}, and keeps"
                " only the warm-up in warmup_steps. Leave the scheduler out",
            )

    def after_update(self) -> None:
        self.applied_rate, written = self._schedule.current, self._schedule.written
        if self.gauge:
            kl = self.gauge.after_update()
            if kl is not None and self._mode is Mode.SCALE:
                kl = kl.clamp(min=NO_KL)  # Equal rewards give zeros, which look like miswiring.
            self.reporter.hold(kl=kl)
            self.reporter.hold_default("episode_return", math.nan)  # Between logging steps.
        if not self._given.advising:
            self.reporter.wiring.note_rates(self.applied_rate, written, written)
        self._schedule.before_scheduler_step()

    def next_rate(self) -> None:
        self._schedule.after_scheduler_step()
        # The last update waits for the loss and the evaluation that follow it.
        if self._state.global_step < self._state.max_steps:
            self.reporter.step()
        self._apply()

    def note_evaluation(self, metrics: dict[str, float]) -> None:
        """Of several evaluation sets, the first is followed."""
        losses = (name for name in metrics if name.startswith("eval") and name.endswith("_loss"))
        self._eval_key = self._eval_key or min(losses, key=len, default=None)
        self.reporter.hold(eval_loss=metrics.get(self._eval_key or ""))

    def close(self) -> None:
        self.reporter.close()
        if self.gauge:
            self.gauge.close()

    def _start(self, learner: Learner | None, saved: _Saved | None) -> None:
        forced = {}
        if self._mode is not Mode.REPLACE:
            forced["max_rate"] = self._ceiling
        began_at = self._began_at = saved.began_at if saved else self._began_at
        self.reporter.driver.start(
            rate=self._rate,
            # A cooldown would come on top of the decay of the schedule that it scales.
            horizon=None if self._mode is Mode.SCALE else max(self._state.max_steps - began_at, 1),
            learner=learner,
            options={"warmup": max(self._warmup - began_at, 0) or None},
            resume=saved and saved.run,
            forced=forced,
        )
        if saved:
            self._rate, self._schedule.scheduled = saved.rate, saved.scheduled
            self.reporter.restore(saved.unreported_rate, saved.held)
            if saved.unreported_rate is not None:  # It was saved at the end of a shorter training.
                self.reporter.step()

    def _apply(self) -> None:
        status, update = self.reporter.driver.status, self._state.global_step + 1
        if not (self.gauge and status.reason == KL_TEST):
            self._rate = status.rate
        rate = self._rate
        if update < self._warmup and self._given.controller != "auto":  # It has one of its own.
            rate *= update / self._warmup
        elif self.gauge and self._mode is Mode.SCALE:
            # The rule opens a high start at a lower rate, which is no cut for a KL spike.
            rate = min(rate * (self._ceiling / OnPolicy.first_rate(self._ceiling)), self._ceiling)
        self._schedule.apply(status.rate if status.pinned else rate, pinned=status.pinned)

    def _save(self) -> _Saved:
        run = self.reporter.driver.run
        return _Saved(
            FORMAT_VERSION,
            run.state_dict() if run else None,
            self._state.global_step,
            self._began_at,
            self._rate,
            self._schedule.scheduled,
            self.reporter.updates.rate,
            self.reporter.held_numbers(),
        )

    def _saved(self) -> _Saved | None:
        """The state of the checkpoint that training resumes from, if it has one."""
        loaded = getattr(self._schedule.scheduler, STATE_ATTRIBUTE, None)
        if not isinstance(loaded, dict):
            return None
        saved = parse(loaded, _Saved, FORMAT_VERSION, "PilotCallback")
        return saved if saved.global_step == self._state.global_step else None


def _learner_of(args: Any) -> Learner | None:
    """Each of TRL's trainers has a class of arguments of its own."""
    of_trl = (kind for kind in type(args).__mro__ if kind.__module__.startswith("trl."))
    kind = next(of_trl, None)
    return "supervised" if kind is None else TRL_LEARNERS.get(kind.__name__)


def _mode_of(given: StartArguments, learner: str | None) -> Mode:
    has_target = given.options.keys() & {"kl_target", "target"}  # The second is `kl`'s.
    if learner == "supervised" or has_target:
        return Mode.REPLACE
    return Mode.SCALE if given.controller == "auto" else Mode.CAP


def _move_to_front(callback: TrainerCallback) -> None:
    """The trainer calls its loggers before a user's callbacks, too early to see what those add.

    It hands a callback no way to reach the list, so that is taken from the caller.
    """
    frame = inspect.currentframe()
    while frame and not isinstance(handler := frame.f_locals.get("self"), CallbackHandler):
        frame = frame.f_back
    if frame and isinstance(handler, CallbackHandler):  # A new list: it is looping over the old.
        handler.callbacks = sorted(handler.callbacks, key=lambda other: other is not callback)
