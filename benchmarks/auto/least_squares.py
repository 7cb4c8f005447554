"""Ill-conditioned least squares by SGD, whose flat directions an early decay would starve."""

from itertools import product

import numpy as np

import lrpilot
from benchmarks.auto.jobs import Jobs, auto_version, markdown, ratios, typical

STEPS, SIZE, BATCH = 5000, 30, 8
SEEDS = range(2000, 2008)
CONDITIONS, NOISES = (1e2, 1e4, 1e6), (0.01, 1.0)
STARTS = (0.01, 0.1, 1.0)  # Shares of HIGH_RATE.
HIGH_RATE = 0.4


def excess_loss(
    condition: float, noise: float, share: float, seed: int, controller: str, version: str
) -> float:
    """Every direction holds the same share of the loss at the start."""
    rng, scales = np.random.default_rng(seed), np.geomspace(1, condition**-0.5, SIZE)
    truth, theta = 1 / scales, np.zeros(SIZE)
    with lrpilot.start(rate=HIGH_RATE * share, controller=controller, horizon=STEPS) as run:
        for x in rng.normal(size=(STEPS, BATCH, SIZE)) * scales:
            theta += run.rate * (x @ (truth - theta) + rng.normal(0, noise, BATCH)) @ x / BATCH
            run.step(params=theta)
    return float(np.sum(((theta - truth) * scales) ** 2))


def report(jobs: Jobs) -> str:
    rows = []
    for problem in product(CONDITIONS, NOISES):
        auto, held = (
            jobs.map(excess_loss, [(*problem, s, seed, *arm) for seed, s in product(SEEDS, STARTS)])
            for arm in (("auto", auto_version("linear")), ("constant", ""))
        )
        relative = np.divide(auto, held).reshape(len(SEEDS), -1)
        rows.append([*(f"{value:g}" for value in problem), ratios(typical(relative))])
    header = ["Condition number", "Noise", "`auto` over the start rate held"]
    starts = " / ".join(f"{HIGH_RATE * share:g}" for share in STARTS)
    return f"Excess loss, from {starts}:\n\n" + markdown(header, rows)
