"""Reads of a few of a run's steps, whose cost does not grow with the run."""

from collections.abc import Sequence
from typing import NamedTuple

from lrpilot.server.store.base import Store, value_rows

_BACKWARD = """FROM history WHERE cohort = {cohort} AND run = {run} AND step > {after}
    AND step <= {through} ORDER BY step DESC"""
_LATEST = _BACKWARD.format(cohort="?", run="?", after="?", through="?")
# Subqueries, not a join, so that no planner can choose to read the whole run.
_NEAREST = _BACKWARD.format(cohort="?", run="?", after="?", through="wanted.target")


class Span(NamedTuple):
    """The steps of the run with this key, from past `after` to `through`."""

    key: int
    after: int
    through: int


def latest_observations(store: Store, span: Span, limit: int) -> list[tuple[int, bytes]]:
    """Steps with their observations, newest first."""
    return store.execute(
        f"SELECT step, observation {_LATEST} LIMIT ?", span.key // store.cohort_size, *span, limit
    )


def nearest(
    store: Store, span: Span, targets: Sequence[int], *, observations: bool
) -> list[tuple[bytes, bytes]]:
    """The decision at or before each target, in no order, and its observation or b""."""
    columns = ("decision", "observation") if observations else ("decision",)
    rows = store.execute(
        f"""WITH wanted (target) AS ({value_rows([(target,) for target in targets])})
        SELECT {", ".join(f"(SELECT {column} {_NEAREST} LIMIT 1)" for column in columns)}
        FROM wanted""",
        *targets,
        *(span.key // store.cohort_size, span.key, span.after) * len(columns),
    )
    return [(row[0], row[1] if observations else b"") for row in rows if row[0] is not None]
