"""What goes into and comes out of a store. Messages are held as their wire bytes."""

from typing import NamedTuple

import msgspec
from google.protobuf.message import DecodeError

from lrpilot.core.errors import DataLossError, InvalidInputError, UnavailableError
from lrpilot.core.signals import VECTORS
from lrpilot.core.snapshot import Snapshot
from lrpilot.v1.service_pb2 import Observation, Step


class StoreError(UnavailableError):
    """The database failed. A write may or may not have taken effect."""


class DamageError(StoreError):
    """Some stored data is unreadable. The rest of the store works."""

    code = DataLossError.code


class NoRoomError(StoreError):
    """The database's disk takes no more."""


class Entry(NamedTuple):
    """One step of history."""

    step: int
    observation: bytes
    decision: bytes
    time: float

    def fill(self, message: Step) -> Step:
        message.observation.ParseFromString(self.observation)
        message.decision.ParseFromString(self.decision)
        message.time = self.time
        return message


class Origin(NamedTuple):
    """The part of a run that never changes."""

    id: str
    name: str
    controller: str
    spec: bytes
    asked_spec: bytes  # Before defaults were filled in; it identifies a repeated OpenRun.
    parent_id: str
    parent_step: int
    created: float


class Head(NamedTuple):
    """The part of a run that changes. Each write raises `revision` by one."""

    key: int
    revision: int
    step: int
    seen: float
    closed: bool
    pin: float | None
    pin_time: float = 0.0  # When the pin was last set or lifted; 0 if never.


class StoredRun(NamedTuple):
    origin: Origin
    head: Head
    snapshot_step: int
    snapshot: bytes


class Listing(NamedTuple):
    """A run with its latest entry, or with its snapshot if it has no entry yet.

    Large ones lack their vectors and their state.
    """

    origin: Origin
    head: Head
    latest: Entry | None
    snapshot: bytes | None


class Append(msgspec.Struct, gc=False):
    """New steps for one run, to be stored only if it is still at `revision`."""

    key: int
    revision: int
    step: int  # Where the run then stands.
    steps: list[tuple[int, bytes, bytes]]  # Step, observation, decision.
    snapshot: tuple[int, bytes] | None = None


class RunFilter(msgspec.Struct):
    """Conditions on runs. Those that are not None must all hold."""

    id: str | None = None
    id_prefix: str | None = None
    name: str | None = None
    name_contains: str | None = None
    controller: str | None = None
    closed: bool | None = None
    seen_before: float | None = None
    seen_since: float | None = None
    stepped_or_seen_since: float | None = None
    before_key: int | None = None


def without_vectors(observation: bytes) -> bytes:
    """Empty if it is damaged."""
    try:
        message = Observation.FromString(observation)
    except DecodeError:
        return b""
    for field in VECTORS:
        message.ClearField(field)
    return message.SerializeToString()


def without_state(snapshot: bytes) -> bytes:
    """Empty if it is damaged."""
    try:
        whole = Snapshot.from_bytes(snapshot)
    except InvalidInputError:
        return b""
    empty = msgspec.Raw(msgspec.msgpack.encode({}))
    return msgspec.structs.replace(whole, state=empty, advising_state=b"").to_bytes()
