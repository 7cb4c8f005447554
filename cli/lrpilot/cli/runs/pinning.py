"""`lrpilot runs pin` and `unpin`."""

import contextlib
import math
from typing import TYPE_CHECKING

import click

from lrpilot.cli.common import json_option, print_json
from lrpilot.cli.runs.describe import record, title
from lrpilot.cli.runs.selection import pass_admin, run_argument
from lrpilot.cli.runs.text import ago
from lrpilot.core.errors import InvalidInputError, ServiceError
from lrpilot.v1 import service_pb2 as pb

if TYPE_CHECKING:
    from lrpilot.admin import Admin


def _rate(text: str) -> float:
    try:
        rate = float(text.replace("−", "-"))  # The minus sign that a paste from a paper brings.
    except ValueError:
        rate = math.nan
    if not 0 < rate < math.inf:
        raise ValueError(f"{text!r} is not a positive, finite number such as 3e-4 or 0.01")
    return rate


# Unknown options become arguments, so that -0.1 is refused as a rate and not as the option -0.
@click.command(context_settings={"ignore_unknown_options": True})
@run_argument
@click.argument("rate", type=_rate)
@json_option
@pass_admin
def pin(admin: "Admin", reference: str, rate: float, as_json: bool) -> None:
    """Override a run's rate until `unpin`.

    The pin holds from the run's next step on, or within half a second if its steps are quick,
    and through restarts of the service.
    """
    run = _set_pin(admin, reference, rate)
    run.pinned_rate = rate
    _report(run, f"Pinned {title(run)} at {rate} from its next step on.", as_json)


@click.command()
@run_argument
@json_option
@pass_admin
def unpin(admin: "Admin", reference: str, as_json: bool) -> None:
    """Hand a run's rate back to its controller."""
    run = _set_pin(admin, reference, None)
    if run.HasField("pinned_rate"):
        outcome = f"Unpinned {title(run)}; {run.spec.controller} decides from its next step on."
    else:
        outcome = f"Run {title(run)} was not pinned."
    run.ClearField("pinned_rate")
    _report(run, outcome, as_json)


def _set_pin(admin: "Admin", reference: str, rate: float | None) -> pb.RunInfo:
    """By name it also reaches the branches without a step, as any of them may be the trainer's."""
    run = admin.find(reference)
    admin.pin(run.run_id, rate)
    if reference == run.spec.name != run.run_id:
        for branch in admin.idle_branches(run):
            with contextlib.suppress(ServiceError, InvalidInputError):  # Closed, or other bounds.
                admin.pin(branch.run_id, rate)
    return run


def _report(run: pb.RunInfo, outcome: str, as_json: bool) -> None:
    if as_json:
        print_json(record(run))
    elif run.presence == pb.PRESENCE_SILENT:
        click.echo(f"{outcome} It is silent: last seen {ago(run.last_seen)}.")
    else:
        click.echo(outcome)
