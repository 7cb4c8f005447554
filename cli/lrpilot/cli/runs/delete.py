"""`lrpilot runs delete`."""

import re
import sys
import time
from typing import TYPE_CHECKING

import click

from lrpilot.cli.common import json_option, print_json
from lrpilot.cli.runs.describe import table
from lrpilot.cli.runs.selection import find_all, pass_admin, runs_argument
from lrpilot.cli.runs.text import UNIT_SECONDS, count
from lrpilot.v1 import service_pb2 as pb

if TYPE_CHECKING:
    from lrpilot.admin import Admin

AGE = re.compile(r"(\d+(?:\.\d+)?) ?([smhdw])")
PREVIEW = 10
LIVE_ADVICE = "a run can be deleted once it is closed, or has been silent for ten minutes"


def _seconds(text: str) -> float:
    if not (age := AGE.fullmatch(text)):
        raise ValueError(f"{text!r} is not an age such as 45s, 90m, 12h, 30d or 2w")
    return float(age[1]) * UNIT_SECONDS[age[2]]


@click.command()
@runs_argument
@click.option(
    "--older-than",
    type=_seconds,
    metavar="AGE",
    help="Every run last seen longer ago than this, such as 12h or 30d.",
)
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@json_option
@pass_admin
def delete(
    admin: "Admin", references: tuple[str, ...], older_than: float | None, yes: bool, as_json: bool
) -> None:
    """Delete runs and their history. Live runs are spared."""
    if bool(references) == (older_than is not None):
        raise click.UsageError("give either the runs to delete or --older-than")
    parents: list[str] = []
    if older_than is None:
        chosen = find_all(admin, references)
    else:
        chosen, parents = _old_runs(admin, time.time() - older_than)
    doomed = [run for run in chosen if run.presence != pb.PRESENCE_LIVE]
    if doomed and not yes:
        _confirm(doomed)
    outcome = admin.delete(run.run_id for run in doomed)
    deleted = list(outcome.deleted_ids)
    live = [run.run_id for run in chosen if run.presence == pb.PRESENCE_LIVE]
    live += outcome.spared_ids  # These woke up in the meantime.

    if as_json:
        print_json({"deleted": deleted, "spared": live, "kept_for_branches": parents})
    else:
        click.echo(f"Deleted {count(len(deleted), 'run')}.")
        if parents:
            click.echo(f"Kept {count(len(parents), 'run')} that newer runs branched from.")
        if live and not references:
            click.echo(f"Spared {count(len(live), 'live run')}.")
    if live and references:
        raise click.ClickException(f"still live: {', '.join(live)}; {LIVE_ADVICE}")


def _old_runs(admin: "Admin", cutoff: float) -> tuple[list[pb.RunInfo], list[str]]:
    """Old runs, and apart from them the ids of those that hold a remaining run's first steps."""
    old = {run.run_id: run for run in admin.runs(seen_before=cutoff)}
    if not old:
        return [], []
    wanted = [
        run.parent_id
        for run in admin.runs()
        if run.run_id not in old or run.presence == pb.PRESENCE_LIVE
    ]
    parents = []
    while wanted:
        if parent := old.pop(wanted.pop(), None):
            parents.append(parent.run_id)
            wanted.append(parent.parent_id)
    return list(old.values()), parents


def _confirm(runs: list[pb.RunInfo]) -> None:
    these = count(len(runs), "run")
    if not sys.stdin.isatty():
        raise click.ClickException(f"there is no terminal to ask on; pass --yes to delete {these}")
    lines = table(runs[:PREVIEW])
    if len(runs) > PREVIEW:
        lines.append(f"and {len(runs) - PREVIEW:,} more")
    click.echo("\n".join(lines), err=True)
    click.confirm(f"Delete {these} for good?", abort=True, err=True)
