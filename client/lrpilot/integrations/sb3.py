"""A Stable-Baselines3 callback: `model.learn(steps, callback=PilotCallback())`."""

import inspect
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecNormalize

from lrpilot.core.errors import CheckpointError, InvalidInputError, LrpilotError
from lrpilot.integrations.owned import start_for
from lrpilot.run import Run, start

STATE_ATTRIBUTE = "lrpilot_state"  # On the model, so that `model.save` keeps it.
FORMAT_VERSION = 1
KL_SAMPLES = 512  # The most transitions that a KL is measured on.


class PilotCallback(BaseCallback):
    """Sets the rate of each update of PPO, A2C or another on-policy algorithm.

    The keywords are those of `lrpilot.start`. The start rate is the model's, and the horizon
    is the number of rollouts in `learn`. Like a schedule, the run goes on through
    `learn(reset_num_timesteps=False)`, also after save and load, and otherwise starts again.
    """

    model: OnPolicyAlgorithm

    def __init__(self, name: str | None = None, *, verbose: int = 0, **start_args: Any) -> None:
        super().__init__(verbose)
        inspect.signature(start).bind_partial(**start_args)  # A misspelt keyword fails here.
        self._start_args = {"name": name, **start_args}
        self._progress: _Progress | None = None

    @property
    def run(self) -> Run:
        """The run of the current or latest `learn`."""
        if self._progress is None:
            raise LrpilotError("the callback's run starts when model.learn() does")
        return self._progress.run

    def _init_callback(self) -> None:
        if not isinstance(self.model, OnPolicyAlgorithm):
            raise InvalidInputError(
                "PilotCallback supports on-policy algorithms such as PPO and A2C;"
                f" {type(self.model).__name__} is off-policy, and has no KL to steer by"
            )

    def _on_training_start(self) -> None:
        model, arguments = self.model, dict(self._start_args)
        if self._progress:  # An exception may have ended the last `learn`.
            self._progress.run.close()
        options = {key: str(value) for key, value in (arguments.get("options") or {}).items()}
        rule = [arguments.get("controller", "auto"), options]
        rate, done, kl = model.lr_schedule(1.0), 0, 0.0  # To a controller, 0 means no KL yet.
        stopped_early = None
        saved = _saved_state(model)
        if saved and saved["rate"] == rate:  # Otherwise the user has set a rate since.
            rate = saved["start_rate"]
            if model.num_timesteps and saved["rule"] == rule:
                arguments["resume"], done, kl = saved["run"], saved["step"], saved["kl"]
                stopped_early = saved.get("stopped_early")
        remaining = model._total_timesteps - model.num_timesteps
        rollouts = max(math.ceil(remaining / (model.n_steps * model.n_envs)), 1)
        arguments = {"rate": rate, "horizon": done + rollouts, **arguments}
        run = start_for(self, arguments)
        if "horizon" not in self._start_args:  # A resumed run would keep the one that it had.
            run.horizon = run.decision.step + rollouts
        self._progress = _Progress(run, rule, float(arguments["rate"]), kl, stopped_early)
        setattr(model, STATE_ATTRIBUTE, self._progress)
        self._returns = _Returns(model.n_envs, model.get_vec_normalize_env())
        self._gauge: _KLGauge | None = None
        self._apply()

    def _on_rollout_start(self) -> None:
        self._read_kl()  # Now, because an EvalCallback empties the logger during the rollout.

    def _on_step(self) -> bool:
        self._returns.add(self.locals["rewards"], self.locals["dones"], self.locals["infos"])
        return True

    def _on_rollout_end(self) -> None:
        assert self._progress
        self.run.step(
            params=self.model.policy.parameters(),
            episode_return=self._returns.take_mean(),
            kl=self._progress.kl,
            stopped_early=self._progress.stopped_early,
        )
        self._apply()
        self.logger.record("lrpilot/rate", self.run.rate)
        self.logger.record("lrpilot/reason", self.run.reason)
        self._gauge = _KLGauge(self.model)

    def _on_training_end(self) -> None:
        self._read_kl()
        self.run.close()

    def _read_kl(self) -> None:
        if self._gauge and self._progress:
            self._progress.stopped_early = self._gauge.stopped_early()
            self._progress.kl, self._gauge = self._gauge.read(), None

    def _apply(self) -> None:
        # `train` reads the schedule, and `load` rebuilds the schedule from `learning_rate`.
        self.model.learning_rate = self.run.rate
        self.model._setup_lr_schedule()


