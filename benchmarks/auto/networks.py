"""Trains a small network under `auto` or a schedule, and finds the best schedule for it."""

import math
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

import lrpilot
from benchmarks.auto.jobs import Jobs, auto_version, typical
from benchmarks.auto.mlp import OPTIMIZERS, Array, Network
from benchmarks.auto.problems import PROBLEMS, Problem
from benchmarks.auto.random_problems import random_problem
from lrpilot.sim.td.task import Floats

UPDATES, TEST_SIZE, EVAL_SIZE, MAX_EXAMPLES = 3000, 5000, 500, 200_000
WARMUP_SHARE, EVAL_EVERY = 0.05, 50
SWEEP_SEED, SEEDS = 1000, range(2000, 2003)
SWEPT = {"Adam": 0.2, "AdamW": 0.2, "SGD": 4.0, "momentum": 1.0}  # The tops, which then halve.
SWEEP_LENGTH, FINALISTS = 11, 2
STARTS = (0.01, 0.1, 1.0)  # Shares of the best rate.


class Case(NamedTuple):
    name: str | int  # Of a named problem, or a random one's number.
    optimizer: str
    examples: int | None = None
    updates: int = UPDATES

    def problem(self) -> Problem:
        name = self.name
        return PROBLEMS[name] if isinstance(name, str) else random_problem(name, self.examples)


class Arm(NamedTuple):
    auto: bool
    warmup: bool = False
    decay: bool = True  # For `auto`, whether it is told the horizon.
    eval_loss: bool = False


SCHEDULE, HELD = Arm(False, warmup=True), Arm(False, decay=False)
AUTO = Arm(True, warmup=True)


def numbered(numbers: range, examples: int | None = None) -> list[Case]:
    return [Case(n, list(SWEPT)[n % len(SWEPT)], examples) for n in numbers]


def warm_linear(updates: int, warmup_share: float = WARMUP_SHARE) -> list[float]:
    done, warmup = np.arange(updates), max(warmup_share * updates, 1)
    return np.minimum((done + 1) / warmup, (updates - done) / (updates - warmup + 1)).tolist()


@lru_cache(4)
def _data(case: Case) -> list[Array]:
    """Inputs and targets: to train on, to report `eval_loss` on, and to test on."""
    rng, problem = np.random.default_rng(0), case.problem()
    count = problem.examples or min(case.updates * problem.batch, MAX_EXAMPLES)
    x, y = problem.draw(rng, count)
    y += rng.normal(0, problem.noise, y.shape)
    return list(
        map(np.float32, (x, y, *problem.draw(rng, EVAL_SIZE), *problem.draw(rng, TEST_SIZE)))
    )


@np.errstate(all="ignore")
def train(case: Case, arm: Arm, rate: float, seed: int, version: str) -> float:
    """The final loss on fresh data."""
    rng, problem, updates = np.random.default_rng(seed), case.problem(), case.updates
    x, y, eval_x, eval_y, test_x, test_y = _data(case)
    network = Network((x.shape[1], *[problem.width] * problem.depth, y.shape[1]), rng, problem.tanh)
    batches = (rng.permutation(updates * problem.batch) % len(x)).reshape(updates, -1)
    update = OPTIMIZERS[case.optimizer](network)
    shares = warm_linear(updates, WARMUP_SHARE * arm.warmup) if arm.decay else [1.0] * updates
    options = {"warmup": round(WARMUP_SHARE * updates * arm.warmup)}
    horizon = updates if arm.decay else None
    with lrpilot.start(rate=rate, learner="supervised", horizon=horizon, options=options) as run:
        for done, batch in enumerate(batches):
            evaluating = arm.eval_loss and done % EVAL_EVERY == 0
            eval_loss = problem.loss(network(eval_x), eval_y)[0] if evaluating else None
            loss, slope = problem.loss(network(x[batch]), y[batch])
            if not math.isfinite(loss):
                return math.inf
            network.backward(slope)
            if arm.auto:
                run.step(params=network.params, gradient=network.gradient, eval_loss=eval_loss)
            update(run.rate if arm.auto else rate * shares[done])
    error, _ = problem.loss(network(test_x), test_y)
    return error if math.isfinite(error) else math.inf


def errors(jobs: Jobs, cases: list[Case], arm: Arm, rates: Floats, seeds: range = SEEDS) -> Floats:
    """[seed, case, rate], from `rates` [case, rate]. Only `auto`'s kept results go stale."""
    version = auto_version("supervised", "estimate") if arm.auto else ""
    runs = [
        (case, arm, rate, seed, version)
        for case, its_rates in zip(cases, rates.tolist(), strict=True)
        for rate, seed in product(its_rates, seeds)
    ]
    return np.reshape(jobs.map(train, runs), (*rates.shape, len(seeds))).transpose(2, 0, 1)


def best_schedules(jobs: Jobs, cases: list[Case]) -> tuple[Floats, Floats]:
    """Each case's best rate and its error, as columns. The finalists meet the reported seeds."""
    swept = np.outer([SWEPT[case.optimizer] for case in cases], 0.5 ** np.arange(SWEEP_LENGTH))
    (first,) = errors(jobs, cases, SCHEDULE, swept, range(SWEEP_SEED, SWEEP_SEED + 1))
    finalists = np.take_along_axis(swept, first.argsort()[:, :FINALISTS], 1)
    scores = typical(errors(jobs, cases, SCHEDULE, finalists))
    winners = scores.argmin(axis=1, keepdims=True)
    return np.take_along_axis(finalists, winners, 1), np.take_along_axis(scores, winners, 1)
