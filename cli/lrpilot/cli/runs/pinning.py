"""`lrpilot runs pin` and `unpin`."""

import contextlib
import math
from typing import TYPE_CHECKING

import click

from lrpilot.cli.common import json_option, print_json
from lrpilot.cli.runs.describe import record, title
from lrpilot.cli.runs.selection import Filters, choose, filter_options, pass_admin, utf8
from lrpilot.cli.runs.text import ago, count
from lrpilot.core.errors import InvalidInputError, NotFoundError, PreconditionError, ServiceError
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
@click.argument("references", metavar="[RUN]", type=utf8, nargs=-1)
@click.argument("rate", type=_rate)
@filter_options
@json_option
@pass_admin
def pin(
    admin: "Admin", references: tuple[str, ...], rate: float, filters: Filters, as_json: bool
) -> None:
    """Override the rate of a run, or of all open runs that pass the filters, until `unpin`.

    The pin holds from the run's next step on, or within half a second if its steps are quick,
    and through restarts of the service.
    """
    _steer(admin, references, filters, rate, as_json)


@click.command()
@click.argument("references", metavar="[RUN]", type=utf8, nargs=-1)
@filter_options
@json_option
@pass_admin
def unpin(admin: "Admin", references: tuple[str, ...], filters: Filters, as_json: bool) -> None:
    """Hand the rate back to the controller, in a run or all open runs that pass the filters."""
    _steer(admin, references, filters, None, as_json)


def _steer(
    admin: "Admin", references: tuple[str, ...], filters: Filters, rate: float | None, as_json: bool
) -> None:
    if len(references) > 1:
        raise click.UsageError(
            f"give one RUN, or filters, not {' and '.join(map(repr, references))}"
        )
    runs = choose(admin, references, filters)
    if references:
        _steer_one(admin, references[0], runs[0], rate, as_json)
    else:
        _steer_all(admin, runs, rate, as_json)


def _steer_one(
    admin: "Admin", reference: str, run: pb.RunInfo, rate: float | None, as_json: bool
) -> None:
    """By name it also reaches the branches without a step, as any of them may be the trainer's."""
    outcome = _set_pin(admin, run, rate)
    if reference == run.spec.name != run.run_id:
        for branch in admin.idle_branches(run):
            with contextlib.suppress(ServiceError, InvalidInputError):  # Closed, or other bounds.
                admin.pin(branch.run_id, rate)
    if as_json:
        print_json(record(run))
    else:
        click.echo(outcome)


def _steer_all(admin: "Admin", runs: list[pb.RunInfo], rate: float | None, as_json: bool) -> None:
    """A run that refuses does not keep the others from being steered."""
    steered, refused = [], {}
    for run in (run for run in runs if run.presence != pb.PRESENCE_CLOSED):
        try:
            outcome = _set_pin(admin, run, rate)
        except (NotFoundError, PreconditionError, InvalidInputError) as refusal:
            refused[run.run_id] = str(refusal)
            click.echo(f"Left {title(run)} as it was: {refusal}.", err=True)
            continue
        steered.append(run)
        if not as_json:
            click.echo(outcome)
    if not (steered or refused):
        raise click.ClickException("every run that matches is closed")
    if as_json:
        print_json({"runs": [record(run) for run in steered], "refused": refused})
    if refused:
        raise click.ClickException(
            f"{len(refused):,} of {count(len(steered) + len(refused), 'run')} refused"
        )


def _set_pin(admin: "Admin", run: pb.RunInfo, rate: float | None) -> str:
    """Brings `run` up to date, and says what happened."""
    admin.pin(run.run_id, rate)
    if rate:
        run.pinned_rate = rate
        outcome = f"Pinned {title(run)} at {rate} from its next step on."
    elif run.HasField("pinned_rate"):
        run.ClearField("pinned_rate")
        outcome = f"Unpinned {title(run)}; {run.spec.controller} decides from its next step on."
    else:
        outcome = f"Run {title(run)} was not pinned."
    if run.presence == pb.PRESENCE_SILENT:
        return f"{outcome} It is silent: last seen {ago(run.last_seen)}."
    return outcome
