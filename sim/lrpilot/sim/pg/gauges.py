"""Follows an experiment in the simulator's Prometheus metrics."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from lrpilot.sim.metrics import SimMetrics
from lrpilot.sim.pg.experiment import News
from lrpilot.sim.pg.results import TaskResult
from lrpilot.sim.pg.trainer import Split


class Gauges:
    """For one family. Tuning counts as progress, but its returns say nothing of a rule."""

    def __init__(self, metrics: SimMetrics, task: str, planned: Mapping[str, int]) -> None:
        self._metrics, self._task, self._planned = metrics, task, planned
        self.planned = sum(planned.values())
        self._done: Counter[str] = Counter()
        self._finished: dict[str, list[News]] = {rule: [] for rule in planned}
        for rule in planned:
            metrics.set(task, rule, progress_ratio=0)

    def update(self, news: News) -> None:
        self._done[news.rule] += len(news.cohort.learners)
        values = {"progress_ratio": self._done[news.rule] / self._planned[news.rule]}
        if news.cohort.split != Split.TUNING:
            finished = self._finished[news.rule]
            finished.append(news)
            values["episode_return"], values["step_size"] = np.average(
                [(part.final_return, part.step_size) for part in finished],
                weights=[len(part.cohort.learners) for part in finished],
                axis=0,
            )
        self._metrics.set(self._task, news.rule, **values)

    def finish(self, result: TaskResult) -> None:
        for rule in result.rules:
            final = rule.final_return.value.mean
            self._metrics.set(self._task, rule.rule, progress_ratio=1, episode_return=final)
