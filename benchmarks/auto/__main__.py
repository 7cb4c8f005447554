"""Measures `auto` against swept schedules, and prints the tables of docs/auto.md.

Run it as `python -m benchmarks.auto [STUDY]...`. It needs the sim extra, and torch and prodigyopt
for the networks and the plot. Finished runs are kept in OUT/auto, so a second call goes on where
the first was stopped.
"""

from pathlib import Path

import click

from benchmarks.auto import control, networks, plot, td
from benchmarks.auto.jobs import Jobs

STUDIES = {"td": td, "networks": networks, "control": control, "plot": plot}


@click.command(help=__doc__)
@click.argument("studies", type=click.Choice(list(STUDIES)), nargs=-1)
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="results")
def main(studies: tuple[str, ...], out: Path) -> None:
    for study in studies or STUDIES:
        click.echo(STUDIES[study].report(Jobs(out / "auto")))


if __name__ == "__main__":
    main()
