"""Does `auto` harm a network? Many random problems, each against its start rate held."""

from itertools import product

import numpy as np

from benchmarks.auto.jobs import Jobs, markdown, typical
from benchmarks.auto.networks import AUTO, CONSTANT, LINEAR, SWEPT, Rule, fit, version_of
from benchmarks.auto.random_problems import random_problem
from lrpilot.sim.td.task import Floats

# How many examples a problem has, None for fresh ones at every step, and the problems' numbers.
GROUPS = {None: range(60), 400: range(60, 75)}
SWEEP_SEED, SEEDS = 1000, range(2000, 2003)
SWEEP_LENGTH = 10
STARTS = (0.1, 0.3, 1.0)  # Shares of the best linear decay's rate.
# A rule and a factor on its start. The first shows how far any small change scatters the results.
ARMS = {
    "Holding a rate 10% higher": (CONSTANT, 1.1),
    **{f"`auto`, {name}": (rule, 1.0) for name, rule in AUTO.items() if "loss" in rule[1]},
}
CLEARLY_WORSE, DIVERGED = 1.5, 1000.0  # Ratios of errors.


def train(
    number: int, examples: int | None, rule: Rule, rate: float, seed: int, version: str
) -> float:
    return fit(random_problem(number, examples), _optimizer(number), rule, rate, seed)


def _optimizer(number: int) -> str:
    return list(SWEPT)[number % len(SWEPT)]


def _best_rates(jobs: Jobs, examples: int | None) -> Floats:
    numbers = GROUPS[examples]
    swept = np.outer([SWEPT[_optimizer(n)] for n in numbers], 0.5 ** np.arange(SWEEP_LENGTH))
    runs = [
        (number, examples, LINEAR, rate, SWEEP_SEED, "")
        for number, rates in zip(numbers, swept.tolist(), strict=True)
        for rate in rates
    ]
    errors = np.reshape(jobs.map(train, runs), swept.shape)
    return swept[range(len(numbers)), errors.argmin(axis=1)]


def _errors(jobs: Jobs, examples: int | None, rule: Rule, best: Floats) -> Floats:
    """[seed, case], where a case is a problem and a start."""
    version = version_of(rule)
    cases = list(product(zip(GROUPS[examples], best.tolist(), strict=True), STARTS))
    runs = [
        (number, examples, rule, rate * share, seed, version)
        for seed, ((number, rate), share) in product(SEEDS, cases)
    ]
    return np.reshape(jobs.map(train, runs), (len(SEEDS), -1))


def report(jobs: Jobs) -> str:
    rows = []
    for examples in GROUPS:
        best = _best_rates(jobs, examples)
        held = _errors(jobs, examples, CONSTANT, best)
        stable = np.isfinite(held).all(axis=0)
        for name, (rule, factor) in ARMS.items():
            relative = _errors(jobs, examples, rule, best * factor)[:, stable] / held[:, stable]
            diverged = (relative > DIVERGED).any(axis=0)
            cases = typical(relative[:, ~diverged])
            counts = (stable.sum(), diverged.sum(), (cases > CLEARLY_WORSE).sum())
            figures = (f"{typical(cases):.2f}", f"{cases.max():.2f}")
            data = f"{examples} examples" if examples else "Fresh"
            rows.append([data, name, *map(str, counts), *figures])
    header = ["Data", "Rule", "Cases", "Diverged", f"Over {CLEARLY_WORSE}", "Typical", "Worst"]
    return "Test loss over that of the start rate held:\n\n" + markdown(header, rows)
