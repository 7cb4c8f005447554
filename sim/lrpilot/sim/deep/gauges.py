"""Follows an experiment in the simulator's Prometheus metrics."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

from lrpilot.sim.deep.results import Results
from lrpilot.sim.deep.training import News
from lrpilot.sim.deep.trials import Trial
from lrpilot.sim.metrics import SimMetrics

Labels = tuple[str, str]  # The task and the rule.


class Gauges:
    def __init__(self, metrics: SimMetrics, trials: Sequence[Trial]) -> None:
        self._metrics = metrics
        self._planned: Counter[Labels] = Counter()
        self._done: Counter[Labels] = Counter()
        self._latest: dict[tuple[Labels, str], dict[int, float]] = defaultdict(dict)  # By seed.
        for trial in trials:
            self._planned[_labels(trial)] += trial.case.decisions
            metrics.set(*_labels(trial), progress_ratio=0)

    def update(self, news: News) -> None:
        labels = _labels(news.trial)
        self._done[labels] += news.decisions
        values = {"progress_ratio": self._done[labels] / self._planned[labels]}
        for name, value in ("episode_return", news.episode_return), ("step_size", news.rate):
            if value is not None:
                self._latest[labels, name][news.trial.seed] = value
                values[name] = fmean(self._latest[labels, name].values())
        self._metrics.set(labels[0], labels[1], **values)

    def finish(self, results: Results) -> None:
        for result in results.cases:
            for rule in result.rules:
                self._metrics.set(
                    result.case.task, rule.rule, episode_return=rule.final_return.mean
                )


def _labels(trial: Trial) -> Labels:
    return trial.case.task, str(trial.rule)
