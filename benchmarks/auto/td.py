"""Linear TD: `auto` from four start rates against the best of five swept families."""

from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np

import lrpilot
from benchmarks.auto.held_out_tasks import HELD_OUT
from benchmarks.auto.jobs import Jobs, auto_version, markdown, ratios, typical
from benchmarks.auto.tuning_tasks import TUNING
from lrpilot.sim.parallel import Workers
from lrpilot.sim.td import rules, tasks
from lrpilot.sim.td.experiment import expected_update
from lrpilot.sim.td.learners import td_episode
from lrpilot.sim.td.task import ExpectedUpdate, Floats
from lrpilot.sim.td.training import Plan

PAPER = {name: tasks.TASKS[name] for name in ("MountainCar", "Pendulum", "FrozenLake")}
TASKS = PAPER | TUNING | HELD_OUT
STARTS = (0.0005, 0.005, 0.05, 0.5)
LONG, SHORT = 10_000, 2000
SWEEP_SEEDS, REPORT_SEEDS = range(1000, 1006), range(2000, 2016)
FINALISTS = 6  # These, and each family's best, run again on the seeds that are reported.
FAR_WORSE = 10
CASES = {
    "Horizon": (LONG, {"horizon": LONG}),
    "`Run.average`": (LONG, {"horizon": LONG, "average": True}),
    "No horizon": (LONG, {}),
    "2,000 episodes": (SHORT, {"horizon": SHORT}),
}


class Baseline(NamedTuple):
    family: str
    rate: float
    shape: float = 0.0  # The whole fall of a geometric decay, back-off's β, or the slope rule's σ.

    def rates(self, episodes: int) -> Floats:
        done = np.arange(episodes)
        if self.family == "geometric":
            return self.rate * self.shape ** (-done / episodes)
        if self.family == "linear":
            return self.rate * (1 - done / episodes)
        return self.rate / (done + 1) ** self.shape


RATES = [2.0**-k for k in range(16)]
GRID = [
    *(Baseline(family, rate) for family, rate in product(("fixed", "linear"), RATES)),
    *(Baseline("back-off", *pair) for pair in product(RATES[:10], (0.6, 0.8, 1.0))),
    *(Baseline("geometric", *pair) for pair in product(RATES[:12], (10, 100, 300, 1e3, 1e4))),
    *(Baseline("slope", *pair) for pair in product(RATES[2:9:3], 10.0 ** np.arange(-3, 4))),
]
UNTUNED = [Baseline(family, rate) for family in ("fixed", "linear") for rate in STARTS]


def train(
    name: str, episodes: int, seed: int, schedules: list[Floats], piloted: list[dict[str, Any]]
) -> Floats:
    """The final θ under each schedule, then under each run. All learn from the same episodes."""
    task, split = TASKS[name], len(schedules)
    thetas = np.zeros((split + len(piloted), task.dimension))
    steered = list(thetas[split:])
    planned = np.zeros((episodes, len(thetas)))
    planned[:, :split] = np.transpose(schedules)
    stream = islice(task.episodes(np.random.default_rng(seed)), episodes)
    with ExitStack() as stack:
        runs = [stack.enter_context(lrpilot.start(**arguments)) for arguments in piloted]
        proposed = [run.rate for run in runs]
        for rates, episode in zip(planned, stream, strict=True):
            rates[split:] = proposed
            td_episode(thetas, rates, *episode)
            proposed = [run.step(params=theta) for run, theta in zip(runs, steered, strict=True)]
        for run, theta, arguments in zip(runs, steered, piloted, strict=True):
            if arguments.get("average"):
                theta[:] = run.average
    return thetas


def train_baselines(name: str, episodes: int, seed: int, baselines: list[Baseline]) -> Floats:
    """Slope rules must come last."""
    schedules = [b.rates(episodes) for b in baselines if b.family != "slope"]
    slopes = [rules.slope(b.rate, b.shape) for b in baselines if b.family == "slope"]
    return train(name, episodes, seed, schedules, slopes)


def train_auto(name: str, episodes: int, seed: int, version: str) -> Floats:
    cases = [arguments for length, arguments in CASES.values() if length == episodes]
    piloted = [{"rate": start, **arguments} for arguments in cases for start in STARTS]
    return train(name, episodes, seed, [], piloted)


def model(name: str) -> ExpectedUpdate:
    return expected_update(TASKS[name], Plan(1, LONG, seed=2), Workers(1))


@dataclass(frozen=True)
class Outcome:
    """Final NEU on one task, at one length of run."""

    baselines: dict[Baseline, float]
    auto: dict[str, Floats]  # By case: [seed, start]

    def best(self, family: str | None = None) -> Baseline:
        rivals = [b for b in self.baselines if family in (None, b.family)]
        return min(rivals, key=self.baselines.__getitem__)

    def relative(self, neu: Any) -> Any:
        return neu / self.baselines[self.best()]


def measure(jobs: Jobs, name: str, episodes: int) -> Outcome:
    (expected,) = jobs.map(model, [(name,)])

    def neu(function: Any, seeds: range, detail: Any) -> Floats:
        thetas = np.array(jobs.map(function, [(name, episodes, seed, detail) for seed in seeds]))
        with np.errstate(all="ignore"):
            errors = np.linalg.norm(thetas @ expected.a.T - expected.b, axis=-1)
        return np.where(np.isnan(errors), np.inf, errors)

    ranked = [GRID[i] for i in np.argsort(typical(neu(train_baselines, SWEEP_SEEDS, GRID)))]
    chosen = {*ranked[:FINALISTS], *{b.family: b for b in reversed(ranked)}.values()}
    finalists = UNTUNED + [b for b in GRID if b in chosen and b not in UNTUNED]
    scores = typical(neu(train_baselines, REPORT_SEEDS, finalists))
    cases = [case for case, (length, _) in CASES.items() if length == episodes]
    autos = np.split(neu(train_auto, REPORT_SEEDS, auto_version("linear")), len(cases), axis=1)
    return Outcome(dict(zip(finalists, scores, strict=True)), dict(zip(cases, autos, strict=True)))


def report(jobs: Jobs) -> str:
    rows, rivals, everything = [], [], []
    for name in TASKS:
        outcomes = {episodes: measure(jobs, name, episodes) for episodes in (LONG, SHORT)}
        runs = [outcomes[n].relative(outcomes[n].auto[case]) for case, (n, _) in CASES.items()]
        everything += runs
        rows.append([name, *(ratios(typical(run)) for run in runs)])
        long = outcomes[LONG]
        families = dict.fromkeys(b.family for b in GRID)
        bests = [ratios([long.relative(long.baselines[long.best(f)])]) for f in families]
        rivals.append([name, f"{long.baselines[long.best()]:.2g}", *bests])
    flat = np.ravel(everything)
    return "\n".join(
        [
            f"NEU over the best swept schedule's, from {' / '.join(map(str, STARTS))}:\n",
            markdown(["Task", *CASES], rows),
            markdown(["Task", "Best NEU", *families], rivals),
            f"{(flat > FAR_WORSE).sum()} of {flat.size} runs ended over {FAR_WORSE} times worse "
            f"than the best schedule; the worst, {flat.max():.1f} times.",
        ]
    )
