"""The KL divergence that one update causes to a language model that TRL trains on-policy.

The `kl` that GRPO logs is to its reference model, and says nothing of one update's size.
"""

from typing import Any

import torch
from torch import Tensor

from lrpilot.integrations.policy import evaluating, sampled_kl

SEQUENCES = 4
IGNORED = -100  # The label of a prompt's token, or of padding.


class TokenKL:
    """Scores a few sequences of the latest micro-batch before an update, and again after it."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self._inputs: dict[str, Any] | None = None
        self._before: Tensor | None = None
        note = torch.compiler.disable(self._note_inputs)
        self._hook = model.register_forward_pre_hook(note, with_kwargs=True)

    def before_update(self) -> None:
        self._before = self._log_probs()

    def after_update(self) -> Tensor | None:
        """The mean for a completion's token. None if the trainer scores tokens in another way."""
        before, after, inputs = self._before, self._log_probs(), self._inputs
        self._before = self._inputs = None
        if before is None or after is None or inputs is None:
            return None
        return sampled_kl(before, after, inputs["labels"][:, -after.shape[1] :] != IGNORED)

    def close(self) -> None:
        self._hook.remove()

    def _note_inputs(self, _model: Any, _args: Any, inputs: dict[str, Any]) -> None:
        if torch.is_grad_enabled() and inputs.get("fused_lm_head") and "labels" in inputs:
            rows = {len(value) for value in inputs.values() if isinstance(value, Tensor)}
            count = SEQUENCES if len(rows) == 1 else None  # Images' patches have no row each.
            self._inputs = {
                name: value[:count] if isinstance(value, Tensor) else value
                for name, value in inputs.items()
            }

    def _log_probs(self) -> Tensor | None:
        if self._inputs is None:
            return None
        with evaluating(self._model):
            log_probs: Tensor = self._model(**self._inputs).log_probs
        return log_probs
