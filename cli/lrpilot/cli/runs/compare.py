"""`lrpilot runs compare`."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from lrpilot.cli.common import json_option, needs_extra, print_json
from lrpilot.cli.runs.describe import NAME_LENGTH, OUTCOMES, summary_record
from lrpilot.cli.runs.files import IMAGE_FILE, image_format
from lrpilot.cli.runs.selection import Filters, filter_options, pass_admin, utf8
from lrpilot.cli.runs.text import columns, count, json_text, json_texts, printable
from lrpilot.v1 import service_pb2 as pb

if TYPE_CHECKING:
    from lrpilot.admin import Admin
    from lrpilot.cli.runs.experiments import Experiment
    from lrpilot.sim.intervals import Interval

MAX_DRAWN = 100


@click.command()
@click.argument("names", metavar="[NAME]...", type=utf8, nargs=-1)
@click.option(
    "--by",
    type=utf8,
    multiple=True,
    metavar="LABEL",
    help="Split each experiment by this label. Repeat it for several.",
)
@filter_options
@click.option("-o", "--out", type=IMAGE_FILE, help="Also plot them, as .png, .svg or .pdf.")
@json_option
@pass_admin
def compare(
    admin: "Admin",
    names: tuple[str, ...],
    by: tuple[str, ...],
    filters: Filters,
    out: Path | None,
    as_json: bool,
) -> None:
    """Set experiments side by side, with 95% intervals over their seeds.

    Runs that share a NAME are its seeds, and a resumed run counts once.
    """
    from lrpilot.cli.runs.experiments import read_experiments

    if not (names or filters):
        raise click.UsageError("give the experiments' names, or options such as --search")
    if names and filters.name is not None:
        raise click.UsageError("give either NAME or --name")
    if out:
        needs_extra("sim")
        image_format(out)
    experiments = read_experiments(admin, names, filters, by, curves=bool(out))
    if out:
        _plot(experiments, out)
    if as_json:
        records = [_record(experiment) for experiment in experiments]
        print_json({"experiments": records, "file": out and click.format_filename(out)})
        return
    click.echo("\n".join(_table(experiments)))
    if out:
        click.echo(f"Plotted {count(len(experiments), 'experiment')} in {printable(str(out))}.")


def _plot(experiments: Sequence["Experiment"], out: Path) -> None:
    from lrpilot.cli.runs.bands import draw
    from lrpilot.cli.runs.drawing import save

    if len(experiments) > MAX_DRAWN:
        raise click.ClickException(f"that is more than {MAX_DRAWN} experiments to plot")
    save(lambda: draw(experiments), out)


def _table(experiments: Sequence["Experiment"]) -> list[str]:
    signals = [name for name in OUTCOMES if any(each.finals(name) for each in experiments)]
    headings = [f"FINAL {OUTCOMES[name].upper()} [95%]" for name in signals]
    rows = [["SEEDS", "STEPS", *headings, "SETTLED RATE [95%]", "NAME"]]
    for experiment in experiments:
        open_runs = sum(run.presence != pb.PRESENCE_CLOSED for run in experiment.runs)
        steps = [run.latest.decision.step for run in experiment.runs]
        rows.append(
            [
                f"{len(steps)} ({open_runs} open)" if open_runs else str(len(steps)),
                f"{min(steps)}-{max(steps)}" if min(steps) < max(steps) else str(steps[0]),
                *(_final_cell(experiment, name) for name in signals),
                _cell(experiment.settled_rate()),
                experiment.title(NAME_LENGTH),
            ]
        )
    return list(columns(rows))


def _final_cell(experiment: "Experiment", signal: str) -> str:
    cell, values = _cell(experiment.final(signal)), experiment.finals(signal)
    if diverged := sum(not math.isfinite(value) for value in values):
        return f"{cell} ({diverged} diverged)"
    return f"{cell} (of {len(values)})" if 0 < len(values) < len(experiment.runs) else cell


def _cell(interval: "Interval | None") -> str:
    return f"{interval:.4g}" if interval else "-"


def _record(experiment: "Experiment") -> dict[str, Any]:
    intervals = {f"final_{label}": experiment.final(name) for name, label in OUTCOMES.items()}
    intervals["settled_rate"] = experiment.settled_rate()
    return {
        "name": json_text(experiment.name),
        "labels": json_texts(experiment.labels),
        "seeds": len(experiment.runs),
        **{key: value and dataclasses.asdict(value) for key, value in intervals.items()},
        "runs": [
            {"id": run.run_id, "step": run.latest.decision.step, **summary_record(summary)}
            for run, summary in zip(experiment.runs, experiment.summaries, strict=True)
        ],
    }
