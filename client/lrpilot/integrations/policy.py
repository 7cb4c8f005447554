"""Measuring what an update does to a PyTorch policy, without disturbing its training."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor


@contextlib.contextmanager
def evaluating(model: torch.nn.Module) -> Iterator[None]:
    """With no gradients, dropout or batch statistics. Each module then gets its own mode back."""
    training = [module for module in model.modules() if module.training]
    for module in training:
        vars(module)["training"] = False  # A module's own setattr is ten times as slow.
    try:
        with torch.no_grad():
            yield
    finally:
        for module in training:
            vars(module)["training"] = True


def sampled_kl(before: Tensor, after: Tensor, mask: Tensor | None = None) -> Tensor:
    """From the log-probabilities of actions drawn before: the estimator that PPO logs."""
    change = after.float() - before.float()
    terms = change.expm1() - change
    return terms.mean() if mask is None else terms.where(mask, 0).sum() / mask.sum().clamp(min=1)
