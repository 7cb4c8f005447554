"""Measures `auto` against swept schedules, and prints the tables of docs/results/auto.md.

Run it as `python -m benchmarks.auto [STUDY]...`. It needs the bench extra and torch.
Finished runs are kept in OUT/auto, so a second call goes on where the first was stopped.
"""

from pathlib import Path

import click

from benchmarks.auto import control, harm, language, least_squares, plot, supervised, td
from benchmarks.auto.jobs import Jobs
from lrpilot.cli import sim_options

STUDIES = {
    "td": td,
    "supervised": supervised,
    "transformers": language,
    "harm": harm,
    "least-squares": least_squares,
    "control": control,
    "plot": plot,
}


@click.command(help=__doc__)
@click.argument("studies", type=click.Choice(list(STUDIES)), nargs=-1)
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="results")
@sim_options.worker_options
def main(studies: tuple[str, ...], out: Path, workers: int | None, ray: str | None) -> None:
    jobs = Jobs(out / "auto", sim_options.make_workers(workers, ray))
    for study in studies or STUDIES:
        click.echo(STUDIES[study].report(jobs))


if __name__ == "__main__":
    main()
