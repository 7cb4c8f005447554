"""Runs that an integration starts, and closes so that the service does not see them go silent."""

import _thread
import atexit
import weakref
from collections.abc import Mapping
from typing import Any

from lrpilot.run import Run, start

_owned: set[Run] = set()


def start_for(owner: object, arguments: dict[str, Any]) -> Run:
    """A neural network's run, closed once `owner` is collected, or else at exit."""
    arguments = {**arguments, "learner": arguments.get("learner")}
    options = arguments.get("options") or {}
    if isinstance(options, Mapping):
        learners = {arguments["learner"], options.get("learner")}
        if learners <= {None, "unknown"}:  # It is not linear, so it needs no opening.
            arguments |= {"learner": "network", "options": {**options, "learner": None}}
    run = start(**arguments)
    _owned.add(run)
    # In a thread, because the collector may interrupt code that holds gRPC's locks.
    weakref.finalize(owner, _thread.start_new_thread, _close, (run,)).atexit = False
    return run


def _close(run: Run) -> None:
    run.close()
    _owned.discard(run)


@atexit.register
def _close_all() -> None:
    for run in _owned.copy():
        _close(run)
