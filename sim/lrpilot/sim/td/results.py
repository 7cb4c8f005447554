"""The experiment's results: means over runs with their intervals, as the JSON file holds them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lrpilot.sim.intervals import Interval, geometric_interval
from lrpilot.sim.td.experiment import Contest
from lrpilot.sim.td.task import Floats
from lrpilot.sim.td.training import Curves, Plan

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Errors:
    """One method's NEU. Means leave out the runs that diverged, so they are absent if all did."""

    diverged: int
    final: Interval | None
    curve: list[Interval]  # At each checkpoint.
    final_by_run: list[float | None]  # None for a run that diverged.


@dataclass(frozen=True)
class RuleResult:
    rule: str
    arguments: Mapping[str, Any]
    neu: Errors
    rate: list[Interval]  # At each rate mark.


@dataclass(frozen=True)
class TaskResult:
    task: str
    features: int
    updates: int
    rules: list[RuleResult]
    lstd: Errors


@dataclass(frozen=True)
class Results:
    runs: int
    episodes: int
    seed: int
    checkpoints: list[int]
    rate_marks: list[int]
    tasks: list[TaskResult]
    version: int = FORMAT_VERSION


def summarise(contests: Sequence[Contest], plan: Plan, curves: Sequence[Curves]) -> Results:
    tasks = [_task_result(*pair) for pair in zip(contests, curves, strict=True)]
    return Results(plan.runs, plan.episodes, plan.seed, plan.checkpoints, plan.rate_marks, tasks)


def _task_result(contest: Contest, curves: Curves) -> TaskResult:
    rules = []
    for column, rule in enumerate(contest.rules):
        neu = curves.neu[:, column]
        rate = _curve(curves.rates[np.isfinite(neu[:, -1]), column])
        rules.append(RuleResult(rule.name, rule.arguments, _errors(neu), rate))
    task = contest.task
    return TaskResult(
        task.name, task.dimension, int(curves.updates.sum()), rules, _errors(curves.lstd)
    )


def _errors(neu: Floats) -> Errors:
    stable = np.isfinite(neu[:, -1])
    curve = _curve(neu[stable])
    finals = [float(final) if np.isfinite(final) else None for final in neu[:, -1]]
    return Errors(finals.count(None), curve[-1] if curve else None, curve, finals)


def _curve(by_run: Floats) -> list[Interval]:
    return [geometric_interval(column) for column in by_run.T] if len(by_run) else []
