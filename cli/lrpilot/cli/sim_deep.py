"""`lrpilot sim deep`: deep RL at full length against a service."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from lrpilot.cli import sim_options
from lrpilot.cli.common import (
    address_options,
    console,
    json_option,
    needs_extra,
    print_json,
    progress,
    service,
)

if TYPE_CHECKING:
    from lrpilot.sim.deep.results import Results
    from lrpilot.sim.deep.training import News
    from lrpilot.sim.deep.trials import Trial
    from lrpilot.sim.metrics import SimMetrics
    from lrpilot.sim.parallel import Workers

MAX_RUNS = 1000
SEEDS = 2**32  # That JAX tells apart.


@click.command()
@click.option("--algorithm", type=click.Choice(["ppo", "a2c", "dqn", "sac"]), default="ppo")
@click.option(
    "--task",
    "tasks",
    multiple=True,
    help="Such as cartpole, breakout or pendulum. Repeat for more.  [default: all that suit]",
)
@click.option(
    "--rule",
    "rules",
    multiple=True,
    default=("auto", "linear", "constant"),
    help="Any controller, like auto or kl:rate=1e-3,target=0.02. Without a rate, it starts from "
    "Stable-Baselines3's default. Repeat for more.",
)
@click.option(
    "--runs", type=click.IntRange(1, MAX_RUNS), default=3, help="Runs of each rule on each task."
)
@click.option(
    "--length",
    type=click.IntRange(1, 10**8),
    help="Rollouts in a run, or updates for dqn and sac.  [default: 1000 for ppo, else 10000]",
)
@click.option(
    "--batch",
    type=click.IntRange(1, 2**16),
    help="Transitions in each.  [default: ppo 512, a2c 40, dqn 32, sac 64]",
)
@click.option(
    "--width", type=click.IntRange(1, 4096), default=64, help="Units in each hidden layer."
)
@sim_options.seed_option
@sim_options.out_option
@sim_options.worker_options
@sim_options.metrics_options
@address_options
@json_option
def deep(
    algorithm: str,
    tasks: tuple[str, ...],
    rules: tuple[str, ...],
    runs: int,
    length: int | None,
    batch: int | None,
    width: int,
    seed: int,
    out: Path,
    workers: int | None,
    ray: str | None,
    metrics: tuple[str, int] | None,
    metrics_wait: int,
    address: str | None,
    as_json: bool,
) -> None:
    """Compare step-size rules on PPO, A2C, DQN or SAC.

    Every rate comes from the service at --address, or from a temporary one.
    """
    if seed >= SEEDS // MAX_RUNS:
        raise click.UsageError(f"--seed must be under {SEEDS // MAX_RUNS:,}")
    needs_extra("deep")
    from lrpilot.sim.deep.experiment import plan

    seeds = range(seed * MAX_RUNS, seed * MAX_RUNS + runs)
    trials = plan(algorithm, tasks, rules, seeds, length, batch, width)
    pool = sim_options.make_workers(workers, ray)
    with sim_options.exported_metrics("deep", metrics, metrics_wait) as gauges:
        with service(address) as address:
            results = run_experiment(trials, address, pool, gauges, out)
        if as_json:
            print_json(results)
        else:
            print_table(results)


def run_experiment(
    trials: Sequence["Trial"], address: str, pool: "Workers", metrics: "SimMetrics", out: Path
) -> "Results":
    """Train behind a progress bar, and write the JSON and the plots to `out`."""
    from lrpilot.sim.deep.experiment import compare
    from lrpilot.sim.deep.gauges import Gauges
    from lrpilot.sim.deep.plots import plot_rates, plot_returns

    out.mkdir(parents=True, exist_ok=True)
    gauges = Gauges(metrics, trials)
    with progress("Deep RL", sum(trial.case.decisions for trial in trials)) as advance:

        def follow(news: "News") -> None:
            advance(news.decisions)
            gauges.update(news)

        results = compare(trials, address, pool, follow)
    gauges.finish(results)
    (out / "deep.json").write_bytes(msgspec.json.encode(results))
    plot_returns(results, out / "deep-return.png")
    plot_rates(results, out / "deep-rate.png")
    click.echo(f"Wrote deep.json, deep-return.png and deep-rate.png to {out}", err=True)
    return results


def print_table(results: "Results") -> None:
    from rich import box
    from rich.table import Column, Table

    case = results.cases[0].case
    table = Table(
        *(Column(name, overflow="fold") for name in ("Task", "Rule", "Return [95% interval]")),
        title=f"{case.algorithm.upper()} (length: {case.length:,}, batch: {case.batch:,})",
        caption="The final policy's, on fresh episodes.",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
    )
    for result in results.cases:
        for index, rule in enumerate(result.rules):
            table.add_row("" if index else result.case.task, rule.rule, f"{rule.final_return:.1f}")
        table.add_row("", "random actions", f"{result.random_return:.1f}", end_section=True)
    console().print(table)
