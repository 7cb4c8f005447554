"""`lrpilot runs plot`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from lrpilot.cli.common import json_option, needs_extra, print_json
from lrpilot.cli.runs.files import IMAGE_FILE, image_format
from lrpilot.cli.runs.selection import Filters, choose, filter_options, pass_admin, runs_argument
from lrpilot.cli.runs.text import count, printable

if TYPE_CHECKING:
    from lrpilot.admin import Admin

MAX_RUNS = 100


@click.command()
@runs_argument
@filter_options
@click.option("-o", "--out", type=IMAGE_FILE, default="runs.png", help="A .png, .svg or .pdf file.")
@json_option
@pass_admin
def plot(
    admin: "Admin", references: tuple[str, ...], filters: Filters, out: Path, as_json: bool
) -> None:
    """Draw runs' rate, diagnostic and return, with cuts, pins and advice.

    Loss and KL get panels too, where a run reported them.
    """
    needs_extra("sim")
    image_format(out)
    runs = choose(admin, references, filters, most=MAX_RUNS)

    from lrpilot.cli.runs.drawing import save
    from lrpilot.cli.runs.figure import draw
    from lrpilot.cli.runs.traces import read_traces

    traces = read_traces(admin, runs)
    if not traces:
        raise click.ClickException("there are no steps to plot yet")
    save(lambda: draw(traces), out)
    if as_json:
        drawn = [trace.record() for trace in traces]
        print_json({"file": click.format_filename(out), "runs": drawn})
    else:
        click.echo(f"Plotted {count(len(traces), 'run')} in {printable(str(out))}.")
