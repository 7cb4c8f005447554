"""`lrpilot demo`: a short tour of the experiments, against a temporary service."""

from dataclasses import replace
from pathlib import Path

import click

from lrpilot.cli import sim_options, sim_pg, sim_td
from lrpilot.cli.common import json_option, needs_extra, print_json, service

# Few runs, but each of full length, since that is what the constants were tuned for.
TD_RUNS, TD_EPISODES = 4, 10_000
TD_TEST_RATIO = 4


@click.command()
@sim_options.out_option
@json_option
def demo(out: Path, as_json: bool) -> None:
    """Start a service, train against it over gRPC, and compare the step-size rules."""
    needs_extra("sim")
    from lrpilot.sim.metrics import SimMetrics
    from lrpilot.sim.td.experiment import Contest, make_contests
    from lrpilot.sim.td.training import Plan

    contests = [
        Contest(replace(task, test_ratio=TD_TEST_RATIO), rules)
        for task, rules in make_contests(sim_td.PAPER_TASKS, sim_td.ALL_RULES, ["tuned"])
    ]
    pool = sim_options.make_workers(len(contests), None)
    with service(None) as address:
        click.echo(f"Started a service at {address}, for the TD rules and fqi.", err=True)
        plan = Plan(TD_RUNS, TD_EPISODES, address=address, split=False)
        td = sim_td.run_experiment(contests, plan, pool, SimMetrics("td"), out)
        pg = sim_pg.run_demo(address, out)
    if as_json:
        print_json({"td": td, "pg": pg})
    else:
        sim_td.print_table(td)
        sim_pg.print_table(pg)
