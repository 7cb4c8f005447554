"""Trains PPO at constant rates, under `kl` and under `auto`, and prints a table for each study.

Run it as `python -m benchmarks.ppo`. It needs stable-baselines3 and gymnasium[mujoco].
Finished runs are kept in OUT/ppo, so a second call goes on where the first was stopped.
"""

from pathlib import Path

import click
import joblib

from benchmarks.ppo import report
from benchmarks.ppo.studies import STUDIES
from benchmarks.ppo.training import cached
from lrpilot.cli.common import progress, service

CONTROLLERS = ("constant", "kl", "auto")


@click.command(help=__doc__)
@click.option("--study", "names", type=click.Choice(list(STUDIES)), multiple=True)
@click.option("--only", type=click.Choice(CONTROLLERS), multiple=True, default=CONTROLLERS)
@click.option("--address", help="A running service. By default, a temporary one is started.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="results")
def main(names: tuple[str, ...], only: tuple[str, ...], address: str | None, out: Path) -> None:
    cache = out / "ppo"
    for name in names or STUDIES:
        study = STUDIES[name]
        arms = [arm for arm in study.arms() if arm[0] in only]
        trials = {(task, *arm): study.trials(task, *arm) for task in study.rollouts for arm in arms}
        missing = [t for group in trials.values() for t in group if not t.path(cache).exists()]
        missing.sort(key=lambda trial: CONTROLLERS.index(trial.controller))  # Baselines first.
        with service(address) as target, progress(name, len(missing)) as advance:
            jobs = (joblib.delayed(cached)(trial, cache, target) for trial in missing)
            for _ in joblib.Parallel(-1, return_as="generator_unordered")(jobs):
                advance(1)
        results = {key: [cached(trial, cache) for trial in group] for key, group in trials.items()}
        click.echo(report.table(results))
        report.plot(results, out / f"ppo-{name}.png")


if __name__ == "__main__":
    main()
