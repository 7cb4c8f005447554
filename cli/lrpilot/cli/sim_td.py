"""`lrpilot sim td`: the TD experiment against a service."""

import math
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
    from lrpilot.sim.metrics import SimMetrics
    from lrpilot.sim.parallel import Workers
    from lrpilot.sim.td.experiment import Contest
    from lrpilot.sim.td.results import Errors, Results
    from lrpilot.sim.td.training import Plan

PAPER_TASKS = ("MountainCar", "Pendulum", "FrozenLake")
ALL_RULES = ("fixed", "backoff", "slope", "auto")
ALL_CONSTANTS = ("paper", "tuned")
MAX_CHECKPOINTS = 1000


@click.command()
@click.option(
    "--task",
    "tasks",
    multiple=True,
    default=PAPER_TASKS,
    help="A built-in task, or the id of a Gymnasium environment. Repeat for more.",
)
@click.option(
    "--rule",
    "rules",
    multiple=True,
    default=ALL_RULES,
    help="One of these, or any controller, like slope:rate=0.05,sigma=3. Repeat for more.",
)
@click.option(
    "--constants",
    type=click.Choice(ALL_CONSTANTS),
    multiple=True,
    default=ALL_CONSTANTS,
    help="Whose constants fixed, backoff and slope use.",
)
@click.option(
    "--runs",
    type=click.IntRange(1, 10_000),
    default=50,
    help="Runs of each rule on each task.",
)
@click.option(
    "--episodes",
    type=click.IntRange(1, 1_000_000),
    default=10_000,
    help="Episodes in a run.",
)
@click.option(
    "--every",
    type=click.IntRange(min=1),
    help="Episodes between measurements of NEU.  [default: 1000, or a tenth of a shorter run]",
)
@sim_options.seed_option
@sim_options.out_option
@sim_options.worker_options
@sim_options.metrics_options
@address_options
@json_option
def td(
    tasks: tuple[str, ...],
    rules: tuple[str, ...],
    constants: tuple[str, ...],
    runs: int,
    episodes: int,
    every: int | None,
    seed: int,
    out: Path,
    workers: int | None,
    ray: str | None,
    metrics: tuple[str, int] | None,
    metrics_wait: int,
    address: str | None,
    as_json: bool,
) -> None:
    """Compare step-size rules on linear TD learning.

    Every rate comes from the service at --address, or from a temporary one.
    """
    every = every or min(1000, math.ceil(episodes / 10))
    if episodes > every * MAX_CHECKPOINTS:
        raise click.UsageError(f"--every must leave at most {MAX_CHECKPOINTS:,} measurements")
    needs_extra("sim")
    from lrpilot.sim.td.experiment import make_contests
    from lrpilot.sim.td.training import Plan

    contests = make_contests(tasks, rules, constants)
    pool = sim_options.make_workers(workers, ray)
    with sim_options.exported_metrics("td", metrics, metrics_wait) as gauges:
        with service(address) as address:
            plan = Plan(runs, episodes, every, seed, address)
            results = run_experiment(contests, plan, pool, gauges, out)
        if as_json:
            print_json(results)
        else:
            print_table(results)


def run_experiment(
    contests: Sequence["Contest"], plan: "Plan", pool: "Workers", metrics: "SimMetrics", out: Path
) -> "Results":
    """Train behind a progress bar, and write the JSON and the plots to `out`."""
    from lrpilot.sim.td.experiment import compare, total_episodes
    from lrpilot.sim.td.gauges import Gauges
    from lrpilot.sim.td.plots import plot_neu, plot_rates
    from lrpilot.sim.td.results import summarise

    out.mkdir(parents=True, exist_ok=True)
    gauges = Gauges(metrics, contests, plan)
    with pool.joined(), progress("TD learning", total_episodes(contests, plan)) as advance:
        results = summarise(contests, plan, compare(contests, plan, pool, advance, gauges.update))
    (out / "td.json").write_bytes(msgspec.json.encode(results))
    plot_neu(results, out / "td-neu.png")
    plot_rates(results, out / "td-rate.png")
    click.echo(f"Wrote td.json, td-neu.png and td-rate.png to {out}", err=True)
    return results


def print_table(results: "Results") -> None:
    from rich import box
    from rich.table import Column, Table

    headings = ("Task", "Rule", "Constants", "Final NEU [95% interval]")
    table = Table(
        *(Column(heading, overflow="fold") for heading in headings),
        title=f"TD learning (episodes: {results.episodes:,}, runs: {results.runs:,})",
        caption="Geometric means; lower is better. LSTD is the limit for the same episodes.",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        collapse_padding=True,
    )
    for task in results.tasks:
        for index, rule in enumerate(task.rules):
            values = {"rate": rule.arguments["rate"], **rule.arguments.get("options", {})}
            constants = " ".join(f"{name}={value}" for name, value in values.items())
            table.add_row("" if index else task.task, rule.rule, constants, _final(rule.neu))
        table.add_row("", "LSTD", "", _final(task.lstd), end_section=True)
    console().print(table)


def _final(errors: "Errors") -> str:
    if errors.final is None:
        return "diverged"
    if errors.diverged:
        return f"{errors.diverged} diverged; the rest:\n{errors.final:.2e}"
    return f"{errors.final:.2e}"
