"""`lrpilot runs show`."""

import datetime
from typing import TYPE_CHECKING, Any

import click

from lrpilot.cli.common import json_option, print_json
from lrpilot.cli.runs import describe
from lrpilot.cli.runs.describe import optional
from lrpilot.cli.runs.selection import pass_admin, run_argument
from lrpilot.cli.runs.text import ago, assignments, columns, json_text, number, printable
from lrpilot.core.signals import REPORTED
from lrpilot.v1 import service_pb2 as pb

if TYPE_CHECKING:
    from lrpilot.admin import Admin


@click.command()
@run_argument
@json_option
@pass_admin
def show(admin: "Admin", reference: str, as_json: bool) -> None:
    """Show a run's settings, its latest step, what it has come to, and why."""
    run = admin.find(reference)
    summary = admin.summaries([run], timeline=True)[run.run_id]
    if as_json:
        print_json(describe.record(run) | describe.summary_record(summary) | _timeline(summary))
        return
    facts = [(key, text) for key, text in _facts(run, summary).items() if text]
    if summary.timeline:
        facts += [("", ""), ("STEPS", "REASONS" + " (of a sample)" * summary.timeline_sampled)]
        facts += map(_stretch_row, summary.timeline)
    click.echo("\n".join(columns([(key, printable(text)) for key, text in facts])))


def _facts(run: pb.RunInfo, summary: pb.RunSummary) -> dict[str, str]:
    spec, decision = run.spec, run.latest.decision
    results = {
        "settled rate": optional(summary, "settled_rate"),
        **{f"recent {label}": summary.recent.get(key) for key, label in describe.OUTCOMES.items()},
    }
    details = {
        "pinned rate": optional(run, "pinned_rate"),
        "diagnostic": optional(decision, "diagnostic"),
        "threshold": optional(decision, "threshold"),
        **{REPORTED[name].label: value for name, value in describe.latest_signals(run).items()},
        "start rate": spec.rate,
        "min rate": optional(spec, "min_rate"),
        "max rate": optional(spec, "max_rate"),
    }
    return {
        "name": spec.name,
        "labels": assignments(spec.labels),
        "id": run.run_id,
        "state": describe.state(run),
        "controller": describe.controller(run),
        "options": assignments(spec.options),
        **_numbers(results),
        "advice": describe.advice_line(run),
        **_numbers({"advised rate": optional(decision, "advice")}),
        "step": describe.progress(run),
        "rate": number(decision.rate),
        "reason": decision.reason,
        "settled since": f"step {decision.settled_since}" if decision.settled_since else "",
        **_numbers(details),
        "branched from": run.parent_id and f"{run.parent_id} at step {run.parent_step}",
        "started": _moment(run.created),
        "last seen": _moment(run.last_seen),
    }


def _numbers(values: dict[str, float | None]) -> dict[str, str]:
    return {key: number(value) for key, value in values.items() if value is not None}


def _timeline(summary: pb.RunSummary) -> dict[str, Any]:
    stretches = [
        {
            "first": stretch.first_step,
            "last": stretch.last_step,
            "reasons": [{"reason": json_text(text), "steps": n} for text, n in _ranked(stretch)],
        }
        for stretch in summary.timeline
    ]
    return {"timeline": stretches, "timeline_sampled": summary.timeline_sampled}


def _stretch_row(stretch: pb.Stretch) -> tuple[str, str]:
    first, last, reasons = stretch.first_step, stretch.last_step, _ranked(stretch)
    counted = "; ".join(f"{reason} ({steps:,})" for reason, steps in reasons)
    return f"{first}-{last}" if first < last else str(first), counted if reasons[1:] else reasons[
        0
    ][0]


def _ranked(stretch: pb.Stretch) -> list[tuple[str, int]]:
    return sorted(stretch.reasons.items(), key=lambda pair: (-pair[1], pair[0]))


def _moment(seconds: float) -> str:
    local = datetime.datetime.fromtimestamp(seconds).astimezone()
    return f"{local:%Y-%m-%d %H:%M:%S %Z} ({ago(seconds)})"
