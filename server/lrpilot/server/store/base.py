"""The store's interface, with all the SQL that SQLite and PostgreSQL share."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence, Sized
from itertools import chain
from typing import Any, ClassVar, TypeVar

import msgspec

from lrpilot.core.errors import PreconditionError
from lrpilot.server.store import schema
from lrpilot.server.store.records import (
    Append,
    DamageError,
    Entry,
    Head,
    Listing,
    Origin,
    RunFilter,
    StoredRun,
    without_state,
    without_vectors,
)

T = TypeVar("T")

PROBE_BYTES = 256 * 1024
LISTED_BYTES = 4096

_RUN = """r.id, r.name, r.controller, r.spec, r.asked_spec, r.parent_id, r.parent_step, r.created,
    h.run, h.revision, h.step, h.seen, h.closed, h.pin, p.time"""
_JOINED = """runs r JOIN heads h ON h.run = r.key JOIN snapshots s ON s.run = r.key
    LEFT JOIN pins p ON p.run = r.key"""
_CONDITIONS = {
    "id": "r.id = ?",
    "id_prefix": "substr(r.id, 1, length(?)) = ?",
    "name": "r.name = ?",
    "name_contains": "replace(r.name, ?, '') <> r.name",
    "controller": "r.controller = ?",
    "closed": "h.closed = ?",
    "seen_before": "h.seen < ?",
    "seen_since": "h.seen >= ?",
    "stepped_or_seen_since": "(h.step > r.parent_step OR h.seen >= ?)",
    "before_key": "r.key < ?",
}


class Store(ABC):
    """One connection to the runs, for one thread at a time. Failures raise `StoreError`.

    Every write to a run is a compare-and-swap on its revision, so replicas can share a store.
    """

    is_local: ClassVar[bool]  # In this process, and so usually too quick to be worth a thread.
    cohort_size: ClassVar[int]
    column_types: ClassVar[dict[str, str]]

    @abstractmethod
    def execute(self, sql: str, *values: Any) -> list[Any]:
        """The rows that one statement returns; `?` marks a value."""

    @abstractmethod
    def atomically(self, job: Callable[[], T], *, frees_space: bool = False) -> T:
        """Do `job` in a transaction, or in the one under way. It may be undone and done again."""

    @abstractmethod
    def append(self, appends: Sequence[Append], now: float) -> set[int]:
        """Store all in one commit, but for runs whose revision has moved; return their keys."""

    @abstractmethod
    def reader(self) -> "Store":
        """A second connection, for another thread to read with."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def maintain(self) -> None:
        """Called on the reader every second. Afterwards, earlier commits outlast a power cut."""

    def compact(self) -> bool:
        """Give a slice of free space back to the disk; False once there is none left."""
        return False

    def check(self, *, with_room: bool = False) -> None:
        """Fail unless a write would go through; `with_room` tries a large one."""

        def write() -> None:
            self.execute("UPDATE heads SET seen = seen WHERE run < 0")
            self.execute("DELETE FROM history WHERE cohort < 0")
            if with_room:
                self.execute("UPDATE lrpilot SET probe = ?", os.urandom(PROBE_BYTES))
                self.execute("UPDATE lrpilot SET probe = NULL")  # Or the next would reuse its room.

        self.atomically(write)

    def create(
        self, origin: Origin, pin: float | None, first: Append, pin_time: float = 0.0
    ) -> bool:
        """Add a run, unless its id is taken. `first` has a snapshot, and its key is ignored."""

        def write() -> bool:
            rows = self.execute(
                """INSERT INTO runs (id, name, controller, spec, asked_spec, parent_id, parent_step,
                created) VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING key""",
                *origin,
            )
            if not rows:
                return False
            key = rows[0][0]
            self.execute(
                "INSERT INTO heads VALUES (?, 0, 0, ?, ?, ?)", key, origin.created, False, pin
            )
            self.execute("INSERT INTO snapshots VALUES (?, 0, ?)", key, b"")
            self._write_pin_time(key, pin_time)
            self.append([msgspec.structs.replace(first, key=key, revision=0)], origin.created)
            return True

        return self.atomically(write)

    def update(self, head: Head) -> bool:
        """Write a head's `closed` and its pin, if the run is still at its revision."""

        def write() -> bool:
            if not self.execute(
                """UPDATE heads SET revision = revision + 1, closed = ?, pin = ?
                WHERE run = ? AND revision = ? RETURNING run""",
                *(head.closed, head.pin, head.key, head.revision),
            ):
                return False
            self._write_pin_time(head.key, head.pin_time)
            return True

        return self.atomically(write)

    def delete(self, *heads: Head) -> set[int]:
        """Remove those runs that are still at their revisions, and return their keys.

        `purging` frees their history and snapshots later.
        """

        def write() -> set[int]:
            if keys := self._remove(heads):
                doomed = [
                    (h.key, h.key // self.cohort_size, h.step) for h in heads if h.key in keys
                ]
                self.execute(f"INSERT INTO doomed {value_rows(doomed)}", *chain(*doomed))
            return keys

        return self.atomically(write, frees_space=True) if heads else set()

    def heads(self, run_ids: Sequence[str]) -> dict[str, Head]:
        """Of those runs that exist."""
        rows = self.execute(
            f"SELECT {_RUN} FROM {_JOINED} WHERE r.id IN {marks(run_ids)}", *run_ids
        )
        return {origin.id: head for origin, head in map(_origin_and_head, rows)}

    def load(self, run_id: str) -> StoredRun | None:
        rows = self.execute(
            f"SELECT {_RUN}, s.step, s.snapshot FROM {_JOINED} WHERE r.id = ?", run_id
        )
        return StoredRun(*_origin_and_head(rows[0]), *rows[0][-2:]) if rows else None

    def revisions(self, keys: Sequence[int]) -> dict[int, int]:
        rows = self.execute(f"SELECT run, revision FROM heads WHERE run IN {marks(keys)}", *keys)
        return dict(rows)

    def history(self, key: int, after: int, through: int, limit: int = 2**62) -> list[Entry]:
        rows = self.execute(
            """SELECT step, observation, decision, time FROM history
            WHERE cohort = ? AND step > ? AND step <= ? AND run = ? ORDER BY step LIMIT ?""",
            *(key // self.cohort_size, after, through, key, limit),
        )
        return list(map(Entry._make, rows))

    def find(self, wanted: RunFilter, limit: int) -> list[Listing]:
        """Matching runs, newest first. Where history is damaged, they lack their latest step."""
        try:
            return self._find(wanted, limit, latest="h.step")
        except DamageError:
            return self._find(wanted, limit, latest="NULL")

    def _find(self, wanted: RunFilter, limit: int, latest: str) -> list[Listing]:
        conditions, values = ["1 = 1"], []
        for field, value in msgspec.structs.asdict(wanted).items():
            if value is not None:
                conditions.append(_CONDITIONS[field])
                values += [value] * _CONDITIONS[field].count("?")
        rows = self.execute(
            f"""SELECT {_RUN}, e.step,
                CASE WHEN length(e.observation) < {LISTED_BYTES} THEN e.observation END,
                e.decision, e.time,
                CASE WHEN e.step IS NULL AND length(s.snapshot) < {LISTED_BYTES} THEN s.snapshot END
            FROM {_JOINED} LEFT JOIN history e
                ON e.cohort = r.key / {self.cohort_size} AND e.step = {latest} AND e.run = r.key
            WHERE {" AND ".join(conditions)} ORDER BY r.key DESC LIMIT ?""",
            *(*values, limit),
        )
        return list(map(self._listing, rows))

    def _listing(self, row: Sequence[Any]) -> Listing:
        """What was too large to come with a whole page is read alone, and cut down."""
        origin, head = _origin_and_head(row)
        step, observation, decision, time, snapshot = row[-5:]
        if step and observation is None:
            whole = self.history(head.key, step - 1, step)
            observation = without_vectors(whole[0].observation) if whole else b""
        if not step and snapshot is None and (stored := self.load(origin.id)):
            snapshot = without_state(stored.snapshot)
        latest = Entry(step, observation, decision, time) if step else None
        return Listing(origin, head, latest, snapshot)

    def keep_policy(self, digest: str, content: bytes) -> None:
        if not self.execute("SELECT 1 FROM policies WHERE digest = ?", digest):
            insert = "INSERT INTO policies VALUES (?, ?) ON CONFLICT DO NOTHING"
            self.atomically(lambda: self.execute(insert, digest, content))

    def read_policy(self, digest: str) -> bytes | None:
        rows = self.execute("SELECT content FROM policies WHERE digest = ?", digest)
        return rows[0][0] if rows else None

    def _remove(self, heads: Sequence[Head]) -> set[int]:
        pairs = [(head.key, head.revision) for head in heads]
        rows = self.execute(
            f"""DELETE FROM heads WHERE run IN {marks(pairs)}
            AND (run, revision) IN ({value_rows(pairs)}) RETURNING run""",
            *(key for key, _ in pairs),
            *chain(*pairs),
        )
        keys = {key for (key,) in rows}
        self.execute(f"DELETE FROM runs WHERE key IN {marks(keys)}", *keys)
        self.execute(f"DELETE FROM pins WHERE run IN {marks(keys)}", *keys)
        return keys

    def _write_pin_time(self, key: int, time: float) -> None:
        if time:
            self.execute(
                "INSERT INTO pins VALUES (?, ?) ON CONFLICT (run) DO UPDATE SET time = ?",
                *(key, time, time),
            )

    def _prepare_tables(self, existing: set[str]) -> None:
        if "lrpilot" not in existing:
            if existing:
                raise PreconditionError(
                    "the store holds another program's tables; use an empty one"
                )
            for statement in schema.TABLES:
                self.execute(statement.format(**self.column_types))
        [(version,)] = self.execute("SELECT format_version FROM lrpilot")
        if version > schema.FORMAT_VERSION:
            raise PreconditionError(
                f"the store has format version {version}, from a newer lrpilot; upgrade this one"
            )
        for table, statement in schema.ADDED_TABLES.items():
            if table not in existing:
                self.execute(statement.format(**self.column_types))


def marks(values: Sized) -> str:
    """A list for IN, with a place for each value."""
    return f"({', '.join('?' * len(values)) or 'NULL'})"


def value_rows(rows: Sequence[Sized]) -> str:
    """A VALUES clause, with a place for each value of each row."""
    return f"VALUES {', '.join(map(marks, rows))}"


def _origin_and_head(row: Sequence[Any]) -> tuple[Origin, Head]:
    key, revision, step, seen, closed, pin, pin_time = row[8:15]
    origin = Origin(*row[:8])
    pin_time = pin_time or (origin.created if pin else 0.0)  # Earlier releases kept no time.
    return origin, Head(key, revision, step, seen, bool(closed), pin, pin_time)
