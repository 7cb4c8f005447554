"""Under torch.distributed one rank talks to lrpilot, and the others take its word."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import torch
import torch.distributed as dist

from lrpilot.core.errors import LrpilotError
from lrpilot.integrations.driver import Status

MESSAGE_BYTES = 1024  # A fixed size takes one broadcast, and one read from the device.
Message = tuple[Status | None, str]  # A result, or a failure.


@dataclass(frozen=True)
class Ranks:
    """The processes that share a run: a process group, True for all, or False for this one."""

    group: Any
    device: torch.device  # Of this rank's parameters.

    def share(self, work: Callable[[], Status | None]) -> Status | None:
        """Do `work` on the first rank. Every rank gets its result, or fails if it fails."""
        if self.group is False or not (dist.is_available() and dist.is_initialized()):
            return work()
        if dist.get_rank(self._handle) != 0:
            result, failure = self._receive()
            if failure:
                raise LrpilotError(f"on rank 0: {failure}")
            return result
        try:
            result = work()
        except Exception as error:  # The others are waiting, and would hang.
            self._send((None, (str(error) or type(error).__name__)[: MESSAGE_BYTES // 5]))
            raise
        self._send((result, ""))
        return result

    @property
    def _handle(self) -> Any:
        return dist.group.WORLD if self.group is True else self.group

    def _send(self, message: Message) -> None:
        self._broadcast(msgspec.json.encode(message))

    def _receive(self) -> Message:
        message: Message = msgspec.json.decode(bytes(self._broadcast(b"").tolist()), type=Message)
        return message

    def _broadcast(self, data: bytes) -> torch.Tensor:
        buffer = torch.frombuffer(bytearray(data.ljust(MESSAGE_BYTES)), dtype=torch.uint8)
        buffer = buffer.to(broadcast_device(dist.get_backend_config(self._handle), self.device))
        dist.broadcast(buffer, dist.get_global_rank(self._handle, 0), self._handle)
        return buffer


def broadcast_device(backends: str, own: torch.device) -> torch.device:
    """`backends` is as "cpu:gloo,cuda:nccl". NCCL alone needs this rank's own GPU."""
    kinds = [pair.partition(":")[0] for pair in backends.split(",")]
    if "cpu" in kinds:
        return torch.device("cpu")
    return own if own.type in kinds else torch.device(kinds[0])  # Offloaded: the current one.
