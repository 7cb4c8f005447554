"""What a client holds of its run: enough to open it on any engine."""

import bisect
import operator

import msgspec

from lrpilot.v1.service_pb2 import OpenRunRequest, OpenRunResponse, Pin


class Entry(msgspec.Struct, gc=False):
    """One step, as wire bytes."""

    step: int
    observation: bytes
    decision: bytes = b""
    snapshot: bytes = b""
    offset: int = 0  # The size of all entries up to this one, those since dropped too.


_STEP = operator.attrgetter("step")
_OFFSET = operator.attrgetter("offset")


class Journal:
    """The run's identity and pin, and its steps since a snapshot.

    One thread writes steps. Any thread, or a signal handler, may read without a lock: the list
    only grows or is replaced, and is whole after each change.
    """

    def __init__(self, request: OpenRunRequest, opening: OpenRunResponse) -> None:
        self.run_id: str = request.run_id
        self.spec = opening.spec
        self.pin: Pin | None = opening.pin if opening.pin.time else None
        self._parent_id, self._parent_step = request.parent_id, request.parent_step
        self._first_snapshot = request.snapshot
        self._entries: list[Entry] = []
        for past in request.steps:
            observation, decision = past.observation, past.decision
            self.record(
                decision.step, observation.SerializeToString(), decision.SerializeToString()
            )

    @property
    def last(self) -> Entry | None:
        return self._entries[-1] if self._entries else None

    @property
    def last_step(self) -> int:
        return self._entries[-1].step if self._entries else 0

    @property
    def oldest_step(self) -> int:
        """The earliest step at which the run can still be opened."""
        entries = self._entries
        return entries[0].step if entries and entries[0].snapshot else 0

    @property
    def size(self) -> int:
        entries = self._entries
        return entries[-1].offset - entries[0].offset if entries else 0

    def record(self, step: int, observation: bytes, decision: bytes, snapshot: bytes = b"") -> None:
        entries = self._entries
        offset = len(observation) + len(decision) + len(snapshot)
        if entries:
            offset += entries[-1].offset
        entries.append(Entry(step, observation, decision, snapshot, offset))

    def learn(self, pin: Pin) -> None:
        if pin.time > (self.pin.time if self.pin else 0.0):
            self.pin = Pin(rate=pin.rate, time=pin.time)  # A copy frees the message around it.

    def after(self, step: int, most: int) -> list[Entry]:
        entries = self._entries
        first = bisect.bisect_right(entries, step, key=_STEP)
        return entries[first : first + most]

    def forget_through(self, step: int) -> None:
        """Drop what is not needed to open the run at this step, or later."""
        entries = self._entries
        if first := _latest_snapshot(entries, bisect.bisect_right(entries, step, key=_STEP)):
            self._entries = entries[first:]

    def shrink_to(self, size: int) -> None:
        """Drop the oldest steps, down to about this size."""
        entries = self._entries
        oldest = bisect.bisect_left(entries, entries[-1].offset - size, key=_OFFSET)
        self.forget_through(entries[oldest].step)

    def open_request(self, through: int | None = None) -> OpenRunRequest:
        """The run as it stands, or as it stood at that step, but not before `oldest_step`."""
        entries = self._entries
        end = len(entries) if through is None else bisect.bisect_right(entries, through, key=_STEP)
        if not end and entries and entries[0].snapshot:
            end = 1
        steps = entries[_latest_snapshot(entries, end) : end]
        request = OpenRunRequest(
            run_id=self.run_id,
            spec=self.spec,
            snapshot=(steps and steps[0].snapshot) or self._first_snapshot,
            parent_id=self._parent_id,
            parent_step=self._parent_step,
            pin=self.pin or Pin(),
        )
        for entry in steps:
            past = request.steps.add()
            past.observation.ParseFromString(entry.observation)
            past.decision.ParseFromString(entry.decision)
        return request


def _latest_snapshot(entries: list[Entry], end: int) -> int:
    """The index of the last entry before `end` that has a snapshot, or else 0."""
    return next((index for index in range(end - 1, 0, -1) if entries[index].snapshot), 0)
