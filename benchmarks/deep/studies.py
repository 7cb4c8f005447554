"""Which runs make up each study. All are on the tasks that were set aside."""

from collections.abc import Sequence
from dataclasses import dataclass

from lrpilot.sim.deep.learners import LEARNERS
from lrpilot.sim.deep.tasks import TASKS
from lrpilot.sim.deep.trials import Case, Rule, tasks_for


@dataclass(frozen=True)
class Study:
    cases: Sequence[Case]
    sweep: Sequence[Rule]  # The best of these is the reference.
    contenders: Sequence[Rule]
    sweep_seeds: int
    seeds: int


def cases(algorithm: str, length: int, batch: int, width: int = 64) -> list[Case]:
    tasks = [task for task in tasks_for(algorithm) if TASKS[task].set_aside]
    return [Case(algorithm, task, length, batch, width) for task in tasks]


def rules(controller: str, *rates: float) -> list[Rule]:
    return [Rule(controller, rate) for rate in rates]


AUTO = rules("auto", 3e-5, 3e-4, 1e-2)


def ppo(
    cases: Sequence[Case], annealed: Sequence[float], held: Sequence[float], **seeds: int
) -> Study:
    sweep = rules("linear", *annealed) + rules("constant", *held)
    return Study(cases, sweep, AUTO + rules("kl", 3e-4), **seeds)


def long_ppo(cases: Sequence[Case], contenders: Sequence[Rule], seeds: int) -> Study:
    """Few rules, as a run is dear: the sweep has the two that win at 1,000 rollouts."""
    return Study(cases, rules("linear", 1e-3, 3e-3), contenders, 1, seeds)


def off_policy(algorithm: str) -> dict[str, Study]:
    default, _, batch = LEARNERS[algorithm].usual
    held, auto = rules("constant", default), rules("auto", default)
    sweep = rules("constant", 3e-4, 1e-3, 3e-3) + rules("linear", 1e-3, 3e-3, 1e-2)
    contenders = rules("auto", 1e-5, default, 3e-2) + held
    return {
        algorithm: Study(cases(algorithm, 10_000, batch), sweep, contenders, 2, 3),
        f"{algorithm}-wide": Study(cases(algorithm, 10_000, batch, 256), held, auto, 0, 2),
        f"{algorithm}-long": Study(cases(algorithm, 200_000, batch), held, auto, 0, 1),
    }


STUDIES = {
    "ppo-50": ppo(cases("ppo", 50, 4096), (3e-3, 1e-2, 3e-2), (3e-3, 1e-2), sweep_seeds=2, seeds=3),
    "ppo-1000": ppo(
        cases("ppo", 1000, 512), (1e-3, 3e-3, 1e-2), (1e-3, 3e-3), sweep_seeds=2, seeds=3
    ),
    "ppo-4000": long_ppo(cases("ppo", 4000, 512), AUTO + rules("kl", 3e-4), seeds=2),
    "ppo-16000": long_ppo(cases("ppo", 16_000, 512)[-1:], rules("auto", 3e-4), seeds=1),
    "a2c": Study(
        cases("a2c", 8000, 40),
        rules("linear", 1e-3, 3e-3, 1e-2) + rules("constant", 1e-3),
        AUTO + rules("constant", 3e-4, 1e-2),
        sweep_seeds=2,
        seeds=3,
    ),
    **off_policy("dqn"),
    **off_policy("sac"),
}
