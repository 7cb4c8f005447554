"""One fqi decision against scikit-learn's `predict` on all candidates, for the same forests.

    python benchmarks/inference.py [--task minigolf] [--runs 2000]

It explores a family, fits the default recipe, then times both ways in turns on states that the
forests were not fitted on. It fails if they ever pick different steps. The cold figure is for
the first decisions of each turn, before the trees are back in the processor's caches.
"""

import statistics
import time

import click
import msgspec
import numpy as np

from lrpilot.admin import Admin
from lrpilot.cli.common import service
from lrpilot.core.meta import dataset, fitting, step_recipe
from lrpilot.sim.parallel import Workers
from lrpilot.sim.pg.experiment import train_all
from lrpilot.sim.pg.served import Explorer
from lrpilot.sim.pg.tasks import FAMILIES
from lrpilot.sim.pg.trainer import Cohort, Split

ROUNDS = 10
OUR_STATES, THEIR_STATES = 2000, 50  # In a round. Ours still takes a quarter of the time.


def explore(address, task, split, runs):
    cohort = Cohort(task, "natural", 0, split, range(runs))
    train_all([Explorer(split.name, address)], cohort, Workers(), lambda news: None)
    with Admin(address) as admin:
        stored = list(admin.runs(name=split.name))
        return dataset.read(stored, admin.history(run.run_id for run in stored), "rich")


def timed(choose, states):
    choices, seconds = [], []
    for state in states:
        began = time.perf_counter()
        choices.append(choose(state))
        seconds.append(time.perf_counter() - began)
    return choices, seconds


@click.command()
@click.option("--task", type=click.Choice(list(FAMILIES)), default="minigolf")
@click.option("--runs", default=2000)
def main(task, runs):
    with service(None) as address:
        data = explore(address, task, Split.EXPLORATION, runs)
        fresh = explore(address, task, Split.TEST, 200).states
    problem = step_recipe.pose(data)
    settings = problem.settings
    q = next(fitting.iterate(problem.transitions, len(problem.steps), settings))
    policy = problem.policy(q.forests, "", {})
    steps, weight = policy.metadata.steps, settings.pessimism

    def predict(state):
        inputs = np.column_stack([np.tile(state, (len(steps), 1)), np.arange(len(steps))])
        both = [regressor.predict(inputs) for regressor in q.regressors]
        return steps[np.argmax(weight * np.minimum(*both) + (1 - weight) * np.maximum(*both))]

    ours, cold, theirs = [], [], []
    rng = np.random.default_rng(0)
    for _ in range(ROUNDS):
        states = rng.choice(fresh, OUR_STATES, replace=False).tolist()
        our_choices, our_seconds = timed(policy.best_step, states)
        their_choices, their_seconds = timed(predict, states[:THEIR_STATES])
        if our_choices[:THEIR_STATES] != their_choices:
            raise click.ClickException("lrpilot and scikit-learn picked different steps")
        ours += our_seconds
        cold += our_seconds[:THEIR_STATES]
        theirs += their_seconds
    our_median, cold_median, their_median = map(statistics.median, (ours, cold, theirs))
    result = {
        "task": task,
        "nodes": len(q.forests.feature),
        "same_step": len(theirs),
        "lrpilot_us": round(our_median * 1e6, 1),
        "scikit_learn_us": round(their_median * 1e6, 1),
        "ratio": round(their_median / our_median, 1),
        "cold_us": round(cold_median * 1e6, 1),
        "cold_ratio": round(their_median / cold_median, 1),
    }
    click.echo(msgspec.json.encode(result))


if __name__ == "__main__":
    main()
