"""PPO on the test bed. It does not depend on its advice, so each KL trace is recorded once."""

import functools
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import jax
import numpy as np

import lrpilot
from benchmarks.auto.jobs import Jobs, markdown, typical
from benchmarks.deep.scores import FIRST_TEST_SEED
from benchmarks.deep.studies import cases
from lrpilot.sim.deep.environment import Environment
from lrpilot.sim.deep.learners import LEARNERS
from lrpilot.sim.deep.tasks import TASKS
from lrpilot.sim.deep.trials import Case

# The sweeps' winners in docs/results/deep-rl.md.
BEST = dict(
    zip(
        cases("ppo", 1000, 512) + cases("ppo", 50, 4096),
        (1e-3, 1e-3, 3e-3, 3e-3, 3e-2, 1e-2),
        strict=True,
    )
)
SEEDS = range(FIRST_TEST_SEED, FIRST_TEST_SEED + 2)
TUNING = [Case("ppo", task, 300, 512, 64) for task in ("cartpole", "pendulum", "swimmer")]
RATES = (3e-5, 3e-4, 3e-3, 3e-2)


class Schedule(NamedTuple):
    peak: float
    annealed: bool = False

    def rates(self, steps: int) -> list[float]:
        return [self.peak * (1 - self.annealed * step / steps) for step in range(steps)]

    def __str__(self) -> str:
        return f"{'Annealed from' if self.annealed else 'Held at'} {_short(self.peak, 0)}"


SCHEDULES = (Schedule(3e-5), Schedule(3e-2), Schedule(3e-4, annealed=True))


def report(jobs: Jobs) -> str:
    runs = list(product(BEST, SCHEDULES, SEEDS))
    traces = dict(zip(runs, jobs.map(kl_trace, runs), strict=True))
    rows, swings = [], []
    for case, best in BEST.items():
        rows.append([f"{case.length:,} of {case.batch:,}", case.task, _short(best, 0)])
        for schedule in SCHEDULES:
            advice = np.array([_replay(schedule, traces[case, schedule, seed]) for seed in SEEDS])
            rows[-1].append(", ".join(f"{last / best:.2f}" for last in advice[:, -1]))
            tenth = advice[:, -case.length // 10 :]
            swings.extend(tenth.max(axis=1) / tenth.min(axis=1))
    table = markdown(["Rollouts", "Task", "Best rate", *map(str, SCHEDULES)], rows)
    return (
        f"The last advice over the best rate, by seed:\n\n{table}\nIn a run's last tenth, advice"
        f" spans a factor of {np.median(swings):.2f} at the median, and {max(swings):.2f} at most."
    )


def powers(jobs: Jobs) -> str:
    """How KL grows with the rate, on tasks that were not set aside."""
    runs = [(case, Schedule(rate), 1) for case, rate in product(TUNING, RATES)]
    kls = typical(np.abs(jobs.map(kl_trace, runs)).T).reshape(len(TUNING), -1)
    grown = np.diff(np.log(kls)) / np.diff(np.log(RATES))
    rows = [
        [case.task, *map(_short, kl), ", ".join(f"{power:.1f}" for power in its_powers)]
        for case, kl, its_powers in zip(TUNING, kls, grown, strict=True)
    ]
    return markdown(["Task", *(f"KL at {_short(r, 0)}" for r in RATES), "Powers between"], rows)


def kl_trace(case: Case, schedule: Schedule, seed: int) -> list[float]:
    start, advance = _jitted(case)
    state, kls = start(jax.random.key(seed)), []
    for rate in schedule.rates(case.length):
        state, signals = advance(state, np.float32(rate))
        kls.append(float(signals["kl"]))
    return kls


@functools.lru_cache(1)
def _jitted(case: Case) -> tuple[Any, Any]:
    learner = LEARNERS["ppo"](Environment(TASKS[case.task]), case.length, case.batch, case.width)
    return jax.jit(learner.start), jax.jit(learner.advance)


def _replay(schedule: Schedule, kls: Sequence[float]) -> list[float]:
    advice = []
    with lrpilot.start(
        rate=schedule.peak, learner="on-policy", horizon=len(kls), advise=True
    ) as run:
        for rate, kl in zip(schedule.rates(len(kls)), kls, strict=True):
            run.step(kl=kl, applied_rate=rate)
            advice.append(run.advice or np.nan)
    return advice


def _short(value: float, digits: int = 1) -> str:
    return f"{value:.{digits}e}".replace("e-0", "e-")
