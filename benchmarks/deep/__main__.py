"""Measures `auto` against swept rates in deep RL, and prints the tables of docs/results/deep-rl.md.

Run it as `python -m benchmarks.deep [STUDY]...`. It needs the deep extra. Finished runs are kept
in OUT/deep, so a second call goes on where the first was stopped.
"""

from dataclasses import replace
from pathlib import Path

import click

from benchmarks.auto.jobs import Jobs
from benchmarks.deep import report
from benchmarks.deep.scores import FIRST_SWEEP_SEED, FIRST_TEST_SEED, score
from benchmarks.deep.studies import STUDIES
from lrpilot.cli import sim_options


@click.command(help=__doc__)
@click.argument("names", type=click.Choice(list(STUDIES)), nargs=-1)
@click.option(
    "--seeds",
    type=click.IntRange(1, FIRST_TEST_SEED - FIRST_SWEEP_SEED),
    help="Seeds for the sweep, and as many for the test, in place of each study's own few.",
)
@sim_options.out_option
@sim_options.worker_options
def main(
    names: tuple[str, ...], seeds: int | None, out: Path, workers: int | None, ray: str | None
) -> None:
    jobs = Jobs(out / "deep", sim_options.make_workers(workers, ray))
    for name in names or STUDIES:
        study = STUDIES[name]
        if seeds:
            study = replace(study, sweep_seeds=study.sweep_seeds and seeds, seeds=seeds)
        cases = score(study, jobs)
        click.echo(f"### {name}\n\n{report.table(study, cases)}")
        report.plot(cases, out / f"deep-{name}.png")


if __name__ == "__main__":
    main()
