"""Compares rules on tasks: splits the work among workers and gathers what they measure."""

import math
from collections.abc import Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from lrpilot.sim.parallel import Report, Workers, ignore
from lrpilot.sim.td.learners import Moments, pooled
from lrpilot.sim.td.rules import Rule, rules_for
from lrpilot.sim.td.task import ExpectedUpdate, Task
from lrpilot.sim.td.tasks import find_task
from lrpilot.sim.td.training import Batch, Curves, News, Plan, start_run, train

TEST_PARTS = 8  # Fixed, so that the sums do not depend on the number of workers.
DECISIONS_PER_MESSAGE = 256  # Larger messages are hardly cheaper for each decision.
MAX_SHARE = 32  # Runs in a batch. Each holds LSTD's matrix, of up to 8 MB.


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
    advance: Report = ignore,
    on_news: Report = ignore,
) -> list[Curves]:
    """The curves of each contest. Run i sees the same episodes whatever else is run.

    `advance` is told of episodes as they are played, up to `total_episodes`.
    """

    def follow(news: News) -> None:
        advance(news.episodes)
        on_news(news)

    for task, rules in contests:
        for rule in rules:
            start_run(plan, task, rule, 0).close()  # A bad rule is refused before any work.
    count = workers.size() if plan.split else 1
    batches = []
    for task, rules in contests:
        expected = expected_update(task, plan, workers, advance)
        shares = _split(plan.runs, len(rules), count)
        batches.append([Batch(plan, task, rules, share, expected) for share in shares])
    results = iter(workers.map(train, [batch for group in batches for batch in group], follow))
    return [
        Curves(*map(np.concatenate, zip(*islice(results, len(group)), strict=True)))
        for group in batches
    ]


def total_episodes(contests: Sequence[Contest], plan: Plan) -> int:
    return sum(
        plan.runs * plan.episodes + TEST_PARTS * _test_part_size(task, plan) for task, _ in contests
    )


def expected_update(
    task: Task, plan: Plan, workers: Workers, advance: Report = ignore
) -> ExpectedUpdate:
    """A and b, for NEU: exact where the task knows them, or else from episodes of their own."""
    if task.exact:
        a, b = task.exact()
        return ExpectedUpdate(a, b * task.reward_scale)
    jobs = [(task, plan, part) for part in range(TEST_PARTS)]
    return pooled(workers.map(_test_moments, jobs, advance))


def _split(runs: int, rules: int, workers: int) -> list[range]:
    """Even shares of the runs, the same number for each worker."""
    largest = min(MAX_SHARE, math.ceil(DECISIONS_PER_MESSAGE / rules))
    parts = min(runs, workers * math.ceil(runs / (workers * largest)))
    return [range(*ends) for ends in pairwise(i * runs // parts for i in range(parts + 1))]


def _test_part_size(task: Task, plan: Plan) -> int:
    return 0 if task.exact else math.ceil(plan.episodes * task.test_ratio / TEST_PARTS)


def _test_moments(job: tuple[Task, Plan, int], advance: Report) -> Moments:
    task, plan, part = job
    moments, count = Moments(task.dimension), _test_part_size(task, plan)
    for episode in islice(task.episodes(plan.rng(part, test=True)), count):
        moments.add(episode)
    advance(count)
    return moments
