"""Under torch.distributed one rank talks to lrpilot, and the others take its word."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch.distributed as dist

from lrpilot.core.errors import LrpilotError

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    """The processes that share a run: a process group, True for all, or False for this one."""

    group: Any

    @property
    def leading(self) -> bool:
        return not self._several or dist.get_rank(self._handle) == 0

    def share(self, work: Callable[[], T]) -> T:
        """Do `work` on the first rank. Every rank gets its result, or fails if it fails."""
        if not self._several:
            return work()
        if not self.leading:
            result, failure = self._broadcast(None)
            if failure:
                raise LrpilotError(f"on rank 0: {failure}")
            return result  # type: ignore[no-any-return]
        try:
            result = work()
        except Exception as error:  # The others are waiting, and would hang.
            self._broadcast((None, str(error) or type(error).__name__))
            raise
        self._broadcast((result, ""))
        return result

    @property
    def _several(self) -> bool:
        return self.group is not False and dist.is_available() and dist.is_initialized()

    @property
    def _handle(self) -> Any:
        return dist.group.WORLD if self.group is True else self.group

    def _broadcast(self, message: Any) -> Any:
        box = [message]
        dist.broadcast_object_list(box, dist.get_global_rank(self._handle, 0), self._handle)
        return box[0]
