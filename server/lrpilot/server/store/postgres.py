"""The store that replicas share.

It keeps nothing in a session, neither settings nor prepared statements, because a pooler such as
PgBouncer may give each transaction another one.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from lrpilot.core.errors import InvalidInputError
from lrpilot.server.store.base import Store, marks
from lrpilot.server.store.postgres_connection import ImpatientConnection
from lrpilot.server.store.records import Append, DamageError, Head, NoRoomError, StoreError

T = TypeVar("T")

SCHEMA_LOCK = 0x6C7270696C6F74  # "lrpilot"; replicas that start together create the tables once.
DEFAULTS = {
    "application_name": "lrpilot",
    "connect_timeout": "3",
    "target_session_attrs": "read-write",  # Of several hosts, the primary.
    "tcp_user_timeout": "10000",
}
_FAILURES: dict[type[psycopg.Error], type[StoreError]] = {
    psycopg.errors.DataCorrupted: DamageError,
    psycopg.errors.IndexCorrupted: DamageError,
    psycopg.errors.DiskFull: NoRoomError,
}

# One round trip. Rows are locked in key order, so that two replicas cannot deadlock.
# A function keeps its plan as a prepared statement would; planning costs as much as running it.
# Databases hold it, so a change needs a new name.
_CREATE_APPEND = """
CREATE FUNCTION lrpilot_append(
    keys bigint[], revisions bigint[], last_steps bigint[], snapshot_steps bigint[], states bytea[],
    step_keys bigint[], steps bigint[], observations bytea[], decisions bytea[], stored_at float8
) RETURNS SETOF bigint LANGUAGE plpgsql AS $$ BEGIN RETURN QUERY
WITH wanted AS (
    SELECT * FROM unnest(keys, revisions, last_steps, snapshot_steps, states)
    AS w (run, revision, step, snapshot_step, snapshot)
), locked AS (
    SELECT run FROM heads WHERE run = ANY (keys) ORDER BY run FOR UPDATE
), won AS (
    UPDATE heads h SET revision = h.revision + 1, step = w.step, seen = stored_at
    FROM wanted w JOIN locked USING (run) WHERE h.run = w.run AND h.revision = w.revision
    RETURNING w.run, w.snapshot_step, w.snapshot
), snapshotted AS (
    UPDATE snapshots s SET step = won.snapshot_step, snapshot = won.snapshot
    FROM won WHERE s.run = won.run AND won.snapshot IS NOT NULL
), appended AS (
    INSERT INTO history SELECT run, e.step, run, e.observation, e.decision, stored_at
    FROM unnest(step_keys, steps, observations, decisions)
    AS e (run, step, observation, decision) JOIN won USING (run)
)
SELECT run FROM wanted EXCEPT SELECT run FROM won;
END $$
"""
_APPEND = """SELECT lrpilot_append(
    ?::bigint[], ?::bigint[], ?::bigint[], ?::bigint[], ?::bytea[],
    ?::bigint[], ?::bigint[], ?::bytea[], ?::bytea[], ?)"""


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
            store.atomically(store._prepare)
        except BaseException:
            store.close()
            raise
        return store

    def reader(self) -> "PostgresStore":
        return PostgresStore(self._settings)

    def close(self) -> None:
        if self._db:
            self._db.close()

    def maintain(self) -> None:
        """Commits are durable already. This drops a dead or demoted host before a user meets it."""
        if self.execute("SHOW transaction_read_only") == [("on",)]:
            self.close()

    def execute(self, sql: str, *values: Any) -> list[Any]:
        try:
            cursor = self._connected().execute(sql.replace("?", "%b"), values, binary=True)
            return cursor.fetchall() if cursor.description else []
        except psycopg.Error as error:
            raise self._failure(error) from None

    def atomically(self, job: Callable[[], T], *, frees_space: bool = False) -> T:
        if self._in_transaction:
            return job()
        try:
            with self._connected().transaction():
                self._in_transaction = True
                # A frozen replica must not hold its locks for long.
                self.execute("SET LOCAL idle_in_transaction_session_timeout = '10s'")
                return job()
        except psycopg.Error as error:
            raise self._failure(error) from None
        finally:
            self._in_transaction = False

    def append(self, appends: Sequence[Append], now: float) -> set[int]:
        heads = [(a.key, a.revision, a.step, *(a.snapshot or (0, None))) for a in appends]
        steps = [(a.key, *step) for a in appends for step in a.steps]
        head_columns = [list(column) for column in zip(*heads, strict=True)]
        step_columns = [[step[column] for step in steps] or None for column in range(4)]
        rows = self.execute(_APPEND, *head_columns, *step_columns, now)
        return {key for (key,) in rows}

    def delete(self, *heads: Head) -> set[int]:
        def outright() -> set[int]:
            keys = self._remove(heads)
            self.execute(f"DELETE FROM snapshots WHERE run IN {marks(keys)}", *keys)
            self.execute(f"DELETE FROM history WHERE cohort IN {marks(keys)}", *keys)
            return keys

        try:
            return super().delete(*heads)
        except NoRoomError:  # Leaving the work for later takes a new row, and this takes none.
            return self.atomically(outright)

    def _prepare(self) -> None:
        self.execute("SELECT pg_advisory_xact_lock(?)", SCHEMA_LOCK)
        tables = self.execute(
            """SELECT tablename FROM pg_tables WHERE schemaname = current_schema()
            AND tablename IN ('lrpilot', 'runs', 'heads', 'snapshots', 'history',
            'doomed', 'policies', 'pins')"""
        )
        self._prepare_tables({name for (name,) in tables})
        if not self.execute(
            """SELECT 1 FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
            WHERE nspname = current_schema() AND proname = 'lrpilot_append'"""
        ):
            self.execute(_CREATE_APPEND)

    def _connected(self) -> psycopg.Connection[Any]:
        if self._db is None or (self._db.closed and not self._in_transaction):
            self._db = ImpatientConnection.connect(
                autocommit=True, prepare_threshold=None, **self._settings
            )
        return self._db

    def _failure(self, error: psycopg.Error) -> StoreError:
        if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
            self.close()  # Another host may be the primary now.
        cause = str(error).partition("\n")[0]
        if password := self._settings.get("password"):
            cause = cause.replace(password, "***")
        kind = _FAILURES.get(type(error), StoreError)
        return kind(f"the PostgreSQL store failed: {cause}")
