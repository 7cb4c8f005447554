"""What each integration adds to an update, on a small and a large model, and what it does to GRPO.

A cost is the CPU time inside lrpilot's hooks over that of the rest of the same training. The two
alternate at every update, so a slow spell of the machine hits both.
"""

import contextlib
import functools
import io
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from unittest import mock

import lightning
import stable_baselines3
import torch

from benchmarks.row import Row
from lrpilot.integrations import lightning as for_lightning
from lrpilot.integrations import sb3 as for_sb3
from lrpilot.integrations import transformers as for_transformers
from lrpilot.integrations.optimizer import Updates
from lrpilot.integrations.sb3_gauges import QGauge
from lrpilot.integrations.token_kl import TokenKL
from lrpilot.integrations.torch import PilotLR
from tests.client.integrations import language

# Of a transformer: its width, layers, and the updates that are timed.
SIZES = {"small": (96, 2, 100), "large": (256, 12, 12)}
SEEDS, GRPO_STEPS = range(3), 70
HOOKS = {
    Updates: ["_note"],
    QGauge: ["_measure"],
    TokenKL: ["_note_inputs"],
    PilotLR: ["step"],
    for_lightning.PilotCallback: ["on_train_batch_end"],
    for_sb3.PilotCallback: ["on_step", "on_rollout_start", "on_rollout_end"],
    for_transformers.PilotCallback: [
        "on_pre_optimizer_step",
        "on_optimizer_step",
        "on_step_end",
        "on_log",
    ],
}


def rows() -> Iterator[Row]:
    for trainer in (_scheduler, _lightning, _trainer, _grpo, _ppo, _sac):
        for size in SIZES:
            yield cost(trainer, size)


def cost(trainer: Callable, size: str) -> Row:
    """`trainer` gives a name, a model, its number of updates, and the call that trains it."""
    torch.set_num_threads(1)
    watch = _Stopwatch()
    with tempfile.TemporaryDirectory() as folder, watch.on(HOOKS), _quiet():
        name, model, updates, train = trainer(size, folder)
        watch.inside, watch.first = 0.0, None
        train()
    ours, theirs = watch.inside / updates, (watch.last - watch.first - watch.inside) / updates
    count = sum(parameter.numel() for parameter in model.parameters())
    detail = f"{1e3 * ours:.2f} ms on {1e3 * theirs:.0f} ms; {count:,} parameters"
    return Row(f"{name} adds, {size}", 100 * ours / theirs, "%", detail, at_most=1)


class _Stopwatch:
    def __init__(self) -> None:
        self.inside = self.last = 0.0
        self.first: float | None = None
        self._running = False

    @contextlib.contextmanager
    def on(self, hooks: dict[type, list[str]]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for kind, names in hooks.items():
                for name in names:
                    stack.enter_context(mock.patch.object(kind, name, self._timed(kind, name)))
            yield

    def _timed(self, kind: type, name: str) -> Callable:
        hook = getattr(kind, name)

        @functools.wraps(hook)
        def timed(*arguments, **keywords):
            if self._running:
                return hook(*arguments, **keywords)
            self._running, began = True, time.thread_time()
            try:
                return hook(*arguments, **keywords)
            finally:
                self._running, self.last = False, time.thread_time()
                self.inside += self.last - began
                self.first = self.first or began

        return timed


def _quiet() -> contextlib.AbstractContextManager:
    return contextlib.redirect_stdout(io.StringIO())


def _transformer(size: str):
    width, layers, updates = SIZES[size]
    return language.model(width, layers), updates, torch.randint(2, 8, (16, 64))


def _scheduler(size: str, _: str):
    model, updates, tokens = _transformer(size)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    scheduler = PilotLR(optimizer, learner="supervised", horizon=updates)

    def train():
        for _ in range(updates):
            (loss := model(tokens, labels=tokens).loss).backward()
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step(loss=loss)

    return "PilotLR", model, updates, train


def _lightning(size: str, _: str):
    model, updates, tokens = _transformer(size)

    class Module(lightning.LightningModule):
        def training_step(self, batch):
            return model(batch, labels=batch).loss

        def configure_optimizers(self):
            return torch.optim.AdamW(model.parameters(), 1e-4)

    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=1,
        callbacks=[for_lightning.PilotCallback(learner="supervised")],
        barebones=True,
    )
    batches = torch.utils.data.DataLoader([tokens] * updates, batch_size=None)
    return "Lightning", model, updates, lambda: trainer.fit(Module(), batches)


def _trainer(size: str, folder: str):
    model, updates, tokens = _transformer(size)
    kind, (batch, length) = language.transformers.TrainingArguments, tokens.shape
    options = {"max_steps": updates, "per_device_train_batch_size": batch, "logging_steps": 10}
    trainer = language.transformers.Trainer(
        model,
        language.arguments(kind, folder, **options),
        train_dataset=language.counting(length=length),
        callbacks=[for_transformers.PilotCallback()],
    )
    return "Trainer", model, updates, trainer.train


def _grpo(size: str, folder: str):
    model, updates, _ = _transformer(size)
    options = {"per_device_train_batch_size": 64, "max_completion_length": 16}
    callbacks, updates = [for_transformers.PilotCallback()], updates // 2
    trainer = language.grpo(folder, callbacks, model, max_steps=updates, **options)
    return "GRPOTrainer, 64 completions", model, updates, trainer.train


def _ppo(size: str, _: str):
    widths = {"net_arch": [64 if size == "small" else 512] * 2}
    model = stable_baselines3.PPO("MlpPolicy", "CartPole-v1", policy_kwargs=widths, seed=0)
    return "SB3's PPO", model.policy, 2, lambda: model.learn(4096, for_sb3.PilotCallback())


def _sac(size: str, _: str):
    """With the 50 updates to a step that a run of over 1,000 has."""
    widths = {"net_arch": [256 if size == "small" else 512] * 2}
    model = stable_baselines3.SAC("MlpPolicy", "Pendulum-v1", policy_kwargs=widths, seed=0)
    stop = stable_baselines3.common.callbacks.StopTrainingOnMaxEpisodes(2)
    updates = 400 - model.learning_starts
    return (
        "SB3's SAC",
        model.policy,
        updates,
        lambda: model.learn(10**5, [for_sb3.PilotCallback(), stop]),
    )


def grpo_rows() -> Iterator[Row]:
    """The reward, from 0 to 1, over the last tenth of training."""
    torch.set_num_threads(1)
    pilot = for_transformers.PilotCallback
    rules = {
        "alone": list,
        "PilotCallback()": lambda: [pilot()],
        "kl_target=0.01": lambda: [pilot(options={"kl_target": 0.01})],
    }
    for rate in (1e-6, 3e-3, 3e-2):
        for rule, callbacks in rules.items():
            rewards = [_grpo_reward(rate, callbacks(), seed) for seed in SEEDS]
            detail = f"{min(rewards):.2f} to {max(rewards):.2f} over {len(SEEDS)} seeds"
            yield Row(f"GRPO from {rate:g}, {rule}", statistics.mean(rewards), "reward", detail)


def _grpo_reward(rate: float, callbacks: list, seed: int) -> float:
    options = {"max_steps": GRPO_STEPS, "logging_steps": GRPO_STEPS // 10, "seed": seed}
    with tempfile.TemporaryDirectory() as folder, _quiet():
        trainer = language.grpo(folder, callbacks, learning_rate=rate, **options)
        trainer.train()
    return [entry["reward"] for entry in trainer.state.log_history if "reward" in entry][-1]
