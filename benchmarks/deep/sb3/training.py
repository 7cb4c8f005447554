"""One run of Stable-Baselines3. Constant and annealed rates use no lrpilot at all."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import stable_baselines3
import torch
from gymnasium.wrappers import TransformReward
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from lrpilot.integrations.sb3 import PilotCallback
from lrpilot.sim.deep.trials import Rule

FIFTHS = 5


@dataclass(frozen=True)
class Setup:
    algorithm: str
    env_id: str
    timesteps: int
    copies: int = 1
    normalise: bool = False
    reward_scale: float = 1.0
    settings: dict[str, Any] = field(default_factory=dict)  # Where they are not the defaults.


class Recorder(BaseCallback):
    def __init__(self) -> None:
        super().__init__()
        self.returns: list[list[float]] = [[] for _ in range(FIFTHS)]

    def _on_step(self) -> bool:
        fifth = min(FIFTHS * (self.num_timesteps - 1) // self.model._total_timesteps, FIFTHS - 1)
        infos = self.locals["infos"]
        self.returns[fifth] += [info["episode"]["r"] for info in infos if "episode" in info]
        return True


def stable_baselines(setup: Setup, rule: Rule, seed: int, version: str) -> list[float]:
    """The mean return of the training episodes in each fifth of the run."""
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    env = make_vec_env(
        setup.env_id,
        setup.copies,
        seed=seed * setup.copies,
        wrapper_class=lambda env: TransformReward(env, lambda r: r * setup.reward_scale),
    )
    annealed = rule.controller == "linear"
    model = getattr(stable_baselines3, setup.algorithm)(
        "MlpPolicy",
        VecNormalize(env) if setup.normalise else env,
        learning_rate=(lambda left: rule.rate * max(left, 0)) if annealed else rule.rate,
        seed=seed * setup.copies,
        device="cpu",
        **setup.settings,
    )
    recorder = Recorder()
    pilots = [PilotCallback()] if rule.controller == "auto" else []
    model.learn(setup.timesteps, [recorder, *pilots])
    return [float(np.mean(returns)) for returns in recorder.returns]
