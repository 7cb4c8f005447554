"""One PPO run, cached on disk so that a study can be stopped and taken up again."""

import hashlib
import inspect
import json
import math
import time
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from lrpilot.core.controllers.auto import on_policy
from lrpilot.integrations.sb3 import PilotCallback

ROLLOUT = 2048
FINAL_SHARE = 0.1  # A run's score is the mean return of the episodes that end in this last part.
SHAPES = {
    "wide": {"envs": 8, "batch_size": 256},  # About four times as fast as the default.
    "default": {"envs": 1, "batch_size": 64},
}


@dataclass(frozen=True)
class Trial:
    task: str
    rollouts: int
    controller: str
    rate: float
    seed: int
    shape: str = "wide"

    def path(self, cache: Path) -> Path:
        """Results of `auto` go stale when its rule for KL changes."""
        version = ""
        if self.controller == "auto":
            version = "_" + hashlib.sha256(inspect.getsource(on_policy).encode()).hexdigest()[:8]
        return cache / f"{'_'.join(map(str, astuple(self)))}{version}.json"


class Recorder(BaseCallback):
    """For each rollout: the returns of its episodes, the KL before it, and the rate after it."""

    def __init__(self) -> None:
        super().__init__()
        self.curves: dict[str, list[Any]] = {"returns": [], "kl": [], "rate": []}

    def _on_rollout_start(self) -> None:
        self.curves["returns"].append([])
        self.curves["kl"].append(float(self.logger.name_to_value.get("train/approx_kl", 0)))

    def _on_step(self) -> bool:
        ended = (info["episode"]["r"] for info in self.locals["infos"] if "episode" in info)
        self.curves["returns"][-1].extend(map(float, ended))
        return True

    def _on_rollout_end(self) -> None:
        self.curves["rate"].append(self.model.lr_schedule(1.0))


def train(trial: Trial, address: str | None = None, pilot: Any = None) -> dict[str, Any]:
    """Constant rates use no lrpilot at all. `pilot` replaces the trial's `PilotCallback`."""
    started = time.process_time()
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    shape = SHAPES[trial.shape]
    env = make_vec_env(trial.task, shape["envs"], seed=1000 * trial.seed)
    if "mujoco" in type(env.envs[0].unwrapped).__module__:  # As is usual on these tasks.
        env = VecNormalize(env)
    model = PPO(
        "MlpPolicy",
        env,
        learning_rate=trial.rate,
        n_steps=ROLLOUT // shape["envs"],
        batch_size=shape["batch_size"],
        policy_kwargs={"optimizer_kwargs": {"eps": 1e-5, "fused": True}},
        seed=1000 * trial.seed,
        device="cpu",
    )
    if pilot is None and trial.controller != "constant":
        pilot = PilotCallback(
            trial.task, controller=trial.controller, address=address, on_outage="raise", timeout=60
        )
    recorder = Recorder()
    model.learn(trial.rollouts * ROLLOUT, [pilot, recorder] if pilot else recorder)
    last = recorder.curves["returns"][-math.ceil(trial.rollouts * FINAL_SHARE) :]
    score = float(np.concatenate(last).mean())
    return {"score": score, "seconds": time.process_time() - started, **recorder.curves}


def cached(trial: Trial, cache: Path, address: str | None = None) -> dict[str, Any]:
    path = trial.path(cache)
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps(train(trial, address)))
        partial.replace(path)
    result: dict[str, Any] = json.loads(path.read_text())
    return result
