"""Closes the runs that an integration starts, so that the service does not see them go silent."""

import _thread
import atexit
import weakref

from lrpilot.run import Run

_owned: set[Run] = set()


def close_with(owner: object, run: Run) -> None:
    """Close `run` once `owner` is collected, or at the latest when the interpreter exits."""
    _owned.add(run)
    # In a thread, because the collector may interrupt code that holds gRPC's locks.
    weakref.finalize(owner, _thread.start_new_thread, _close, (run,)).atexit = False


def _close(run: Run) -> None:
    run.close()
    _owned.discard(run)


@atexit.register
def _close_all() -> None:
    for run in _owned.copy():
        _close(run)
