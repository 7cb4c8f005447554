"""A run as the commands present it."""

from collections.abc import Mapping, Sequence
from typing import Any

from lrpilot.cli.runs.text import (
    ago,
    assignments,
    columns,
    json_text,
    json_texts,
    number,
    printable,
    shorten,
)
from lrpilot.core import advice
from lrpilot.core.signals import REPORTED
from lrpilot.v1 import service_pb2 as pb

PHASES = {
    pb.PHASE_LEARNING: "learning",
    pb.PHASE_SETTLED: "settled",
    pb.PHASE_DIVERGING: "diverging",
}
PRESENCES = {pb.PRESENCE_LIVE: "live", pb.PRESENCE_SILENT: "silent", pb.PRESENCE_CLOSED: "closed"}
OUTCOMES = {"episode_return": "return", "loss": "loss"}  # Those in a summary, by their labels.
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


def controller(run: pb.RunInfo) -> str:
    return f"{run.spec.controller} (advice)" if run.spec.advise else run.spec.controller


def advice_line(run: pb.RunInfo) -> str:
    return advice.summary(run.spec, run.latest.decision)


def advice_record(run: pb.RunInfo) -> Any:
    return json_text(line) if (line := advice_line(run)) else None


def table(
    runs: Sequence[pb.RunInfo], summaries: Mapping[str, pb.RunSummary] | None = None
) -> list[str]:
    rows = [_row(run, summaries[run.run_id] if summaries else None) for run in runs]
    headings = [key for key in rows[0] if key != "LABELS" or any(row[key] for row in rows)]
    return list(columns([headings, *([row[key] for key in headings] for row in rows)]))


def summary_record(summary: pb.RunSummary) -> dict[str, float | None]:
    recent = {f"recent_{label}": summary.recent.get(name) for name, label in OUTCOMES.items()}
    return {**recent, "settled_rate": optional(summary, "settled_rate")}


def record(run: pb.RunInfo) -> dict[str, Any]:
    """For JSON. Times are seconds since the Unix epoch."""
    spec, decision = run.spec, run.latest.decision
    return {
        "id": run.run_id,
        "name": json_text(spec.name),
        "labels": json_texts(spec.labels),
        "state": state(run),
        "presence": PRESENCES[run.presence],
        "phase": PHASES.get(decision.phase),
        "controller": spec.controller,
        "options": json_texts(spec.options),
        "start_rate": spec.rate,
        "min_rate": optional(spec, "min_rate"),
        "max_rate": optional(spec, "max_rate"),
        "horizon": spec.horizon or None,
        "average": spec.average,
        "advise": spec.advise,
        "step": decision.step,
        "rate": decision.rate,
        "reason": json_text(decision.reason),
        "pinned_rate": optional(run, "pinned_rate"),
        "advice": optional(decision, "advice"),
        "advice_summary": advice_record(run),
        "diagnostic": optional(decision, "diagnostic"),
        "threshold": optional(decision, "threshold"),
        "settled_since": decision.settled_since or None,
        **latest_signals(run),
        "parent_id": run.parent_id or None,
        "parent_step": run.parent_step if run.parent_id else None,
        "created": run.created,
        "last_seen": run.last_seen,
    }


def _row(run: pb.RunInfo, summary: pb.RunSummary | None) -> dict[str, str]:
    spec = run.spec
    row = {
        "ID": short_id(run.run_id),
        "STATE": state(run),
        "CONTROLLER": controller(run),
        "STEP": progress(run),
    }
    if summary:
        pin = run.presence != pb.PRESENCE_CLOSED and run.pinned_rate
        row["RATE"] = f"{number(pin)} pinned" if pin else number(optional(summary, "settled_rate"))
        row |= {label.upper(): number(summary.recent.get(name)) for name, label in OUTCOMES.items()}
    return row | {
        "SEEN": ago(run.last_seen),
        "NAME": printable(shorten(spec.name, NAME_LENGTH)),
        "LABELS": printable(shorten(assignments(spec.labels), NAME_LENGTH)),
    }
