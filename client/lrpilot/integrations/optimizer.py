"""What the integrations read from a PyTorch optimizer: its rates, parameters and updates."""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary

from lrpilot.core.errors import InvalidInputError, ShapeChangeError
from lrpilot.gradients import Sample
from lrpilot.integrations.driver import Driver
from lrpilot.run import Run
from lrpilot.values import scalar

OPENING = "_lrpilot_opening"  # On the optimizer, and not in its saved state.
_ROUNDINGS: dict[Any, Any] = {torch.float32: np.float32, torch.float64: np.float64}
# For a tensor that holds a rate: its count of changes, and its value then. It spares device reads.
_known_rates = WeakIdKeyDictionary()


def group_rates(optimizer: Optimizer, key: str = "lr") -> list[float]:
    return [_rate(group.get(key, group["lr"])) for group in optimizer.param_groups]


def leading_group(rates: list[float]) -> int:
    """The parameter group whose rate is the run's: the first that has one."""
    return next((index for index, rate in enumerate(rates) if rate), 0)


def _rate(lr: Any) -> float:
    if not isinstance(lr, torch.Tensor):
        return scalar(lr, "the optimizer's lr")
    version, rate = _known_rates.get(lr, (None, 0.0))
    if version != lr._version:
        _known_rates[lr] = lr._version, (rate := scalar(lr, "the optimizer's lr"))
    return float(rate)


def set_group_rates(optimizer: Optimizer, rates: list[float]) -> None:
    for group, rate in zip(optimizer.param_groups, rates, strict=False):
        if isinstance(lr := group["lr"], torch.Tensor):  # A compiled step holds on to it.
            lr.fill_(rate)
            if rounding := _ROUNDINGS.get(lr.dtype):
                _known_rates[lr] = lr._version, float(rounding(rate))
        else:
            group["lr"] = rate


def start_rates(optimizer: Optimizer, *, resumed: bool) -> list[float]:
    """A warm-up made first has lowered "lr" already; only training makes that the start."""
    # Schedulers set `_opt_called`. Adagrad has a state from the start, at step 0.
    stepped = (float(state.get("step", 1)) for state in optimizer.state.values())
    trained = resumed or hasattr(optimizer, "_opt_called") or any(stepped)
    rates = _rates_before_opening(optimizer)
    return rates if trained and any(rates) else group_rates(optimizer, "initial_lr")


@contextlib.contextmanager
def opening(optimizer: Optimizer) -> Iterator[None]:
    """Around setting a run's first rates, which may be far under its start.

    It first undoes those of an unused earlier run, as from a notebook cell that is run twice.
    """
    before = _rates_before_opening(optimizer)
    set_group_rates(optimizer, before)
    yield
    vars(optimizer)[OPENING] = before, group_rates(optimizer)


@contextlib.contextmanager
def unmarked(optimizer: Optimizer) -> Iterator[None]:
    """Around making a scheduler that only advises: a later one would start from its initial_lr."""
    fresh = [group for group in optimizer.param_groups if "initial_lr" not in group]
    yield
    for group in fresh:
        del group["initial_lr"]


def _rates_before_opening(optimizer: Optimizer) -> list[float]:
    rates = group_rates(optimizer)
    before, after = vars(optimizer).get(OPENING, (rates, rates))
    return list(before) if after == rates else rates


def parameters(optimizer: Optimizer, count: int | None = None) -> list[Any]:
    """The first `count` parameters, as real tensors; of a sharded one, this rank's part."""
    return [_plain(p) for p in every_parameter(optimizer)[:count]]


def every_parameter(optimizer: Optimizer) -> list[Any]:
    return [p for group in optimizer.param_groups for p in group["params"]]


def is_sharded(parameter: Any) -> bool:
    """By FSDP2 or tensor parallelism, or by the first FSDP."""
    placements = getattr(parameter, "placements", ())
    flattened = hasattr(parameter, "_fsdp_flattened") or hasattr(parameter, "_is_flat_param")
    return flattened or not all(placement.is_replicate() for placement in placements)


def _plain(tensor: Any) -> Any:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) and hasattr(tensor, "to_local"):
        tensor = tensor.to_local()
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


class Updates:
    """Notices the updates that really happen, which under mixed precision not all do."""

    def __init__(self, optimizer: Any, group: int, driver: Driver) -> None:
        self.group = group  # The parameter group whose rate is the run's.
        self.rate: float | None = None  # Of the latest update, until it is reported.
        self.count = 0  # Since the last report.
        self.sample: Sample | None = None  # Of the latest update, if the run is supervised.
        self._driver = driver
        while not hasattr(optimizer, "_optimizer_step_post_hooks"):  # A wrapper, as Accelerate's.
            if not hasattr(optimizer, "optimizer"):
                raise InvalidInputError(
                    f"{type(optimizer).__name__} has no step hooks;"
                    " give lrpilot the optimizer that it wraps"
                )
            optimizer = optimizer.optimizer
        # Left out of torch.compile, which would otherwise compile again for each rate.
        self.hook = optimizer.register_step_post_hook(torch.compiler.disable(self._note))
        self._optimizer = weakref.ref(optimizer)  # Its hook holds this object.
        self._version: int | None = None

    def forget(self) -> None:
        self.rate, self.count, self.sample = None, 0, None

    def accumulating(self) -> bool:
        """Whether there are gradients, and the parameters are as they were at the last call."""
        optimizer = self._optimizer()
        every = every_parameter(optimizer) if optimizer else []
        trained = next((p for p in every if p.grad is not None), None)
        before, self._version = self._version, None if trained is None else trained._version
        return before is not None and before == self._version

    def _note(self, optimizer: Optimizer, *_: Any) -> None:
        # A fused optimizer is always stepped; GradScaler tells it to do nothing by `found_inf`.
        if not getattr(optimizer, "found_inf", None):
            groups = optimizer.param_groups  # Some may have been removed.
            self.rate = _rate(groups[min(self.group, len(groups) - 1)]["lr"])
            self.count += 1
            if run := self._driver.run:  # Now, because `zero_grad` may come before the report.
                self.sample = _sample(run, optimizer)


def _sample(run: Run, optimizer: Optimizer) -> Sample | None:
    if (reader := run._observer.gradients) is None:
        return None
    params: list[Any] = []
    gradients: list[Any] = []
    for group in optimizer.param_groups:
        params += group["params"]
        held = [p.grad for p in group["params"]]
        gradients += [g if g is None else -g for g in held] if group.get("maximize") else held
    try:
        return reader.sample(params, gradients, _plain)
    except ShapeChangeError:  # The model has been grown or pruned.
        run.forget_params()
        return _sample(run, optimizer)
