"""Keeps the simulator's metrics up to date while batches of runs report their news."""

from collections.abc import Sequence

import numpy as np

from lrpilot.sim.intervals import geometric_interval
from lrpilot.sim.metrics import SimMetrics
from lrpilot.sim.td.experiment import Contest
from lrpilot.sim.td.training import News, Plan


class Gauges:
    def __init__(self, metrics: SimMetrics, contests: Sequence[Contest], plan: Plan) -> None:
        self._metrics = metrics
        self._planned = plan.runs * plan.episodes
        self._rules = {task.name: rules for task, rules in contests}
        self._played = dict.fromkeys(self._rules, 0)
        self._latest: dict[str, dict[range, News]] = {task: {} for task in self._rules}
        for task, rules in self._rules.items():
            for rule in rules:
                metrics.set(task, rule.name, progress_ratio=0)

    def update(self, news: News) -> None:
        self._played[news.task] += news.episodes
        self._latest[news.task][news.runs] = news
        batches = self._latest[news.task].values()
        neu = np.concatenate([batch.neu for batch in batches])
        rates = np.concatenate([batch.rates for batch in batches])
        returns = np.concatenate([batch.returns for batch in batches])
        for column, rule in enumerate(self._rules[news.task]):
            stable = np.isfinite(neu[:, column])
            error, rate = (
                geometric_interval(values[stable, column]).mean if stable.any() else np.nan
                for values in (neu, rates)
            )
            self._metrics.set(
                news.task,
                rule.name,
                progress_ratio=self._played[news.task] / self._planned,
                neu=error,
                step_size=rate,
                episode_return=returns.mean(),
                diverged_runs=np.sum(~stable),
            )
