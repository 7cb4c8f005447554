"""`lrpilot sim pg`: a meta-policy against tuned baselines, on policy-gradient tasks."""

from collections.abc import Callable, Sequence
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
    from lrpilot.sim.pg.experiment import Contest, News
    from lrpilot.sim.pg.gauges import Gauges
    from lrpilot.sim.pg.results import Results, Score
    from lrpilot.sim.pg.tasks.family import Family

SMALL_TASKS = ("navigation2d", "minigolf", "cartpole")
MAX_CONTEXTS = 100_000

update_rule_option = click.option(
    "--update-rule",
    type=click.Choice(["natural", "plain"]),
    default="natural",
    help="Step along the normalised natural gradient, or along the gradient as it is.",
)


@click.command()
@click.option(
    "--task",
    "tasks",
    multiple=True,
    default=SMALL_TASKS,
    help="One of these, or halfcheetah. Repeat for more.",
)
@click.option(
    "--policy",
    "policy_names",
    multiple=True,
    help="A policy of the service. Repeat for more.  [default: the one named after the task]",
)
@click.option(
    "--policies",
    type=click.Path(exists=True, file_okay=False),
    help="A folder of policy files for the temporary service.",
)
@click.option(
    "--baseline",
    "baselines",
    multiple=True,
    help="Compare with the fixed step and this one only. Repeat for more.  [default: all]",
)
@click.option(
    "--contexts",
    type=click.IntRange(1, MAX_CONTEXTS),
    help="Contexts to test on.  [default: 500; halfcheetah: 60]",
)
@click.option(
    "--tuning-contexts",
    type=click.IntRange(1, MAX_CONTEXTS),
    help="Other contexts, to tune the baselines on.  [default: 200; halfcheetah: 16]",
)
@update_rule_option
@sim_options.seed_option
@sim_options.out_option
@sim_options.worker_options
@sim_options.metrics_options
@address_options
@json_option
def pg(
    tasks: tuple[str, ...],
    policy_names: tuple[str, ...],
    policies: str | None,
    baselines: tuple[str, ...],
    contexts: int | None,
    tuning_contexts: int | None,
    update_rule: str,
    seed: int,
    out: Path,
    workers: int | None,
    ray: str | None,
    metrics: tuple[str, int] | None,
    metrics_wait: int,
    address: str | None,
    as_json: bool,
) -> None:
    """Compare a learned meta-policy with tuned step-size rules on policy-gradient tasks.

    The policy's steps come from the service at --address, or from a temporary one.
    """
    if address and policies:
        raise click.UsageError("--policies is for a temporary service: give it to `lrpilot serve`")
    families = [find_family(task) for task in dict.fromkeys(tasks)]
    from lrpilot.sim.pg.experiment import Contest

    pool = sim_options.make_workers(workers, ray)
    with sim_options.exported_metrics("pg", metrics, metrics_wait) as gauges:
        with service(address, *(["--policies", policies] if policies else [])) as address:
            contests = [
                Contest.of(
                    family,
                    address,
                    policy_names,
                    baselines,
                    update_rule,
                    seed,
                    tuning_contexts,
                    contexts,
                )
                for family in families
            ]
            results = run_experiment(contests, pool, gauges, out)
        if as_json:
            print_json(results)
        else:
            print_table(results)


def find_family(task: str) -> "Family":
    needs_extra("sim")
    from lrpilot.sim.pg.tasks import FAMILIES

    if task.lower() not in FAMILIES:
        raise click.UsageError(f"unknown task {task!r}; choose from {', '.join(FAMILIES)}")
    family = FAMILIES[task.lower()]
    needs_extra(family.extra)
    return family


def run_demo(address: str, out: Path) -> "Results":
    """A few seconds of Minigolf, against the baselines that do best there."""
    from lrpilot.sim.metrics import SimMetrics
    from lrpilot.sim.parallel import Workers
    from lrpilot.sim.pg.experiment import Contest

    contest = Contest.of(
        find_family("minigolf"),
        address,
        baselines=("exponential-decay", "rmsprop", "fixed-kl"),
        tuning_contexts=64,
        test_contexts=200,
    )
    return run_experiment([contest], Workers(), SimMetrics("pg"), out)


def run_experiment(
    contests: Sequence["Contest"], pool: "Workers", metrics: "SimMetrics", out: Path
) -> "Results":
    """Train behind progress bars, and write the JSON and the plots to `out`."""
    from lrpilot.sim.pg.experiment import compare
    from lrpilot.sim.pg.gauges import Gauges
    from lrpilot.sim.pg.plots import plot_returns, plot_steps
    from lrpilot.sim.pg.results import Results, summarise

    out.mkdir(parents=True, exist_ok=True)
    results = Results([])
    all_gauges = [Gauges(metrics, contest.task, contest.planned()) for contest in contests]
    for contest, gauges in zip(contests, all_gauges, strict=True):
        title = f"Policy gradient on {contest.task}"
        with pool.joined(), progress(title, gauges.planned) as advance:
            result = summarise(contest, compare(contest, pool, follower(gauges, advance)))
            gauges.finish(result)
            advance(gauges.planned)  # Constants that win on both measures are tested only once.
        results.tasks.append(result)
        (out / "pg.json").write_bytes(msgspec.json.encode(results))
    plot_returns(results, out / "pg-return.png")
    plot_steps(results, out / "pg-step.png")
    click.echo(f"Wrote pg.json, pg-return.png and pg-step.png to {out}", err=True)
    return results


def follower(gauges: "Gauges", advance: Callable[[float], None]) -> Callable[["News"], None]:
    def follow(news: "News") -> None:
        advance(len(news.cohort.learners))
        gauges.update(news)

    return follow


def print_table(results: "Results") -> None:
    from rich import box
    from rich.table import Column, Table

    headings = ("Rule", "Mean return [95%]", "Gain", "Final return [95%]", "Gain", "Match")
    for task in results.tasks:
        table = Table(
            *(Column(heading, overflow="fold") for heading in headings),
            title=f"{task.task}: {task.test_contexts:,} contexts, "
            f"from a return of {task.start_return.mean:.3g}",
            box=box.SIMPLE_HEAD,
            pad_edge=False,
            collapse_padding=True,
        )
        for rule in task.rules:
            match = rule.updates_to_match_fixed
            scores = (*_cells(rule.mean_return), *_cells(rule.final_return))
            table.add_row(rule.rule, *scores, "" if match is None else str(match))
        console().print(table)
        for rule in task.rules:
            if rule.learned:
                lead = rule.mean_return.over_fixed
                console().print(f"{rule.rule} less fixed, mean return, paired: {lead:+.3g}\n")
    console().print(
        "Gain: from the start, as a share of the best baseline's. Match: updates to reach the fixed"
        " step's final return. Baselines are tuned for each measure, on other contexts."
    )


def _cells(score: "Score") -> tuple[str, str]:
    share = score.share_of_best_gain
    return f"{score.value:#.3g}", "" if share is None else f"{share:.1%}"
