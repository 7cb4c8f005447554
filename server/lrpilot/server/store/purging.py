"""Freeing what deleted runs held, in slices that are small in both rows and bytes."""

from bisect import bisect_left
from itertools import accumulate
from typing import Any

from lrpilot.server.store.base import Store, marks

SLICE_ROWS = 2000
SLICE_BYTES = 2**20


def purge(store: Store) -> bool:
    """Free one slice; False once there is none left."""
    rows = store.execute("SELECT cohort, step, run FROM doomed ORDER BY 2 DESC, 3 DESC LIMIT 1")
    if not rows:
        return False
    [(cohort, step, run)] = rows
    if step:
        store.atomically(lambda: _purge_history(store, cohort, (step, run)), frees_space=True)
    else:
        store.atomically(lambda: _purge_snapshots(store), frees_space=True)
    return True


def _purge_history(store: Store, cohort: int, top: tuple[int, int]) -> None:
    """Work down from `top`, a step and a run. Other runs' rows are read too, so they count."""
    # With `cohort = ?`, SQLite would read each whole row to see whether the cohort has ended.
    rows = store.execute(
        """SELECT cohort, step, run, length(observation) + length(decision) FROM history
        WHERE (cohort, step, run) <= (?, ?, ?) ORDER BY 1 DESC, 2 DESC, 3 DESC LIMIT ?""",
        *(cohort, *top, min(SLICE_ROWS, top[0] * store.cohort_size + 1)),
    )
    taken = _slice(rows)
    bottom = taken[-1][1:3] if taken and taken[-1][0] == cohort else (1, 0)
    store.execute(
        """DELETE FROM history WHERE cohort = ? AND (step, run) >= (?, ?)
        AND (step, run) <= (?, ?) AND run + 0 IN (SELECT run FROM doomed WHERE cohort = ?)""",
        *(cohort, *bottom, *top, cohort),
    )
    store.execute(
        """UPDATE doomed SET step = ? - CASE WHEN run < ? THEN 0 ELSE 1 END
        WHERE cohort = ? AND (step, run) >= (?, ?)""",
        *(*bottom, cohort, *bottom),
    )


def _purge_snapshots(store: Store) -> None:
    rows = store.execute(
        f"""SELECT run, coalesce(length(snapshot), 0) FROM doomed d
        LEFT JOIN snapshots USING (run) WHERE d.step = 0 ORDER BY run LIMIT {SLICE_ROWS}"""
    )
    keys = [key for key, _ in _slice(rows)]
    store.execute(f"DELETE FROM snapshots WHERE run IN {marks(keys)}", *keys)
    store.execute(f"DELETE FROM doomed WHERE run IN {marks(keys)}", *keys)


def _slice(rows: list[Any]) -> list[Any]:
    """The first rows, up to the one that fills a slice. A row's last value is its size."""
    sizes = list(accumulate(row[-1] for row in rows))
    return rows[: bisect_left(sizes, SLICE_BYTES) + 1]
