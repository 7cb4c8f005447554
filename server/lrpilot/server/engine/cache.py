"""The runs held in memory. Any of them can be dropped, and comes back from the store."""

import math
import re
import time
from collections import OrderedDict

from google.protobuf.message import DecodeError

from lrpilot.core.errors import InvalidInputError, NotFoundError
from lrpilot.core.meta.library import PolicyLibrary
from lrpilot.core.pilot import Pilot
from lrpilot.core.signals import REPORTED
from lrpilot.server.store.base import Store
from lrpilot.server.store.records import DamageError, Head, StoredRun
from lrpilot.v1.limits import MAX_PAGE
from lrpilot.v1.service_pb2 import Observation, Pin, RunSpec, Step

QUIET_SECONDS = 10.0  # After this long, a run may have moved to another replica.
RUN_ID = re.compile(r"[\w-]{1,64}", re.ASCII)
RUN_BYTES = 4000  # A run's objects, apart from its state, its spec and its latest observation.
# A list of floats takes 4.5 times its snapshot's size, and grows by a third until the next one.
STATE_BYTES_PER_SNAPSHOT_BYTE = 6


class HeldRun:
    """A pilot, with its place in the store and what the metrics show of it."""

    __slots__ = (
        "closed",
        "controller",
        "id",
        "key",
        "pilot",
        "pin",
        "revision",
        "seen",
        "signals",
        "size",
    )

    def __init__(self, run_id: str, head: Head, pilot: Pilot) -> None:
        self.id = run_id
        self.pilot = pilot
        self.controller: str = pilot.spec.controller
        self.key, self.revision, self.seen = head.key, head.revision, head.seen
        self.closed = head.closed
        self.pin = pin_of(head)
        self.signals: dict[str, float] = {}  # The last value reported of each signal.
        self.size = 0  # Bytes of memory, as last estimated.

    def note_signals(self, observation: Observation) -> None:
        for field in REPORTED:
            if observation.HasField(field):
                value = getattr(observation, field)
                if value == value or field != "episode_return":
                    self.signals[field] = value


class RunCache:
    def __init__(
        self,
        store: Store,
        policies: PolicyLibrary,
        max_runs: int,
        idle_seconds: float,
        max_bytes: float = math.inf,
    ) -> None:
        self._store = store
        self._policies = policies
        self._max_runs = max_runs
        self._idle_seconds = idle_seconds
        self._max_bytes = max_bytes
        self._bytes = 0
        self._runs: OrderedDict[str, HeldRun] = OrderedDict()  # Least recently used first.

    def held(self) -> list[HeldRun]:
        """Safe from any thread: the copy is one call, made under the interpreter's lock."""
        return list(dict.values(self._runs))

    def get(self, run_id: str) -> HeldRun:
        """The run as this server last saw it; another replica may have moved it on."""
        run = self._runs.get(run_id)
        if run is None:
            return self._load(run_id)
        self._runs.move_to_end(run_id)
        return run

    def get_fresh(self, run_id: str) -> HeldRun:
        run = self._runs.get(run_id)
        if run and self._store.revisions([run.key]).get(run.key) != run.revision:
            self.drop(run_id)
        return self.get(run_id)

    def drop(self, run_id: str) -> None:
        if run := self._runs.pop(run_id, None):
            self._bytes -= run.size

    def weigh(self, run: HeldRun, snapshot: bytes) -> None:
        """Estimate a run's memory, and drop others to stay within the limits.

        Once a snapshot is often enough, since both a growing state and a large step bring one on.
        """
        if self._runs.get(run.id) is not run:
            return
        size = RUN_BYTES + STATE_BYTES_PER_SNAPSHOT_BYTE * len(snapshot)
        size += run.pilot.spec.ByteSize() + len(run.pilot.observation)
        self._bytes += size - run.size
        run.size = size
        while len(self._runs) > (self._max_runs if self._bytes <= self._max_bytes else 1):
            self.drop(next(iter(self._runs)))

    def drop_idle(self) -> None:
        """Drop runs that are long silent, or that another replica has since written to."""
        now, quiet = time.time(), []
        for run in self.held():
            if run.closed or now - run.seen > self._idle_seconds:
                self.drop(run.id)
            elif now - run.seen > QUIET_SECONDS and not self._store.is_local:
                quiet.append(run)
        for start in range(0, len(quiet), MAX_PAGE):
            page = quiet[start : start + MAX_PAGE]
            revisions = self._store.revisions([run.key for run in page])
            for run in page:
                if revisions.get(run.key) != run.revision:
                    self.drop(run.id)

    def _load(self, run_id: str) -> HeldRun:
        stored = load_run(self._store, run_id)
        entries = self._store.history(stored.head.key, stored.snapshot_step, stored.head.step)
        try:
            steps = [entry.fill(Step()) for entry in entries]
            spec = RunSpec.FromString(stored.origin.spec)
            pilot = Pilot(spec, self._policies, stored.snapshot, steps)
        except (DecodeError, InvalidInputError, TypeError) as error:
            raise DamageError(f"run {run_id} cannot be read from the store: {error}") from None
        if not stored.snapshot or pilot.step != stored.head.step:
            raise DamageError(f"the store has lost part of run {run_id}")
        pilot.pin = stored.head.pin
        self._runs[run_id] = run = HeldRun(run_id, stored.head, pilot)
        for step in steps:
            run.note_signals(step.observation)
        self.weigh(run, stored.snapshot)
        return run


def pin_of(head: Head) -> Pin | None:
    """None for a run that never had one."""
    return Pin(rate=head.pin, time=head.pin_time) if head.pin_time else None


def load_run(store: Store, run_id: str) -> StoredRun:
    stored = store.load(run_id) if RUN_ID.fullmatch(run_id) else None
    if stored is None:
        raise NotFoundError(f"unknown run {run_id[:64]!r}")
    return stored
