"""`lrpilot runs show`."""

import datetime
from typing import TYPE_CHECKING

import click

from lrpilot.cli.common import json_option, print_json
from lrpilot.cli.runs.describe import latest_signals, optional, progress, record, state
from lrpilot.cli.runs.selection import pass_admin, run_argument
from lrpilot.cli.runs.text import ago, columns, number, printable
from lrpilot.core.signals import REPORTED
from lrpilot.v1 import service_pb2 as pb

if TYPE_CHECKING:
    from lrpilot.admin import Admin


@click.command()
@run_argument
@json_option
@pass_admin
def show(admin: "Admin", reference: str, as_json: bool) -> None:
    """Show a run's settings and its latest step."""
    run = admin.find(reference)
    if as_json:
        print_json(record(run))
    else:
        facts = _facts(run).items()
        click.echo("\n".join(columns([(key, printable(text)) for key, text in facts if text])))


def _facts(run: pb.RunInfo) -> dict[str, str]:
    spec, decision = run.spec, run.latest.decision
    numbers = {
        "pinned rate": optional(run, "pinned_rate"),
        "diagnostic": optional(decision, "diagnostic"),
        "threshold": optional(decision, "threshold"),
        **{REPORTED[name].label: value for name, value in latest_signals(run).items()},
        "start rate": spec.rate,
        "min rate": optional(spec, "min_rate"),
        "max rate": optional(spec, "max_rate"),
    }
    return {
        "name": spec.name,
        "id": run.run_id,
        "state": state(run),
        "controller": spec.controller,
        "options": ", ".join(f"{key}={value}" for key, value in sorted(spec.options.items())),
        "step": progress(run),
        "rate": number(decision.rate),
        "reason": decision.reason,
        "settled since": f"step {decision.settled_since}" if decision.settled_since else "",
        **{key: number(value) for key, value in numbers.items() if value is not None},
        "branched from": run.parent_id and f"{run.parent_id} at step {run.parent_step}",
        "started": _moment(run.created),
        "last seen": _moment(run.last_seen),
    }


def _moment(seconds: float) -> str:
    local = datetime.datetime.fromtimestamp(seconds).astimezone()
    return f"{local:%Y-%m-%d %H:%M:%S %Z} ({ago(seconds)})"
