"""The default store: one SQLite file, owned by one server."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, ClassVar

import filelock

from lrpilot.core.errors import PreconditionError
from lrpilot.server.store.base import Store
from lrpilot.server.store.records import Append, DamageError, StoreError

# Writes run on the event loop, so another program's lock is an error to retry, not a wait.
BUSY_SECONDS = 0.05
_ADVANCE = """UPDATE heads SET revision = revision + 1, step = ?, seen = ?
    WHERE run = ? AND revision = ?"""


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
        try:
            self._db = sqlite3.connect(
                path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
        except sqlite3.Error as error:
            raise self._failure(error) from error
        self._cursor = self._db.cursor()
        # A commit survives the process's death; `maintain` makes it survive the machine's.
        self.execute("PRAGMA synchronous = NORMAL")
        self.execute("PRAGMA wal_autocheckpoint = 8000")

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
            with store.transaction():
                tables = store.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
                store._prepare_tables({name for (name,) in tables})
            store.execute("PRAGMA journal_mode = WAL")
        except BaseException:
            store.close()
            raise
        return store

    def another(self) -> "SqliteStore":
        return SqliteStore(self._path)

    def close(self) -> None:
        with suppress(sqlite3.ProgrammingError):  # It is closed already.
            self._cursor.close()  # Or SQLite puts off closing, and leaves the log unmerged.
        self._db.close()
        if self._ownership:
            self._ownership.release()

    def maintain(self) -> None:
        self.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def execute(self, sql: str, *values: Any) -> list[Any]:
        try:
            return self._db.execute(sql, values).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from error

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            with self._begin():
                yield
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def append(self, appends: Sequence[Append], now: float) -> set[int]:
        try:
            with self._begin():
                return self._write(appends, now)
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def _begin(self) -> AbstractContextManager[object]:
        """What commits or rolls back on exit, unless an outer transaction will."""
        if self._db.in_transaction:
            return nullcontext()
        self._cursor.execute("BEGIN IMMEDIATE")
        return self._db

    def _write(self, appends: Sequence[Append], now: float) -> set[int]:
        execute, cohort_size = self._cursor.execute, self.cohort_size
        conflicts, rows = set(), []
        for append in appends:
            key = append.key
            if not execute(_ADVANCE, (append.step, now, key, append.revision)).rowcount:
                conflicts.add(key)
                continue
            cohort = key // cohort_size
            # sqlite3 binds a bytearray at once, but looks for an adapter for bytes.
            for step, observation, decision in append.steps:
                rows.append((cohort, step, key, bytearray(observation), bytearray(decision), now))
            if append.snapshot:
                execute(
                    "UPDATE snapshots SET step = ?, snapshot = ? WHERE run = ?",
                    (*append.snapshot, key),
                )
        self._cursor.executemany("INSERT INTO history VALUES (?, ?, ?, ?, ?, ?)", rows)
        return conflicts

    def _failure(self, error: sqlite3.Error) -> StoreError:
        damaged = getattr(error, "sqlite_errorname", "").startswith("SQLITE_CORRUPT")
        return (DamageError if damaged else StoreError)(
            f"the store {self._path.name} failed: {error}"
        )
