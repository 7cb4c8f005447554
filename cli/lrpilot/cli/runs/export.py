"""`lrpilot runs export`."""

import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from lrpilot.cli.common import json_option, print_json
from lrpilot.cli.runs.files import OUT_FILE, replacing
from lrpilot.cli.runs.formats import Csv, JsonLines
from lrpilot.cli.runs.selection import Filters, choose, filter_options, pass_admin, runs_argument
from lrpilot.cli.runs.text import count, printable

if TYPE_CHECKING:
    from lrpilot.admin import Admin

SUFFIXES = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}


@click.command()
@runs_argument
@filter_options
@click.option("--all", "everything", is_flag=True, help="Every run.")
@click.option("-o", "--out", type=OUT_FILE, default="-", help="The file; - is standard output.")
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["csv", "jsonl"]),
    help="[default: by the file's suffix; otherwise csv, or jsonl with --json]",
)
@click.option("--own-steps", is_flag=True, help="Leave out the steps that a branch inherited.")
@json_option
@pass_admin
def export(
    admin: "Admin",
    references: tuple[str, ...],
    filters: Filters,
    everything: bool,
    out: Path,
    format_name: str | None,
    own_steps: bool,
    as_json: bool,
) -> None:
    """Stream every step of some runs as CSV or JSON Lines."""
    runs = choose(admin, references, filters, everything=everything)
    format_name = format_name or SUFFIXES.get(out.suffix.lower(), "jsonl" if as_json else "csv")
    to_file, steps = str(out) != "-", 0
    with replacing(out) if to_file else contextlib.nullcontext(sys.stdout.buffer) as stream:
        writer = Csv(stream, runs) if format_name == "csv" else JsonLines(stream)
        for run, chunk in admin.steps(runs, inherited=not own_steps):
            writer.write(run, chunk)
            steps += len(chunk.steps)
        stream.flush()  # Here, a reader that has left ends the command quietly.
    if to_file and as_json:
        path = click.format_filename(out)
        print_json({"file": path, "format": format_name, "runs": len(runs), "steps": steps})
    elif to_file:
        amount = f"{count(steps, 'step')} of {count(len(runs), 'run')}"
        click.echo(f"Wrote {amount} to {printable(str(out))}.")
