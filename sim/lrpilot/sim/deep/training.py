"""One training run, whose every rate comes from lrpilot."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

import lrpilot
from lrpilot.sim.deep.environment import Environment
from lrpilot.sim.deep.learners import LEARNERS
from lrpilot.sim.deep.learners.base import State
from lrpilot.sim.deep.tasks import TASKS
from lrpilot.sim.deep.trials import Case, Trial
from lrpilot.sim.parallel import Report, ignore

STRETCHES = 25  # A curve has a point for each.
RANDOM_EPISODES = 512
TIMEOUT = 60.0


@dataclass(frozen=True)
class Curves:
    final_return: float  # Of the last policy, on fresh episodes.
    returns: list[float | None]  # In training; None for a stretch in which no episode ended.
    rates: list[float]


class News(NamedTuple):
    """A run has finished a stretch."""

    trial: Trial
    decisions: int
    episode_return: float | None
    rate: float


def train(trial: Trial, address: str | None = None, report: Report = ignore) -> Curves:
    case, rule = trial.case, trial.rule
    returns, rates = [], []
    with lrpilot.start(
        f"{case.algorithm}/{case.task}/{rule}",
        rate=rule.rate,
        controller=rule.controller,
        options=dict(rule.options),
        learner=LEARNERS[case.algorithm].kind,
        horizon=case.decisions,
        address=address,
        on_outage="raise",
        timeout=TIMEOUT,
    ) as run:
        jitted = _jitted(case)
        state = jitted.start(jax.random.key(trial.seed))
        for stretch in stretches(case):
            seen = np.empty((len(stretch), 2))
            for row in seen:
                state, signals = jitted.advance(state, np.float32(run.rate))
                values = {name: float(value) for name, value in signals.items()}
                row[:] = values["episode_return"], run.rate
                run.step(**values)
            ended = seen[~np.isnan(seen[:, 0]), 0]
            returns.append(float(ended.mean()) if ended.size else None)
            rates.append(float(seen[:, 1].mean()))
            report(News(trial, len(stretch), returns[-1], rates[-1]))
    return Curves(float(jitted.evaluate(state)), returns, rates)


def stretches(case: Case) -> list[range]:
    """The run's decisions, in nearly equal parts."""
    count = min(STRETCHES, case.decisions)
    return [
        range(case.decisions * k // count, case.decisions * (k + 1) // count) for k in range(count)
    ]


@functools.cache
def random_return(task: str) -> float:
    environment = Environment(TASKS[task])
    key = jax.random.key(0)
    return float(environment.evaluate(environment.random_actions, key, RANDOM_EPISODES))


class _Jitted:
    def __init__(self, case: Case) -> None:
        environment = Environment(TASKS[case.task])
        learner = LEARNERS[case.algorithm](environment, case.length, case.batch, case.width)

        def evaluate(state: State) -> Array:
            return environment.evaluate(functools.partial(learner.act, state.params), state.key)

        self.start = jax.jit(learner.start)
        self.advance = jax.jit(learner.advance, donate_argnums=0)  # No copy of a replay buffer.
        self.evaluate = jax.jit(evaluate)


_jitted = functools.lru_cache(maxsize=4)(_Jitted)  # Compiling can take longer than a short run.
