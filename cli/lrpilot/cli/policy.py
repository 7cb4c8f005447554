"""`lrpilot policy`: collect runs, learn a meta-policy from them, and list what a service has."""

import contextlib
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from lrpilot.cli import sim_options
from lrpilot.cli.common import (
    address_options,
    console,
    json_option,
    print_json,
    progress,
    service,
)
from lrpilot.cli.policy_train import out_option, train
from lrpilot.cli.sim_pg import find_family, follower, update_rule_option
from lrpilot.v1.addresses import DEFAULT_ADDRESS

if TYPE_CHECKING:
    from lrpilot.v1.service_pb2 import PolicyInfo

task_option = click.option(
    "--task", required=True, help="navigation2d, minigolf, cartpole or halfcheetah."
)
runs_option = click.option(
    "--runs",
    type=click.IntRange(1, 1_000_000),
    help="Runs to explore, each in a context of its own.  [default: 2000; halfcheetah: 600]",
)


@click.group(commands=[train])
def policy() -> None:
    """Build and inspect meta-policies."""


@policy.command()
@task_option
@click.option("--name", help="The name to store the runs under.  [default: the task's]")
@runs_option
@update_rule_option
@sim_options.seed_option
@sim_options.worker_options
@sim_options.metrics_options
@address_options
@json_option
def collect(
    task: str,
    name: str | None,
    runs: int | None,
    update_rule: str,
    seed: int,
    workers: int | None,
    ray: str | None,
    metrics: tuple[str, int] | None,
    metrics_wait: int,
    address: str | None,
    as_json: bool,
) -> None:
    """Store explore runs of a simulated task in the service. Run it again to add more."""
    family = find_family(task)
    from lrpilot.sim.pg.experiment import train_all
    from lrpilot.sim.pg.gauges import Gauges
    from lrpilot.sim.pg.served import Explorer
    from lrpilot.sim.pg.trainer import Cohort, Split

    name, runs = name or family.name, runs or family.explore_runs
    explorer = Explorer(name, address or DEFAULT_ADDRESS)
    learners = explorer.new_learners(seed, runs)
    cohort = Cohort(family.name, update_rule, seed, Split.EXPLORATION, learners)
    pool = sim_options.make_workers(workers, ray)
    with sim_options.exported_metrics("pg", metrics, metrics_wait) as exported:
        gauges = Gauges(exported, family.name, {explorer.name: runs})
        with progress(f"Exploring {family.name}", runs) as advance:
            train_all([explorer], cohort, pool, follower(gauges, advance))
        transitions = runs * family.updates
        if as_json:
            print_json({"name": name, "runs": runs, "transitions": transitions})
        else:
            console().print(f"Stored {runs:,} runs named {name!r}: {transitions:,} transitions.")


@policy.command()
@task_option
@out_option
@runs_option
@sim_options.seed_option
@json_option
@click.pass_context
def build(
    context: click.Context, task: str, out: Path, runs: int | None, seed: int, as_json: bool
) -> None:
    """Collect and train in one go, on a temporary service. This makes the shipped policies."""
    name = find_family(task).name
    with service(None) as address:
        with contextlib.redirect_stdout(sys.stderr):
            context.invoke(collect, task=task, runs=runs, seed=seed, address=address)
        context.invoke(train, name=name, out=out, address=address, as_json=as_json)


@policy.command("list")
@address_options
@json_option
def list_(address: str | None, as_json: bool) -> None:
    """List the service's policies, and the files that it refused."""
    from rich import box
    from rich.table import Column, Table

    from lrpilot.admin import Admin

    with Admin(address) as admin:
        policies = admin.policies()
    if as_json:
        print_json([_as_json(info) for info in policies])
        return
    headings = ("Name", "Update rule", "Reads", "Steps", "Runs", "Digest")
    table = Table(*(Column(h, overflow="fold") for h in headings), box=box.SIMPLE_HEAD)
    for info in policies:
        if not info.error:
            table.add_row(info.name, *_cells(json.loads(info.metadata_json)), info.digest[:8])
    console().print(table)
    for info in policies:
        if info.error:
            console().print(info.error)


def _as_json(info: "PolicyInfo") -> dict[str, Any]:
    if info.error:
        return {"name": info.name, "error": info.error}
    return {"name": info.name, "digest": info.digest, **json.loads(info.metadata_json)}


def _cells(metadata: dict[str, Any]) -> tuple[str, ...]:
    from lrpilot.core.signals import VECTORS

    sizes, steps = metadata["observation"], metadata["steps"]
    return (
        repr(metadata["update_rule"])[1:-1],  # Control characters stay text.
        " ".join(f"{name}[{sizes[name]}]" for name in VECTORS if sizes[name]) or "kl, return",
        f"{steps[0]:.2g} to {steps[-1]:.2g}",
        repr(metadata["provenance"].get("runs")),
    )
