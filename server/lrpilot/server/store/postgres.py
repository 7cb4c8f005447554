"""The store that replicas share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from lrpilot.core.errors import InvalidInputError
from lrpilot.server.store.base import Store
from lrpilot.server.store.records import Append, DamageError, StoreError

SCHEMA_LOCK = 0x6C7270696C6F74  # "lrpilot"; replicas that start together create the tables once.
DEFAULTS = {"connect_timeout": "3", "tcp_user_timeout": "10000", "application_name": "lrpilot"}

# One round trip. Rows are locked in key order, so that two replicas cannot deadlock.
_APPEND = """
WITH wanted AS (
    SELECT * FROM unnest(?::bigint[], ?::bigint[], ?::bigint[], ?::bigint[], ?::bytea[])
    AS w (run, revision, step, snapshot_step, snapshot)
), locked AS (
    SELECT run FROM heads WHERE run = ANY (?::bigint[]) ORDER BY run FOR UPDATE
), won AS (
    UPDATE heads h SET revision = h.revision + 1, step = w.step, seen = ?
    FROM wanted w JOIN locked USING (run) WHERE h.run = w.run AND h.revision = w.revision
    RETURNING w.run, w.snapshot_step, w.snapshot
), snapshotted AS (
    UPDATE snapshots s SET step = won.snapshot_step, snapshot = won.snapshot
    FROM won WHERE s.run = won.run AND won.snapshot IS NOT NULL
), appended AS (
    INSERT INTO history SELECT run, e.step, run, e.observation, e.decision, ?
    FROM unnest(?::bigint[], ?::bigint[], ?::bytea[], ?::bytea[])
    AS e (run, step, observation, decision) JOIN won USING (run)
)
SELECT run FROM wanted EXCEPT SELECT run FROM won
"""


class PostgresStore(Store):
    is_local = False
    cohort_size = 1  # The heap already keeps rows in the order of writing.
    column_types: ClassVar = {
        "serial": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
        "integer": "BIGINT",
        "blob": "BYTEA",
        "clustered": "",
    }

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._db: psycopg.Connection[Any] | None = None
        self._in_transaction = False

    @classmethod
    def open(cls, url: str) -> "PostgresStore":
        # libpq quotes the parts of a URL that it cannot read, and they may be a password.
        advice = "the PostgreSQL URL cannot be read; percent-encode special characters in it"
        try:
            settings = conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):
            raise InvalidInputError(advice) from None
        if any("@" in str(settings.get(part, "")) for part in ("host", "port", "dbname")):
            raise InvalidInputError(advice)
        store = cls({**DEFAULTS, **settings})
        try:
            with store.transaction():
                store.execute("SELECT pg_advisory_xact_lock(?)", SCHEMA_LOCK)
                tables = store.execute(
                    """SELECT tablename FROM pg_tables WHERE schemaname = current_schema()
                    AND tablename IN ('lrpilot', 'runs', 'heads', 'snapshots', 'history',
                    'doomed', 'policies', 'pins')"""
                )
                store._prepare_tables({name for (name,) in tables})
        except BaseException:
            store.close()
            raise
        return store

    def another(self) -> "PostgresStore":
        return PostgresStore(self._settings)

    def close(self) -> None:
        if self._db:
            self._db.close()

    def maintain(self) -> None:
        """Commits are durable already. This renews a broken connection before a user meets it."""
        self.execute("SELECT 1")

    def execute(self, sql: str, *values: Any) -> list[Any]:
        try:
            cursor = self._connected().execute(sql.replace("?", "%b"), values, binary=True)
            return cursor.fetchall() if cursor.description else []
        except psycopg.Error as error:
            raise self._failure(error) from None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            with self._connected().transaction():
                outer, self._in_transaction = self._in_transaction, True
                try:
                    yield
                finally:
                    self._in_transaction = outer
        except psycopg.Error as error:
            raise self._failure(error) from None

    def append(self, appends: Sequence[Append], now: float) -> set[int]:
        heads = [(a.key, a.revision, a.step, *(a.snapshot or (0, None))) for a in appends]
        steps = [(a.key, *step) for a in appends for step in a.steps]
        head_columns = [list(column) for column in zip(*heads, strict=True)]
        step_columns = [[step[column] for step in steps] or None for column in range(4)]
        rows = self.execute(_APPEND, *head_columns, head_columns[0], now, now, *step_columns)
        return {key for (key,) in rows}

    def _connected(self) -> psycopg.Connection[Any]:
        if self._db is None or (self._db.closed and not self._in_transaction):
            self._db = psycopg.connect(autocommit=True, **self._settings)
            # A frozen replica must not hold its locks for long, nor wait long on another's.
            self._db.execute(
                "SET statement_timeout = '30s'; SET idle_in_transaction_session_timeout = '10s'"
            )
        return self._db

    def _failure(self, error: psycopg.Error) -> StoreError:
        cause = str(error).partition("\n")[0]
        if password := self._settings.get("password"):
            cause = cause.replace(password, "***")
        damaged = isinstance(error, psycopg.errors.DataCorrupted | psycopg.errors.IndexCorrupted)
        return (DamageError if damaged else StoreError)(f"the PostgreSQL store failed: {cause}")