@dataclass(slots=True)
class _Progress:
    """Pickles as a plain dict, so a saved model also loads where lrpilot is not installed."""

    run: Run
    rule: list[Any]  # The controller and its options.
    start_rate: float
    kl: float | None  # Of the latest update.
    stopped_early: bool | None  # None if the algorithm never stops one for its KL.

    def state(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "run": self.run.state_dict(),
            "step": self.run.decision.step,
            "rate": self.run.rate,
            "rule": self.rule,
            "start_rate": self.start_rate,
            "kl": self.kl,
            "stopped_early": self.stopped_early,
        }

    def __reduce__(self) -> Any:
        return dict, (self.state(),)


def _saved_state(model: OnPolicyAlgorithm) -> dict[str, Any] | None:
    saved = getattr(model, STATE_ATTRIBUTE, None)
    if isinstance(saved, _Progress):
        return saved.state()
    if saved and saved["format_version"] > FORMAT_VERSION:
        raise CheckpointError("the model was saved with a newer lrpilot; upgrade this one")
    return saved


class _KLGauge:
    """Made before an update, it reads afterwards how far the update moved the policy."""

    def __init__(self, model: OnPolicyAlgorithm) -> None:
        self._model = model
        self._sample = None
        self._steps_left = 0
        self._hook = None
        # PPO logs no early stop, and counts a short last epoch as whole. So count its steps.
        if getattr(model, "target_kl", None) is not None and hasattr(model, "n_epochs"):
            self._steps_left = _planned_steps(model)
            self._hook = model.policy.optimizer.register_step_post_hook(self._count_step)
        # A2C logs no KL. PPO measures before each minibatch, so one epoch can log a false zero.
        if isinstance(model, A2C) or (isinstance(model, PPO) and model.n_epochs == 1):
            buffer = model.rollout_buffer
            stride = math.ceil(model.n_steps * model.n_envs / KL_SAMPLES)

            def rows(values: Any) -> Any:
                if isinstance(values, dict):
                    return {key: rows(inner) for key, inner in values.items()}
                return values[::stride].reshape(-1, *values.shape[2:]).copy()

            self._sample = rows(buffer.observations), rows(buffer.actions), rows(buffer.log_probs)

    def _count_step(self, *_: Any) -> None:
        self._steps_left -= 1

    def stopped_early(self) -> bool | None:
        if self._hook is None:
            return None
        self._hook.remove()
        return self._steps_left > 0

    def read(self) -> float | None:
        model = self._model
        if self._sample is None:
            logged = model.logger.name_to_value.get("train/approx_kl")
            return None if logged is None else float(logged)
        observations = obs_as_tensor(self._sample[0], model.device)
        actions, before = (torch.as_tensor(part).to(model.device) for part in self._sample[1:])
        actions = actions.float() if model.action_space.shape else actions.long().flatten()
        model.policy.set_training_mode(False)  # As in the rollout.
        with torch.no_grad():
            after = model.policy.evaluate_actions(observations, actions)[1]
            change = (after - before).double()
            return float((change.expm1() - change).mean())  # The estimator that PPO logs.


def _planned_steps(ppo: Any) -> int:
    return int(ppo.n_epochs * math.ceil(ppo.n_steps * ppo.n_envs / ppo.batch_size))


class _Returns:
    """The returns of finished episodes: a Monitor's if there is one, or else summed here."""

    def __init__(self, envs: int, normalizer: VecNormalize | None) -> None:
        self._normalizer = normalizer
        self._totals = np.zeros(envs)
        self._finished: list[float] = []
        self._monitored = False

    def add(self, rewards: Any, dones: Any, infos: Any) -> None:
        self._totals += self._normalizer.get_original_reward() if self._normalizer else rewards
        for env in np.flatnonzero(dones):
            if episode := infos[env].get("episode"):
                if not self._monitored:  # Any so far were parts of episodes, such as Atari's lives.
                    self._monitored, self._finished = True, []
                self._finished.append(float(episode["r"]))
            elif not self._monitored:
                self._finished.append(self._totals[env])
            self._totals[env] = 0

    def take_mean(self) -> float:
        finished, self._finished = self._finished, []
        return sum(finished) / len(finished) if finished else math.nan
