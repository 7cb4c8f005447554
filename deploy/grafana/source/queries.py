"""PromQL for runs. After a run moves, two replicas report it for a while."""

from lrpilot.server.engine.catalog import SILENT_AFTER_SECONDS

SILENT = 4  # Follows the values of lrpilot_run_phase.
STATES = {
    1: ("learning", "blue"),
    2: ("settled", "green"),
    3: ("diverging", "red"),
    SILENT: ("silent", "orange"),
}


def freshest(series: str, selector: str = "") -> str:
    """Only the series from the replica that last heard from each run."""
    silence = f"lrpilot_run_silence_seconds{selector}"
    return (
        f"{series} and on (instance, run_id) topk by (run_id) (1, timestamp({silence}) - {silence})"
    )


def gauge(name: str, selector: str = "") -> str:
    """One series for each run, however many replicas report it."""
    series = freshest(f"lrpilot_run_{name}{selector}", selector)
    return f"max by (run, run_id, controller) ({series})"


def state(selector: str = "") -> str:
    """A key of STATES for each run."""
    silence = f"min by (run, run_id, controller) (lrpilot_run_silence_seconds{selector})"
    silent = f"({silence} > {SILENT_AFTER_SECONDS:g}) * 0 + {SILENT}"
    return f"({silent} or {gauge('phase', selector)})"
