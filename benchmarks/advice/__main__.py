"""Measures advice against swept rates, and prints the tables of docs/results/advice.md.

Run it as `python -m benchmarks.advice [STUDY]...`. It needs the deep extra. Finished runs are kept
in OUT/advice.
"""

import logging
from pathlib import Path

import click

from benchmarks.advice import ppo, supervised
from benchmarks.auto.jobs import Jobs
from lrpilot.cli import sim_options

STUDIES = {"ppo": ppo.report, "powers": ppo.powers, "supervised": supervised.report}


@click.command(help=__doc__)
@click.argument("names", type=click.Choice(list(STUDIES)), nargs=-1)
@sim_options.out_option
@sim_options.worker_options
def main(names: tuple[str, ...], out: Path, workers: int | None, ray: str | None) -> None:
    logging.getLogger("lrpilot").setLevel(logging.ERROR)  # Every advised run logs a line.
    jobs = Jobs(out / "advice", sim_options.make_workers(workers, ray))
    for name in names or STUDIES:
        click.echo(f"### {name}\n\n{STUDIES[name](jobs)}")


if __name__ == "__main__":
    main()
