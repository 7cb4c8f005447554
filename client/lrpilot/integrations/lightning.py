"""A Lightning callback: `Trainer(callbacks=[PilotCallback(learner="supervised")])`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import GradientAccumulationScheduler
from torch.optim.swa_utils import SWALR

from lrpilot.arguments import UNDECLARED
from lrpilot.core.errors import LrpilotError
from lrpilot.core.signals import REPORTED
from lrpilot.integrations.driver import StartArguments
from lrpilot.integrations.torch import PilotLR
from lrpilot.run import Run
from lrpilot.values import NUMBER, is_number_tensor

VALIDATION_LOSSES = ("val_loss", "val/loss", "valid_loss", "validation_loss", "eval_loss")
PACE_STEPS = 5  # After so many, an optimizer's pace is taken to be known.


@dataclass
class _Steered:
    """One optimizer."""

    scheduler: PilotLR
    first_update: float | None = None  # How far training had come by then, from 0 to 1.
    handed_over: bool = False  # To weight averaging.


class PilotCallback(Callback):
    """Steers each of the module's optimizers, with a run for each.

    The keywords are those of `lrpilot.start`. The start rate is the optimizer's, and the horizon
    is the number of its updates. If `training_step` returns a dict, a declared run also gets its
    `kl` and other signals.

    Args:
        monitor: The logged metric to report as `eval_loss`. By default, "val_loss" or a like name.
    """

    def __init__(
        self, name: str | None = None, *, monitor: str | None = None, **start_args: Any
    ) -> None:
        self._arguments = StartArguments.checked(name=name, **start_args)
        self._monitor = monitor
        # An undeclared run would be steered by any `kl`, such as a VAE's.
        guesses = self._arguments.controller == "auto" and self._arguments.learner in (
            None,
            *UNDECLARED,
        )
        self._reported = ("loss",) if guesses else tuple(REPORTED)
        self._steered: list[_Steered] = []
        self._trainer: Trainer | None = None  # While it trains.
        self._loaded: dict[str, Any] = {}
        self._began_at = self._global_step = 0  # Both are global steps.

    @property
    def runs(self) -> list[Run]:
        """One for each optimizer of the current or latest `fit`. Only rank 0 has them."""
        return [each.scheduler.run for each in self._steered if each.scheduler.run]

    @property
    def run(self) -> Run | None:
        """The first optimizer's run, or None on all ranks but the first."""
        if not self._steered:
            raise LrpilotError("the callback's run starts when training does")
        return self._steered[0].scheduler.run

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loaded, self._loaded = self._loaded, {}
        self._trainer, self._global_step = trainer, trainer.global_step
        resuming = trainer.global_step and loaded.get("global_step") == trainer.global_step
        self._began_at = loaded["began_at"] if resuming else trainer.global_step
        self._steered = [self._steer(trainer, index) for index in range(len(trainer.optimizers))]
        if resuming:
            self.load_state_dict(loaded)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._step_all(trainer)  # The update that was held as the last, if it was not.

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        signals = _signals(outputs, trainer, self._reported)
        updated, self._global_step = trainer.global_step != self._global_step, trainer.global_step
        for each in self._active(trainer):
            each.scheduler.report(**signals)
        if not updated:
            return
        if trainer.loggers and trainer._logger_connector.should_update_logs:
            self._log(trainer)
        # The last update waits for the validation that follows it.
        if not (trainer.is_last_batch and trainer.current_epoch + 1 == trainer.max_epochs):
            self._step_all(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._trainer is None or trainer.sanity_checking:
            return
        logged = trainer.callback_metrics
        names = (self._monitor,) if self._monitor else VALIDATION_LOSSES
        loss = next((logged[name] for name in names if name in logged), None)
        for each in self._active(trainer):
            each.scheduler.report(eval_loss=loss)
        if loss is None and self._monitor:
            self._steered[0].scheduler.driver.warn(
                "monitor", f"no {self._monitor!r} is logged; set monitor to one of {[*logged]}"
            )

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._step_all(trainer)
        self._close()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self._close()

    def state_dict(self) -> dict[str, Any]:
        if not self._steered:
            return self._loaded
        return {
            "global_step": self._global_step,
            "began_at": self._began_at,
            "schedulers": [each.scheduler.state_dict() for each in self._steered],
            "first_updates": [each.first_update for each in self._steered],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Lightning loads it before the optimizers exist, and again after a tuner's trial."""
        if self._trainer is None:
            self._steered, self._loaded = [], state_dict
            return
        self._global_step = state_dict["global_step"]
        saved = zip(state_dict["schedulers"], state_dict["first_updates"], strict=True)
        for each, (state, first_update) in zip(self._steered, saved, strict=False):
            each.scheduler.load_state_dict(state)
            each.first_update = first_update

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_steered": [], "_trainer": None}

    def _steer(self, trainer: Trainer, index: int) -> _Steered:
        optimizer, keywords = trainer.optimizers[index], dict(self._arguments)
        if keywords["name"] and index:
            keywords["name"] += f"/{index}"
        if (planned := _planned_updates(trainer)) is not None:
            keywords.setdefault("horizon", max(planned - self._began_at, 1))
        scheduler = PilotLR(optimizer, **keywords)
        theirs = [c.scheduler for c in trainer.lr_scheduler_configs]
        rival = next((s for s in theirs if s.optimizer is optimizer), None)
        if rival and not (isinstance(rival, SWALR) or self._arguments.advising):
            scheduler.driver.warn(
                "overwritten",
                f"the module's {type(rival).__name__} also sets the rate, so training does not"
                " follow this run. Return no scheduler from configure_optimizers",
            )
        return _Steered(scheduler)

    def _active(self, trainer: Trainer) -> list[_Steered]:
        """Weight averaging anneals to a rate of its own, so the run ends where that begins."""
        for config in () if self._arguments.advising else trainer.lr_scheduler_configs:
            for each in self._steered if isinstance(config.scheduler, SWALR) else ():
                if each.scheduler.optimizer is config.scheduler.optimizer and not each.handed_over:
                    each.handed_over = True
                    each.scheduler.close()
        return [each for each in self._steered if not each.handed_over]

    def _step_all(self, trainer: Trainer) -> None:
        for each in self._active(trainer):
            if each.scheduler.update_pending:
                each.scheduler.step()
                if not trainer.lightning_module.automatic_optimization:
                    self._fit_horizon(each, _progress(trainer))

    def _fit_horizon(self, each: _Steered, progress: float) -> None:
        """A module that steps its optimizers itself may step some only now and then, as GANs do."""
        run = each.scheduler.run
        if run is None or not run.horizon or "horizon" in self._arguments:
            return
        if each.first_update is None:
            each.first_update = progress
        steps, covered = each.scheduler.last_epoch, progress - each.first_update
        if steps >= PACE_STEPS and covered > 0:
            expected = steps + math.ceil((1 - progress) * (steps - 1) / covered)
            if expected < 0.95 * run.horizon:  # Never longer, which would start a new leg.
                run.horizon = expected

    def _log(self, trainer: Trainer) -> None:
        metrics = {
            f"{name}_{index}" if index else name: value
            for index, each in enumerate(self._steered)
            for name, value in each.scheduler.metrics().items()
        }
        for logger in trainer.loggers:
            logger.log_metrics(metrics, trainer.fit_loop.epoch_loop._batches_that_stepped)

    def _close(self) -> None:
        self._trainer = None
        for each in self._steered:
            each.scheduler.close()


def _signals(outputs: Any, trainer: Trainer, names: tuple[str, ...]) -> dict[str, Any]:
    returned = outputs if isinstance(outputs, Mapping) else {"loss": outputs}
    signals: dict[str, Any] = {
        name: value
        for name in names
        if isinstance(value := returned.get(name), NUMBER) or is_number_tensor(value)
    }
    if "loss" in signals and trainer.accumulate_grad_batches > 1:  # Lightning has divided it.
        signals["loss"] = signals["loss"] * trainer.accumulate_grad_batches
    return signals


def _planned_updates(trainer: Trainer) -> int | None:
    """None for endless training, or for data with no length and no `max_steps`."""
    planned, batches = trainer.estimated_stepping_batches, trainer.num_training_batches
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, GradientAccumulationScheduler) and batches < math.inf:
            sizes = map(callback.get_accumulate_grad_batches, range(trainer.max_epochs or 1))
            planned = min(sum(math.ceil(batches / size) for size in sizes) or planned, planned)
    return int(planned) if 0 < planned < math.inf else None


def _progress(trainer: Trainer) -> float:
    """From 0 to 1, by the nearer of the trainer's limits. One that is not set is -1."""
    epochs = (trainer.fit_loop.total_batch_idx + 1) / trainer.num_training_batches
    return max(epochs / (trainer.max_epochs or -1), trainer.global_step / trainer.max_steps, 0.0)
