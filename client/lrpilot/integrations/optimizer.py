"""What `PilotLR` reads from a PyTorch optimizer: its rates, its parameters and its updates."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch.optim import Optimizer

from lrpilot.core.errors import InvalidInputError, ShapeChangeError
from lrpilot.gradients import Sample
from lrpilot.run import Run
from lrpilot.values import scalar

OPENING = "_lrpilot_opening"  # On the optimizer, and not in its saved state.


def group_rates(optimizer: Optimizer, key: str = "lr") -> list[float]:
    return [scalar(g.get(key, g["lr"]), "the optimizer's lr") for g in optimizer.param_groups]


def set_group_rates(optimizer: Optimizer, rates: list[float]) -> None:
    for group, rate in zip(optimizer.param_groups, rates, strict=False):
        if isinstance(group["lr"], torch.Tensor):  # A compiled step holds on to this tensor.
            group["lr"].fill_(rate)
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


def _rates_before_opening(optimizer: Optimizer) -> list[float]:
    rates = group_rates(optimizer)
    before, after = vars(optimizer).get(OPENING, (rates, rates))
    return list(before) if after == rates else rates


def parameters(optimizer: Optimizer, count: int | None = None) -> list[Any]:
    """The first `count` parameters, as real tensors; of a sharded one, this rank's part."""
    every = itertools.chain.from_iterable(group["params"] for group in optimizer.param_groups)
    return [_plain(p) for p in itertools.islice(every, count)]


def _plain(tensor: Any) -> Any:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) and hasattr(tensor, "to_local"):
        tensor = tensor.to_local()
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


class Updates:
    """Notices the updates that really happen, which under mixed precision not all do."""

    def __init__(self, optimizer: Any, group: int) -> None:
        self.group = group  # The parameter group whose rate is the run's.
        self.rate: float | None = None  # Of the latest update, until it is reported.
        self.run: Run | None = None
        self.sample: Sample | None = None  # Of the latest update, if the run is supervised.
        while not hasattr(optimizer, "_optimizer_step_post_hooks"):  # A wrapper, as Accelerate's.
            if not hasattr(optimizer, "optimizer"):
                raise InvalidInputError(
                    f"{type(optimizer).__name__} has no step hooks;"
                    " give PilotLR the optimizer that it wraps"
                )
            optimizer = optimizer.optimizer
        # Left out of torch.compile, which would otherwise compile again for each rate.
        self.hook = optimizer.register_step_post_hook(torch.compiler.disable(self._note))

    def _note(self, optimizer: Optimizer, *_: Any) -> None:
        # A fused optimizer is always stepped; GradScaler tells it to do nothing by `found_inf`.
        if not getattr(optimizer, "found_inf", None):
            groups = optimizer.param_groups  # Some may have been removed.
            self.rate = float(groups[min(self.group, len(groups) - 1)]["lr"])
            if self.run:  # Now, because `zero_grad` may come before the scheduler's step.
                self.sample = _sample(self.run, optimizer)


def _sample(run: Run, optimizer: Optimizer) -> Sample | None:
    if (reader := run._observer.gradients) is None:
        return None
    params, gradients = [], []
    for group in optimizer.param_groups:
        params += group["params"]
        held = [p.grad for p in group["params"]]
        gradients += [g if g is None else -g for g in held] if group.get("maximize") else held
    try:
        return reader.sample(params, gradients, _plain)
    except ShapeChangeError:  # The model has been grown or pruned.
        run.forget_params()
        return _sample(run, optimizer)
