"""Supervised problems and networks drawn by number. Those under 100 are held out."""

from functools import cache
from typing import Any

import numpy as np

from benchmarks.auto.problems import Problem, cross_entropy, squared_error
from lrpilot.sim.td.task import Floats

UNITS, CLASSES = 12, 6  # Of the network that makes the targets.


@cache
def random_problem(number: int, examples: int | None) -> Problem:
    rng = np.random.default_rng(number)

    def pick(*choices: Any) -> Any:
        return choices[rng.integers(len(choices))]

    inputs, classify = pick(3, 8, 16), pick(False, False, True)
    hidden = rng.normal(size=(inputs, UNITS)) * pick(1, 2) / inputs**0.5
    last = rng.normal(size=(UNITS, CLASSES if classify else 1))
    scale, offset = pick(0.1, 1, 1, 10), pick(0, 0, 2)

    def draw(rng: np.random.Generator, count: int) -> tuple[Floats, Floats]:
        x = rng.normal(size=(count, inputs))
        y = np.tanh(x @ hidden) @ last
        if classify:
            return x, np.eye(CLASSES)[(2 * y + rng.gumbel(size=y.shape)).argmax(axis=1)]
        return x, scale * (y / np.linalg.norm(last) + offset)

    return Problem(
        draw,
        cross_entropy if classify else squared_error,
        width=pick(16, 32, 48),
        noise=0.0 if classify else scale * pick(0, 0.05, 0.3),
        depth=pick(1, 2, 2, 4),
        tanh=pick(False, False, True),
        batch=pick(16, 32, 64),
        examples=examples,
    )
