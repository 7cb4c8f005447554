"""A run as the commands present it."""

from collections.abc import Sequence
from typing import Any

from lrpilot.cli.runs.text import ago, columns, json_text, number, printable, shorten
from lrpilot.core.signals import REPORTED
from lrpilot.v1 import service_pb2 as pb

PHASES = {
    pb.PHASE_LEARNING: "learning",
    pb.PHASE_SETTLED: "settled",
    pb.PHASE_DIVERGING: "diverging",
}
PRESENCES = {pb.PRESENCE_LIVE: "live", pb.PRESENCE_SILENT: "silent", pb.PRESENCE_CLOSED: "closed"}
HEADINGS = ("ID", "STATE", "CONTROLLER", "STEP", "RATE", "RETURN", "LOSS", "SEEN", "NAME")
SHORT_ID = 8  # Among 10,000 random ids, a given prefix is shared once in 400,000 times.
RANDOM_ID = 32
NAME_LENGTH = 100


def optional(message: Any, field: str) -> float | None:
    return getattr(message, field) if message.HasField(field) else None


def latest_return(run: pb.RunInfo) -> float | None:
    value = optional(run.latest.observation, "episode_return")
    return value if value == value else None  # NaN means that no episode ended.


def latest_signals(run: pb.RunInfo) -> dict[str, float | None]:
    values = {name: optional(run.latest.observation, name) for name in REPORTED}
    return values | {"episode_return": latest_return(run)}


def state(run: pb.RunInfo) -> str:
    """The phase of a live run, and otherwise why it is not live."""
    if run.presence == pb.PRESENCE_LIVE:
        return PHASES.get(run.latest.decision.phase, "live")
    return PRESENCES[run.presence]


def short_id(run_id: str) -> str:
    """Ids that trainers chose often differ only at their end, so they stay whole."""
    is_random = len(run_id) == RANDOM_ID and not run_id.strip("0123456789abcdef")
    return run_id[:SHORT_ID] if is_random else run_id


def title(run: pb.RunInfo, name_length: int = NAME_LENGTH) -> str:
    name = printable(shorten(run.spec.name, name_length))
    return f"{name} ({short_id(run.run_id)})" if name else short_id(run.run_id)


def progress(run: pb.RunInfo) -> str:
    step = run.latest.decision.step
    # A trainer may have extended its run since it started.
    return f"{step}/{run.spec.horizon}" if 0 < run.spec.horizon >= step else str(step)


def table(runs: Sequence[pb.RunInfo]) -> list[str]:
    return list(columns([HEADINGS, *map(_row, runs)]))


def record(run: pb.RunInfo) -> dict[str, Any]:
    """For JSON. Times are seconds since the Unix epoch."""
    spec, decision = run.spec, run.latest.decision
    return {
        "id": run.run_id,
        "name": json_text(spec.name),
        "state": state(run),
        "presence": PRESENCES[run.presence],
        "phase": PHASES.get(decision.phase),
        "controller": spec.controller,
        "options": {key: json_text(value) for key, value in sorted(spec.options.items())},
        "start_rate": spec.rate,
        "min_rate": optional(spec, "min_rate"),
        "max_rate": optional(spec, "max_rate"),
        "horizon": spec.horizon or None,
        "average": spec.average,
        "step": decision.step,
        "rate": decision.rate,
        "reason": json_text(decision.reason),
        "pinned_rate": optional(run, "pinned_rate"),
        "diagnostic": optional(decision, "diagnostic"),
        "threshold": optional(decision, "threshold"),
        "settled_since": decision.settled_since or None,
        **latest_signals(run),
        "parent_id": run.parent_id or None,
        "parent_step": run.parent_step if run.parent_id else None,
        "created": run.created,
        "last_seen": run.last_seen,
    }


def _row(run: pb.RunInfo) -> tuple[str, ...]:
    observation, pin = run.latest.observation, optional(run, "pinned_rate")
    return (
        short_id(run.run_id),
        state(run),
        run.spec.controller,
        progress(run),
        f"{number(pin)} pinned" if pin else number(run.latest.decision.rate),
        number(latest_return(run)),
        number(optional(observation, "loss")),
        ago(run.last_seen),
        printable(shorten(run.spec.name, NAME_LENGTH)),
    )
