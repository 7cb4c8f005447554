"""Where runs are kept: SQLite or PostgreSQL behind one interface."""

from pathlib import Path

from lrpilot.core.errors import InvalidInputError
from lrpilot.server.store.base import Store


def open_store(location: str) -> Store:
    """Open, and create if need be, a SQLite file or a postgresql:// database."""
    if location.startswith(("postgresql://", "postgres://")):
        try:
            from lrpilot.server.store.postgres import PostgresStore
        except ImportError:
            raise InvalidInputError(
                'PostgreSQL needs the postgres extra: pip install ".[postgres]" in a clone'
            ) from None
        return PostgresStore.open(location)
    if "://" in location or "password=" in location:  # Not echoed: it may hold a password.
        raise InvalidInputError("the store must be a file's path or a postgresql:// URL")
    from lrpilot.server.store.sqlite import SqliteStore

    return SqliteStore.open(Path(location))
