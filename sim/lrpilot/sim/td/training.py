"""The trainer: TD(0) for some seeds and every rule at once, with rates from lrpilot."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import lrpilot
from lrpilot.sim.td.learners import Moments, td_episode
from lrpilot.sim.td.rules import Rule
from lrpilot.sim.td.task import ExpectedUpdate, Floats, Task

# A run has diverged once a parameter passes OVERFLOW, or if it ends DIVERGED times worse
# than it began. The first keeps squared distances finite.
OVERFLOW = 1e100
DIVERGED = 100.0
RATE_SAMPLES = 200
REPORTS = 50
SCHEDULES = {"constant", "linear", "backoff"}  # These read nothing, so θ is not reported.


@dataclass(frozen=True)
class Plan:
    """How much to train, and where the rates come from."""

    runs: int
    episodes: int
    every: int = 1000  # Episodes between measurements of NEU.
    seed: int = 0
    address: str | None = None  # As in `lrpilot.start`.
    # Share each task's runs among the workers. A few runs are quicker whole, in fewer messages.
    split: bool = True

    @property
    def checkpoints(self) -> list[int]:
        return self._marks(self.every)

    @property
    def rate_marks(self) -> list[int]:
        return sorted({1, *self._marks(math.ceil(self.episodes / RATE_SAMPLES))})

    def _marks(self, gap: int) -> list[int]:
        return [*range(gap, self.episodes, gap), self.episodes]

    def rng(self, index: int, test: bool = False) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(test, index)))


class Batch(NamedTuple):
    """The runs that one worker trains together, with one message an episode."""

    plan: Plan
    task: Task
    rules: Sequence[Rule]
    runs: range
    expected: ExpectedUpdate


class Curves(NamedTuple):
    """What some runs measured. NEU is infinite once a run has diverged."""

    neu: Floats  # [run, rule, checkpoint]
    rates: Floats  # [run, rule, rate mark]: the rate that the episode trained at.
    lstd: Floats  # [run, checkpoint]
    updates: Floats  # [run]: TD updates, summed over the rules.


class News(NamedTuple):
    """Where a batch stands, and how many episodes it has played since its last news."""

    task: str
    runs: range
    episodes: int
    neu: Floats  # [run, rule], as last measured.
    rates: Floats  # [run, rule]
    returns: Floats  # [run]: the mean over those episodes.


class Learners:
    """One θ and one lrpilot run for each seed and rule. Those that overflow are closed."""

    def __init__(self, batch: Batch, open_runs: ExitStack) -> None:
        self.rules = batch.rules
        self.shape = (len(batch.runs), len(batch.rules))
        self.thetas = np.zeros((*self.shape, batch.task.dimension))
        self.alive = np.ones(self.shape, bool)
        self._runs = {
            (row, column): open_runs.enter_context(start_run(batch.plan, batch.task, rule, run))
            for row, run in enumerate(batch.runs)
            for column, rule in enumerate(batch.rules)
        }
        self.rates = np.reshape([run.rate for run in self._runs.values()], self.shape)
        self._list_survivors()

    def step(self, returns: Floats) -> None:
        if not abs(self.thetas).max() < OVERFLOW:
            overflowed = ~(abs(self.thetas).max(axis=2) < OVERFLOW)
            for row, column in np.argwhere(overflowed).tolist():
                self._runs.pop((row, column)).close()
            self.thetas[overflowed] = self.rates[overflowed] = 0.0
            self.alive[overflowed] = False
            self._list_survivors()
        if self._runs:
            self.rates[self.alive] = lrpilot.step_many(
                self._survivors, params=self._params, episode_return=returns[self._rows].tolist()
            )

    def neu(self, expected: ExpectedUpdate) -> Floats:
        neu = np.full(self.shape, np.inf)
        for place, run in self._runs.items():
            averaged = self.rules[place[1]].arguments.get("average")
            neu[place] = expected.neu(np.asarray(run.average if averaged else self.thetas[place]))
        return neu

    def _list_survivors(self) -> None:
        self._survivors = list(self._runs.values())
        self._rows = np.nonzero(self.alive)[0]
        self._params = [
            self.thetas[place] if _reports_theta(self.rules[place[1]]) else None
            for place in self._runs
        ]


def train(batch: Batch, report: Callable[[News], object]) -> Curves:
    """The policy is fixed, so each run's episodes serve every rule, and LSTD too."""
    plan, task, _, runs, expected = batch
    streams = [task.episodes(plan.rng(run)) for run in runs]
    moments = [Moments(task.dimension) for _ in runs]
    checkpoints, rate_marks = set(plan.checkpoints), set(plan.rate_marks)
    returns, lengths, updates, earned = np.zeros((4, len(runs)))
    neu, rates, lstd = [], [], []
    reported = 0
    with ExitStack() as open_runs:
        learners = Learners(batch, open_runs)
        latest = learners.neu(expected)
        for number in range(1, plan.episodes + 1):
            if number in rate_marks:
                rates.append(learners.rates.copy())
            for row, stream in enumerate(streams):
                episode = next(stream)
                td_episode(learners.thetas[row], learners.rates[row], *episode)
                moments[row].add(episode)
                returns[row], lengths[row] = episode.rewards.sum(), len(episode.rewards)
            updates += lengths * learners.alive.sum(axis=1)
            earned += returns
            learners.step(returns)

            if number in checkpoints:
                latest = learners.neu(expected)
                neu.append(latest)
                lstd.append([expected.neu(sums.lstd()) for sums in moments])
            if number == plan.episodes:
                # Where rewards are rare, the test episodes may have seen none.
                start = [max(map(np.linalg.norm, (expected.b, m.b / m.steps))) for m in moments]
                latest[latest > DIVERGED * np.c_[start]] = np.inf
            if number in checkpoints or (number - reported) * REPORTS >= plan.episodes:
                played = number - reported
                mean_returns = earned / played
                report(
                    News(task.name, runs, played * len(runs), latest, learners.rates, mean_returns)
                )
                reported, earned[:] = number, 0.0
    return Curves(np.stack(neu, axis=2), np.stack(rates, axis=2), np.transpose(lstd), updates)


def _reports_theta(rule: Rule) -> bool:
    return bool(rule.arguments.get("controller") not in SCHEDULES or rule.arguments.get("average"))


def start_run(plan: Plan, task: Task, rule: Rule, run: int) -> lrpilot.Run:
    arguments: dict[str, Any] = {"horizon": plan.episodes, **rule.arguments}
    return lrpilot.start(
        f"td/{task.name}/{rule.name}/{run}",
        params=np.zeros(task.dimension) if _reports_theta(rule) else None,
        address=plan.address,
        on_outage="raise",  # Every rate must come from the service.
        timeout=60,
        **arguments,
    )
