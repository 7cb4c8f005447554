"""The default store: one SQLite file, owned by one server.

One connection makes every commit and every checkpoint, so the two never overlap. In SQLite 3.7.0
to 3.51.2 an overlap can corrupt the file: see https://sqlite.org/wal.html#walresetbug.
"""

import math
import os
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import filelock

from lrpilot.core.errors import PreconditionError
from lrpilot.server.store.base import Store
from lrpilot.server.store.purging import SLICE_BYTES
from lrpilot.server.store.records import Append, DamageError, NoRoomError, StoreError
from lrpilot.server.store.reserve import Reserve

T = TypeVar("T")

# Writes run on the event loop, so another program's lock is an error to retry, not a wait.
BUSY_SECONDS = 0.05
LOG_PAGES = 4000  # The commit that takes the log past this merges it into the database.
LOG_BYTES_KEPT = 32 * 2**20  # A log that grew past this, as under a backup, is cut back.
ROW_BYTES = 100  # Of history, beside its observation.
MOST_OVERHEAD = 5  # A row of just over 1 kB spills into a page of its own.
_ADVANCE = """UPDATE heads SET revision = revision + 1, step = ?, seen = ?
    WHERE run = ? AND revision = ?"""
# By the prefix of SQLite's code. It reports a full quota as an I/O error.
_FAILURES = {"SQLITE_CORRUPT": DamageError, "SQLITE_FULL": NoRoomError, "SQLITE_IOERR": NoRoomError}


