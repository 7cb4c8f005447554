"""A Stable-Baselines3 callback: `model.learn(steps, callback=PilotCallback())`."""

import math
from abc import ABC, abstractmethod
from typing import Any

import msgspec
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import TrainFrequencyUnit

from lrpilot.core.errors import InvalidInputError, LrpilotError
from lrpilot.core.signals import Learner
from lrpilot.integrations.driver import Driver, StartArguments
from lrpilot.integrations.saved import LiveState, parse
from lrpilot.integrations.sb3_gauges import KLGauge, QGauge, Returns, logged_kl, value_optimizer
from lrpilot.integrations.wiring import OVERWRITTEN
from lrpilot.run import Run

STATE_ATTRIBUTE = "lrpilot_state"  # On the model, so that `model.save` keeps it.
FORMAT_VERSION = 1
# An off-policy run takes a step for so many updates, or for fewer if it would have too few steps.
UPDATES_PER_STEP, FEWEST_STEPS = 50, 20


class _Saved(msgspec.Struct):
    format_version: int
    run: dict[str, Any]
    step: int
    rate: float
    rule: list[Any]  # The controller and its options.
    start_rate: float
    # Measured, and still to be reported.
    kl: float | None = None
    stopped_early: bool | None = None
    q_step: float | None = None
    # Off-policy only, in timesteps: the time between steps, and that of the next.
    interval: int = 0
    due: int = 0


class PilotCallback(BaseCallback):
    """Sets the rate of PPO, A2C, DQN, SAC, TD3 and their relatives.

    The keywords are those of `lrpilot.start`. The start rate is the model's, and the horizon
    is the length of `learn`. Like a schedule, the run goes on through
    `learn(reset_num_timesteps=False)`, also after save and load, and otherwise starts again.
    """

    def __init__(self, name: str | None = None, *, verbose: int = 0, **start_args: Any) -> None:
        super().__init__(verbose)
        self._arguments = StartArguments.checked(name=name, **start_args)
        self._learning: _Learning | None = None

    @property
    def run(self) -> Run:
        """The run of the current or latest `learn`."""
        return self._latest.run

    @property
    def _latest(self) -> "_Learning":
        if self._learning is None:
            raise LrpilotError("the callback's run starts when model.learn() does")
        return self._learning

    def _on_training_start(self) -> None:
        if self._learning:  # An exception may have ended the last `learn`.
            self._learning.driver.close()
        if isinstance(self.model, OnPolicyAlgorithm):
            self._learning = _OnPolicy(self.model, self._arguments)
        elif isinstance(self.model, OffPolicyAlgorithm):
            self._learning = _OffPolicy(self.model, self._arguments)
        else:
            raise InvalidInputError(
                f"{type(self.model).__name__} is neither on-policy nor off-policy,"
                " so PilotCallback has no signal to steer it by"
            )

    def _on_rollout_start(self) -> None:
        self._latest.read_gauge()  # Now, because an EvalCallback empties the logger in a rollout.

    def _on_step(self) -> bool:
        step = self.locals
        self._latest.returns.add(step["rewards"], step["dones"], step["infos"])
        return True

    def _on_rollout_end(self) -> None:
        self._latest.before_update()

    def _on_training_end(self) -> None:
        self._latest.read_gauge()
        self._latest.driver.close()


class _Learning(ABC):
    """One call of `learn`. A step reports the last measured update, and sets the coming rate."""

    def __init__(self, model: Any, arguments: StartArguments) -> None:
        self._model = model
        options = {key: str(value) for key, value in arguments.options.items()}
        self._rule: list[Any] = [arguments.controller, options]
        rate, saved, resumed = model.lr_schedule(1.0), _saved_state(model), None
        if saved and saved.rate == rate:  # Otherwise the user has set a rate since.
            rate = saved.start_rate
            resumed = saved if model.num_timesteps and saved.rule == self._rule else None
        self._start_rate = float(arguments.get("rate", rate))
        self._signals: dict[str, Any] = {}
        self._gauge: KLGauge | QGauge | None = None
        self._applied_rate: float | None = None
        self._interval = self._due = 0
        self.returns = Returns(model.n_envs, model.get_vec_normalize_env())
        self.driver = Driver(arguments)
        learner, steps = self._plan(resumed)
        horizon = steps + (resumed.step if resumed else 0)
        self.driver.start(
            rate=rate, horizon=horizon, learner=learner, resume=resumed and resumed.run
        )
        setattr(model, STATE_ATTRIBUTE, LiveState(self._save, dict))
        self._apply()

    @property
    def run(self) -> Run:
        assert self.driver.run
        return self.driver.run

    @abstractmethod
    def before_update(self) -> None:
        """Step the run if that is due, and make a gauge for the coming update."""

    def read_gauge(self) -> None:
        if self._gauge:
            self._signals |= self._gauge.read()
            self._gauge = None
            self._applied_rate = applied = value_optimizer(self._model).param_groups[0]["lr"]
            if applied != self.run.rate and not self.driver.arguments.advising:
                self.driver.warn("overwritten", OVERWRITTEN)

    @abstractmethod
    def _plan(self, resumed: _Saved | None) -> tuple[Learner | None, int]:
        """Take up what was saved, and return the learner and how far off the horizon is."""

    def _step(self) -> None:
        self.driver.advance(self._report)
        self._apply()

    def _report(self, run: Run) -> bool:
        run.step(
            params=self._model.policy.parameters(),
            episode_return=self.returns.take_mean(),
            applied_rate=self._applied_rate,
            **self._signals,
        )
        return True

    def _log(self) -> None:
        model = self._model
        rate = model.lr_schedule(model._current_progress_remaining)
        for name, value in self.driver.metrics(rate).items():
            model.logger.record(name, value)
        model.logger.record("lrpilot/reason", self.run.reason)

    def _apply(self) -> None:
        if not self.driver.arguments.advising:
            # `train` reads the schedule, and `load` rebuilds the schedule from `learning_rate`.
            self._model.learning_rate = self.run.rate
            self._model._setup_lr_schedule()

    def _save(self) -> _Saved:
        run = self.run
        rate = self._start_rate if self.driver.arguments.advising else run.rate
        state = run.state_dict(), run.decision.step, rate, self._rule, self._start_rate
        return _Saved(
            FORMAT_VERSION, *state, **self._signals, interval=self._interval, due=self._due
        )


