"""What the Stable-Baselines3 callback measures. A gauge is made before `train`, and read after.

Each goes by what a model has and does, not by its class, so relatives and subclasses work too.
"""

import contextlib
import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor

from lrpilot.integrations.policy import evaluating, sampled_kl

KL_SAMPLES, Q_SAMPLES = 512, 128  # Transitions.
LOGGED_KL = "train/approx_kl"
POLICY_INPUTS = ("action_masks", "lstm_states", "episode_starts")  # Of sb3-contrib's batches.


class KLGauge:
    """How far an on-policy update moves the policy, and whether it is cut short."""

    def __init__(self, model: Any, *, logs_kl: bool) -> None:
        self._model = model
        self._steps_left = 0
        self._hook = None
        # PPO logs no early stop, and counts a short last epoch as whole. So count its steps.
        if getattr(model, "target_kl", None) is not None and hasattr(model, "n_epochs"):
            batches = math.ceil(model.n_steps * model.n_envs / model.batch_size)
            self._steps_left = model.n_epochs * batches
            self._hook = model.policy.optimizer.register_step_post_hook(self._count_step)
        self._batch = None if logs_kl else _rollout_sample(model)

    def read(self) -> dict[str, Any]:
        if self._hook:
            self._hook.remove()
        stopped_early = self._steps_left > 0 if self._hook else None
        kl = logged_kl(self._model)
        return {"kl": self._measure() if kl is None else kl, "stopped_early": stopped_early}

    def _count_step(self, *_: Any) -> None:
        self._steps_left -= 1

    def _measure(self) -> float | None:
        model, batch = self._model, self._batch
        if batch is None:
            return None
        actions = batch.actions if model.action_space.shape else batch.actions.long().flatten()
        inputs = {name: getattr(batch, name) for name in POLICY_INPUTS if hasattr(batch, name)}
        with evaluating(model.policy):
            after = model.policy.evaluate_actions(batch.observations, actions, **inputs)[1]
        unpadded = batch.mask > 0 if hasattr(batch, "mask") else None
        return float(sampled_kl(batch.old_log_prob, after, unpadded))


def logged_kl(model: Any) -> float | None:
    """PPO measures before each minibatch, so with one epoch it can log a false zero."""
    logged = model.logger.name_to_value.get(LOGGED_KL)
    return None if logged is None or getattr(model, "n_epochs", 1) == 1 else float(logged)


def _rollout_sample(model: Any) -> Any:
    buffer = copy.copy(model.rollout_buffer)  # `get` reshapes it, which other callbacks would see.
    buffer.observations = copy.copy(buffer.observations)
    with _own_randomness(model):
        return next(buffer.get(KL_SAMPLES))


class QGauge:
    """How far the first gradient step of an off-policy `train` moves Q, beside the TD error."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._q_step: Tensor | None = None
        with _own_randomness(model), evaluating(model.policy):
            self._batch = model.replay_buffer.sample(Q_SAMPLES, env=model.get_vec_normalize_env())
            self._before = self._values()
            self._error = (self._targets() - self._before).norm()
        self._hook = value_optimizer(model).register_step_post_hook(self._measure)

    @staticmethod
    def can_measure(model: Any) -> bool:
        return any(hasattr(model.policy, name) for name in ("critic", "q_net", "quantile_net"))

    def read(self) -> dict[str, Any]:
        self._hook.remove()
        return {"q_step": None if self._q_step is None else float(self._q_step)}

    def _measure(self, *_: Any) -> None:
        if self._q_step is None:
            with evaluating(self._model.policy):
                self._q_step = (self._values() - self._before).norm() / self._error

    def _values(self) -> Tensor:
        policy, batch = self._model.policy, self._batch
        if hasattr(policy, "critic"):
            return _of_each_critic(policy.critic(batch.observations, batch.actions))
        return _of_each_action(policy, batch.observations).gather(1, batch.actions.long())

    def _targets(self) -> Tensor:
        model, batch = self._model, self._batch
        discounts = getattr(batch, "discounts", None)  # Set for n-step returns.
        discounts = model.gamma if discounts is None else discounts
        later = _state_values(model, batch.next_observations)
        targets: Tensor = batch.rewards + discounts * (1 - batch.dones) * later
        return targets


def value_optimizer(model: Any) -> torch.optim.Optimizer:
    critic = getattr(model.policy, "critic", None)
    optimizer: torch.optim.Optimizer = getattr(critic, "optimizer", None) or model.policy.optimizer
    return optimizer


def _state_values(model: Any, observations: Any) -> Tensor:
    policy = model.policy
    if not hasattr(policy, "critic"):
        return _of_each_action(policy, observations, "_target").amax(1, keepdim=True)
    if hasattr(policy, "actor_target"):
        actions, entropy_bonus = policy.actor_target(observations), 0.0
    else:
        actions, log_probs = policy.actor.action_log_prob(observations)
        learned = model.log_ent_coef
        weight = model.ent_coef_tensor if learned is None else learned.exp()
        entropy_bonus = -weight * log_probs.reshape(-1, 1)
    critic = getattr(policy, "critic_target", policy.critic)  # CrossQ has no target.
    return _of_each_critic(critic(observations, actions)).amin(1, keepdim=True) + entropy_bonus


def _of_each_critic(output: Any) -> Tensor:
    """TQC gives one tensor of quantiles, and the others a value from each critic."""
    return output.mean(2) if isinstance(output, Tensor) else torch.cat(output, 1)


def _of_each_action(policy: Any, observations: Any, suffix: str = "") -> Tensor:
    if hasattr(policy, "q_net"):
        values: Tensor = getattr(policy, f"q_net{suffix}")(observations)
    else:
        values = getattr(policy, f"quantile_net{suffix}")(observations).mean(1)
    return values


@contextlib.contextmanager
def _own_randomness(model: Any) -> Iterator[None]:
    """Training draws the numbers that it would have drawn, and a gauge's batch is not its own."""
    state, device = np.random.get_state(), model.device
    np.random.seed(model.num_timesteps % 2**32)
    devices = [] if device.type == "cpu" else [device]
    try:
        with torch.random.fork_rng(devices, device_type=device.type):
            yield
    finally:
        np.random.set_state(state)


class Returns:
    """The returns of finished episodes: a Monitor's if there is one, or else summed here."""

    def __init__(self, envs: int, normalizer: VecNormalize | None) -> None:
        self._normalizer = normalizer
        self._totals = np.zeros(envs)
        self._finished: list[float] = []
        self._monitored = False

    def add(self, rewards: Any, dones: Any, infos: Any) -> None:
        for info in infos:  # This runs at every timestep, where a call to NumPy would show.
            if episode := info.get("episode"):
                if not self._monitored:  # Any so far were parts of episodes, such as Atari's lives.
                    self._monitored, self._finished = True, []
                self._finished.append(float(episode["r"]))
        if not self._monitored:
            self._totals += self._normalizer.get_original_reward() if self._normalizer else rewards
            ended = np.flatnonzero(dones)
            self._finished += self._totals[ended].tolist()
            self._totals[ended] = 0

    def take_mean(self) -> float:
        finished, self._finished = self._finished, []
        return sum(finished) / len(finished) if finished else math.nan