class SqliteStore(Store):
    is_local = True
    cohort_size = 32  # About one page of history rows.
    column_types: ClassVar = {
        "serial": "INTEGER PRIMARY KEY AUTOINCREMENT",
        "integer": "INTEGER",
        "blob": "BLOB",
        "clustered": "WITHOUT ROWID",
    }

    def __init__(self, path: Path, ownership: filelock.BaseFileLock | None = None) -> None:
        self._path = path
        self._ownership = ownership
        self._reserve = Reserve(path)
        self._room = 0.0  # Bytes that the database may grow by before the reserve must.
        self._changes_when_compacted = 0
        try:
            self._db = sqlite3.connect(
                path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
        except sqlite3.Error as error:
            raise self._failure(error) from error
        self._cursor = self._db.cursor()

    @classmethod
    def open(cls, path: Path) -> "SqliteStore":
        path = path.expanduser().resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        ownership = filelock.FileLock(f"{path}.lock", thread_local=False)
        try:
            ownership.acquire(timeout=0)
        except filelock.Timeout:
            raise PreconditionError(
                f"another lrpilot server is using {path}; replicas need --store postgresql://…"
            ) from None
        store = cls(path, ownership)
        try:
            with store._reserve.lent():  # Even opening the file takes some room.
                store._prepare()
            store._cover()
        except BaseException:
            store.close()
            raise
        return store

    def reader(self) -> "SqliteStore":
        reader = SqliteStore(self._path)
        reader.execute("PRAGMA query_only = ON")
        return reader

    def close(self) -> None:
        with suppress(sqlite3.ProgrammingError):  # It is closed already.
            self._cursor.close()  # Or SQLite puts off closing, and leaves the log unmerged.
        self._db.close()
        if self._ownership:
            self._ownership.release()

    def maintain(self) -> None:
        """Sync the log. SQLite keeps no lock on that file, so closing it here drops none."""
        try:
            with open(f"{self._path}-wal", "r+b") as log:
                os.fsync(log.fileno())
        except OSError as error:
            raise self._failure(error) from error

    def compact(self) -> bool:
        pages = SLICE_BYTES // self._page_size
        shrinks = self._pragma("auto_vacuum") and self._pragma("freelist_count") >= pages
        if shrinks:
            self.atomically(lambda: self._return_pages(pages), frees_space=True)
        is_idle = self._db.total_changes == self._changes_when_compacted
        if shrinks or is_idle:
            self._with_room(self.execute, "PRAGMA wal_checkpoint(PASSIVE)")
        self._changes_when_compacted = self._db.total_changes
        return bool(shrinks)

    def execute(self, sql: str, *values: Any) -> list[Any]:
        try:
            return self._db.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def atomically(self, job: Callable[[], T], *, frees_space: bool = False) -> T:
        def write() -> T:
            self._room = -math.inf  # Its size is not known.
            return job()

        return (
            job() if self._db.in_transaction else self._with_room(self._commit, write, frees_space)
        )

    def append(self, appends: Sequence[Append], now: float) -> set[int]:
        if self._db.in_transaction:
            return self._write(appends, now)
        return self._with_room(self._commit, lambda: self._write(appends, now))

    def _prepare(self) -> None:
        # A commit survives the process's death; `maintain` makes it survive the machine's.
        self.execute("PRAGMA synchronous = NORMAL")
        self.execute(f"PRAGMA wal_autocheckpoint = {LOG_PAGES}")
        self.execute(f"PRAGMA journal_size_limit = {LOG_BYTES_KEPT}")
        self.execute("PRAGMA secure_delete = FAST")  # Debian's default logs every freed page.
        if not self._pragma("page_count"):  # Later, only a VACUUM can turn this on.
            self.execute("PRAGMA auto_vacuum = INCREMENTAL")
        self._page_size = self._pragma("page_size")

        def prepare_tables() -> None:
            tables = self.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            self._prepare_tables({name for (name,) in tables})

        self._commit(prepare_tables, may_use_spare=True)
        self.execute("PRAGMA journal_mode = WAL")

    def _with_room(self, write: Callable[..., T], *arguments: Any) -> T:
        """On a full disk, spend the reserve on emptying the log, and try once more."""
        try:
            return write(*arguments)
        except NoRoomError:
            self._room = 0
        try:
            with self._reserve.lent():
                self.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                return write(*arguments)
        finally:
            self._cover()

    def _commit(self, job: Callable[[], T], may_use_spare: bool = False) -> T:
        try:
            self._cursor.execute("BEGIN IMMEDIATE")
            with self._db:
                outcome = job()
                if self._room < 0 and not may_use_spare and not self._cover():
                    raise NoRoomError(f"the store {self._path.name} failed: the disk is full")
                self._cursor.execute("COMMIT")  # The connection's own would be parsed each time.
                return outcome
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def _cover(self) -> bool:
        self._room = self._reserve.cover(self._pragma("page_count") * self._page_size)
        return self._room >= 0

    def _write(self, appends: Sequence[Append], now: float) -> set[int]:
        execute, cohort_size = self._cursor.execute, self.cohort_size
        conflicts, rows, size = set(), [], 0
        for append in appends:
            key = append.key
            if not execute(_ADVANCE, (append.step, now, key, append.revision)).rowcount:
                conflicts.add(key)
                continue
            cohort = key // cohort_size
            # sqlite3 binds a bytearray at once, but looks for an adapter for bytes.
            for step, observation, decision in append.steps:
                rows.append((cohort, step, key, bytearray(observation), bytearray(decision), now))
                size += len(observation)
            if append.snapshot:
                size += len(append.snapshot[1])
                execute(
                    "UPDATE snapshots SET step = ?, snapshot = ? WHERE run = ?",
                    (*append.snapshot, key),
                )
        self._cursor.executemany("INSERT INTO history VALUES (?, ?, ?, ?, ?, ?)", rows)
        self._room -= MOST_OVERHEAD * (size + ROW_BYTES * len(rows))
        return conflicts

    def _return_pages(self, count: int) -> None:
        for _ in range(count):  # sqlite3 would stop a longer vacuum after its first page.
            self.execute("PRAGMA incremental_vacuum(1)")

    def _pragma(self, name: str) -> int:
        return int(self.execute(f"PRAGMA {name}")[0][0])

    def _failure(self, error: Exception) -> StoreError:
        code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
        return _FAILURES.get(code, StoreError)(f"the store {self._path.name} failed: {error}")
