"""Compares rules on tasks: splits the work among workers and gathers what they measure."""

from collections.abc import Callable, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from lrpilot.sim.parallel import Report, Workers
from lrpilot.sim.td.learners import Moments, pooled
from lrpilot.sim.td.rules import Rule, rules_for
from lrpilot.sim.td.task import ExpectedUpdate, Task
from lrpilot.sim.td.tasks import find_task
from lrpilot.sim.td.training import Batch, Curves, News, Plan, start_run, train

TEST_PARTS = 8  # Fixed, so that the sums do not depend on the number of workers.
RUNS_PER_MESSAGE = 256  # Larger messages are no cheaper for each decision.


class Contest(NamedTuple):
    task: Task
    rules: Sequence[Rule]


def make_contests(
    tasks: Sequence[str], rules: Sequence[str], constants: Sequence[str]
) -> list[Contest]:
    """From names, as `find_task` and `rules_for` take them."""
    found = map(find_task, dict.fromkeys(tasks))
    return [Contest(task, rules_for(task, rules, constants)) for task in found]


def compare(
    contests: Sequence[Contest],
    plan: Plan,
    workers: Workers,
    on_news: Callable[[News], object] = lambda news: None,
) -> list[Curves]:
    """The curves of each contest. Run i sees the same episodes whatever else is run."""
    for task, rules in contests:
        for rule in rules:
            start_run(plan, task, rule, 0).close()  # A bad rule is refused before any work.
    count = workers.size()
    batches = []
    for task, rules in contests:
        expected = expected_update(task, plan, workers)
        parts = min(plan.runs, count * -(-plan.runs * len(rules) // (count * RUNS_PER_MESSAGE)))
        edges = pairwise(part * plan.runs // parts for part in range(parts + 1))
        batches.append([Batch(plan, task, rules, range(*edge), expected) for edge in edges])
    results = iter(workers.map(train, [batch for group in batches for batch in group], on_news))
    return [
        Curves(*map(np.concatenate, zip(*islice(results, len(group)), strict=True)))
        for group in batches
    ]


def expected_update(task: Task, plan: Plan, workers: Workers) -> ExpectedUpdate:
    """A and b, for NEU: exact where the task knows them, or else from episodes of their own."""
    if task.exact:
        a, b = task.exact()
        return ExpectedUpdate(a, b * task.reward_scale)
    return pooled(workers.map(_test_moments, [(task, plan, part) for part in range(TEST_PARTS)]))


def _test_moments(job: tuple[Task, Plan, int], _: Report) -> Moments:
    task, plan, part = job
    moments = Moments(task.dimension)
    count = -(-plan.episodes * task.test_ratio // TEST_PARTS)
    for episode in islice(task.episodes(plan.rng(part, test=True)), count):
        moments.add(episode)
    return moments
