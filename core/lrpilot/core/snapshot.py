"""A run's state as bytes: a format version, a CRC-32, then MessagePack.

Stores and checkpoints hold these, so a change here needs a new version and a migration.
"""

import struct
import zlib
from typing import Any

import msgspec

from lrpilot.core.adviser import AdviserState
from lrpilot.core.controllers.base import Controller, State
from lrpilot.core.errors import InvalidInputError

FORMAT_VERSION = 1
_HEADER = struct.Struct("<BI")


class Snapshot(msgspec.Struct, array_like=True, omit_defaults=True):
    controller: str
    state_version: int
    state: msgspec.Raw
    horizon: int
    vector_lengths: dict[str, int]
    decision: bytes
    adviser: AdviserState | None = None
    advising_state: bytes = b""  # In a pinned run, the state of the adviser's own controller.

    def to_bytes(self) -> bytes:
        body = msgspec.msgpack.encode(self)
        return _HEADER.pack(FORMAT_VERSION, zlib.crc32(body)) + body

    @staticmethod
    def from_bytes(data: bytes) -> "Snapshot":
        body = data[_HEADER.size :]
        if data[0] > FORMAT_VERSION:
            raise InvalidInputError("the snapshot is damaged, or from a newer lrpilot")
        if data[: _HEADER.size] != _HEADER.pack(FORMAT_VERSION, zlib.crc32(body)):
            raise InvalidInputError("the snapshot is damaged")
        return msgspec.msgpack.decode(body, type=Snapshot)

    def state_for(self, name: str, kind: type[Controller[Any, Any]]) -> State:
        if name != self.controller:
            raise InvalidInputError(f"the snapshot is not from the {name} controller")
        if self.state_version > kind.state_version:
            raise InvalidInputError(
                f"the {name} controller's state is from a newer lrpilot; upgrade"
            )
        stored = self.state
        if self.state_version < kind.state_version:
            fields = msgspec.msgpack.decode(stored, type=dict[str, Any])
            kind.migrate(fields, self.state_version)
            stored = msgspec.Raw(msgspec.msgpack.encode(fields))
        state: State = msgspec.msgpack.decode(stored, type=kind.state_type)
        return state
