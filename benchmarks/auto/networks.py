"""Neural networks: `auto` against the best swept linear decay, Prodigy and the start rate held."""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np

import lrpilot
from benchmarks.auto.jobs import Jobs, auto_version, markdown, ratios, typical
from benchmarks.auto.mlp import OPTIMIZERS, Array, Network
from benchmarks.auto.problems import PROBLEMS, Problem
from lrpilot.sim.td.task import Floats

UPDATES, TEST_SIZE = 3000, 5000
SWEEP_SEEDS, REPORT_SEEDS = range(1000, 1002), range(2000, 2006)
SWEPT = {"Adam": 0.2, "SGD": 2.0, "momentum": 0.5}  # The top of each sweep, which then halves.
SWEEP_LENGTH = 9
STARTS = (0.01, 0.1, 1.0)  # Shares of the best rate.
# A rule is a controller and the signals that it is sent.
CONSTANT, LINEAR = ("constant", ()), ("linear", ())
AUTO = {
    "`loss`": ("auto", ("loss",)),
    "both": ("auto", ("loss", "params")),
    "`params`": ("auto", ("params",)),
}
Rule = tuple[str, tuple[str, ...]]


@lru_cache(len(PROBLEMS))
def _data(problem: Problem) -> tuple[Array, Array, Array, Array]:
    rng = np.random.default_rng(0)
    inputs, targets = problem.draw(rng, problem.examples or UPDATES * problem.batch)
    targets += rng.normal(0, problem.noise, targets.shape)
    x, y, test_x, test_y = map(np.float32, (inputs, targets, *problem.draw(rng, TEST_SIZE)))
    return x, y, test_x, test_y


def train(name: str, optimizer: str, rule: Rule, rate: float, seed: int, version: str) -> float:
    return fit(PROBLEMS[name], optimizer, rule, rate, seed)


@np.errstate(all="ignore")
def fit(problem: Problem, optimizer: str, rule: Rule, rate: float, seed: int) -> float:
    """The final loss on fresh data."""
    rng = np.random.default_rng(seed)
    x, y, test_x, test_y = _data(problem)
    network = Network((x.shape[1], *[problem.width] * problem.depth, y.shape[1]), rng, problem.tanh)
    picks = rng.permutation(UPDATES * problem.batch) % len(x)
    step = OPTIMIZERS[optimizer](network)
    controller, signals = rule
    with lrpilot.start(rate=rate, controller=controller, horizon=UPDATES) as run:
        for batch in picks.reshape(UPDATES, -1):
            loss, slope = problem.loss(network(x[batch]), y[batch])
            if not math.isfinite(loss):
                return math.inf
            network.backward(slope)
            step(run.rate)
            known = {"loss": loss, "params": network.params}
            run.step(**{signal: known[signal] for signal in signals})
    error, _ = problem.loss(network(test_x), test_y)
    return error if math.isfinite(error) else math.inf


def version_of(rule: Rule) -> str:
    """Only `auto`'s kept results go stale."""
    return auto_version() if rule[0] == "auto" else ""


def errors(
    jobs: Jobs, name: str, optimizer: str, rule: Rule, rates: list[float], seeds: range
) -> Floats:
    version = version_of(rule)
    runs = [(name, optimizer, rule, rate, seed, version) for seed, rate in product(seeds, rates)]
    return np.reshape(jobs.map(train, runs), (len(seeds), len(rates)))


@dataclass(frozen=True)
class Outcome:
    best_rate: float
    best_error: float
    errors: dict[Rule, Floats]  # [seed, start], over the best linear decay's typical error.


def measure(jobs: Jobs, name: str, optimizer: str) -> Outcome:
    swept = [SWEPT[optimizer] / 2**k for k in range(SWEEP_LENGTH)]
    order = np.argsort(typical(errors(jobs, name, optimizer, LINEAR, swept, SWEEP_SEEDS)))
    finalists = [swept[i] for i in order[:2]]
    scores = typical(errors(jobs, name, optimizer, LINEAR, finalists, REPORT_SEEDS))
    best, lowest = finalists[scores.argmin()], scores.min()
    starts = [best * share for share in STARTS]
    return Outcome(
        best,
        lowest,
        {
            rule: errors(jobs, name, optimizer, rule, starts, REPORT_SEEDS) / lowest
            for rule in (*AUTO.values(), CONSTANT)
        },
    )


def prodigy_errors(jobs: Jobs, name: str) -> list[float]:
    """As it comes, with a linear decay, and with that and its bias correction."""
    variants = (("Prodigy", CONSTANT), ("Prodigy", LINEAR), ("tuned Prodigy", LINEAR))
    runs = [errors(jobs, name, *variant, [1.0], REPORT_SEEDS) for variant in variants]
    return [typical(run).item() for run in runs]


def report(jobs: Jobs) -> str:
    rows = []
    for name, optimizer in product(PROBLEMS, SWEPT):
        outcome = measure(jobs, name, optimizer)
        cells = [ratios(typical(outcome.errors[rule])) for rule in (*AUTO.values(), CONSTANT)]
        rival = prodigy_errors(jobs, name) if optimizer == "Adam" else []
        best = f"{outcome.best_error:.3g} at {outcome.best_rate:.2g}"
        rows.append([name, optimizer, best, *cells, ratios(e / outcome.best_error for e in rival)])
    header = ["Problem", "Optimizer", "Best linear decay", *(f"`auto`, {s}" for s in AUTO)]
    return (
        f"Error over the best linear decay's, from {' / '.join(map(str, STARTS))} of its rate:\n\n"
        + markdown([*header, "Start rate held", "Prodigy: default / decayed / tuned"], rows)
    )