class _OnPolicy(_Learning):
    """A step before each update."""

    def _plan(self, resumed: _Saved | None) -> tuple[Learner | None, int]:
        model = self._model
        self._logs_kl = False
        # TRPO's line search fixes its KL, and its rate moves only the value function.
        self._rate_moves_policy = not hasattr(model, "line_search_max_iter")
        self._signals = {"kl": 0.0}  # To a controller, 0 means no KL yet.
        if resumed:
            self._signals = {"kl": resumed.kl, "stopped_early": resumed.stopped_early}
        if not self._rate_moves_policy:
            self._signals = {}
        remaining = model._total_timesteps - model.num_timesteps
        rollouts = max(math.ceil(remaining / (model.n_steps * model.n_envs)), 1)
        return "on-policy" if self._rate_moves_policy else None, rollouts

    def before_update(self) -> None:
        self._step()
        self._log()
        if self._rate_moves_policy:
            self._gauge = KLGauge(self._model, logs_kl=self._logs_kl)

    def read_gauge(self) -> None:
        if self._gauge:
            self._logs_kl = logged_kl(self._model) is not None
        super().read_gauge()


class _OffPolicy(_Learning):
    """A step for each interval of timesteps, so that the horizon holds for any `train_freq`."""

    def _plan(self, resumed: _Saved | None) -> tuple[Learner | None, int]:
        model = self._model
        by_steps = model.train_freq.unit == TrainFrequencyUnit.STEP
        rollout = model.train_freq.frequency * model.n_envs if by_steps else 1
        updates = model.gradient_steps if by_steps and model.gradient_steps > 0 else rollout
        untrained = max(model.learning_starts - model.num_timesteps, 0)
        first = model.num_timesteps + (untrained // rollout + 1) * rollout
        last = first + math.ceil((model._total_timesteps - first) / rollout) * rollout
        most = max((last - first) // rollout // FEWEST_STEPS, 1)
        self._interval = rollout * min(math.ceil(UPDATES_PER_STEP / updates), most)
        self._due, self._last = first, last
        if resumed and resumed.interval:
            self._interval, self._due = resumed.interval, resumed.due
            if self._due + self._interval <= first:  # It has trained without the callback since.
                self._due = first
            self._signals = {"q_step": resumed.q_step}
        if self._rule[0] == "kl":
            self._signals["kl"] = 0.0
        # One more than there are, or the last interval would train at the horizon's rate.
        return "off-policy", max((last - self._due) // self._interval + 1, 0) + 1

    def before_update(self) -> None:
        model = self._model
        if model.num_timesteps <= model.learning_starts:
            return
        end = min(model.num_timesteps, self._last)  # The last episode may overshoot.
        if self._due <= end:
            # An episode can span several intervals. The first has no Q-step, so it takes one.
            count = (end - self._due) // self._interval + 1 if self.run.decision.step else 1
            for _ in range(count):
                self._step()
                self._signals.pop("q_step", None)
            self._due += count * self._interval
            if QGauge.can_measure(model):
                self._gauge = QGauge(model)
            if "kl" in self._signals:
                self.driver.warn("no kl", "the kl controller holds an off-policy rate; use auto")
        self._log()


def _saved_state(model: Any) -> _Saved | None:
    saved = getattr(model, STATE_ATTRIBUTE, None)
    state = saved.now() if isinstance(saved, LiveState) else saved
    return parse(state, _Saved, FORMAT_VERSION, "PilotCallback") if state else None
