"""Supervised problems. Friedman's was used to choose `auto`'s constants; the others were not."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn.datasets import load_digits

from benchmarks.auto.mlp import Array
from lrpilot.sim.td.task import Floats

Loss = Callable[[Array, Array], tuple[float, Array]]  # Its value, and its slope at the outputs.


def squared_error(outputs: Array, targets: Array) -> tuple[float, Array]:
    gap = outputs - targets
    return float(np.vdot(gap, gap)) / gap.size, gap * (2 / gap.size)


def cross_entropy(outputs: Array, targets: Array) -> tuple[float, Array]:
    logs = outputs - np.logaddexp.reduce(outputs, axis=1, keepdims=True)
    return -float(np.vdot(logs, targets)) / len(logs), (np.exp(logs) - targets) / len(logs)


@dataclass(frozen=True)
class Problem:
    draw: Callable[[np.random.Generator, int], tuple[Floats, Floats]]  # Fresh inputs and targets.
    loss: Loss
    width: int
    noise: float = 0.0  # On the training targets only.


def _friedman(rng: np.random.Generator, count: int) -> tuple[Floats, Floats]:
    x = rng.random((count, 10))
    a, b, c, d, e = x.T[:5]
    return x, np.c_[10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e]


def _arm(rng: np.random.Generator, count: int) -> tuple[Floats, Floats]:
    """Where the tip of an arm of four joints is."""
    joints = rng.uniform(-1.5, 1.5, (count, 4))
    headings = joints.cumsum(axis=1)
    return joints, np.c_[np.cos(headings).sum(axis=1), np.sin(headings).sum(axis=1)]


def _spirals(rng: np.random.Generator, count: int) -> tuple[Floats, Floats]:
    arm, radius = rng.integers(3, size=count), rng.uniform(0.1, 2, count)
    angle = 4 * radius + 2 * np.pi * arm / 3 + rng.normal(0, 0.4, count)
    return np.c_[radius * np.cos(angle), radius * np.sin(angle)], np.eye(3)[arm]


def _digits(rng: np.random.Generator, count: int) -> tuple[Floats, Floats]:
    """scikit-learn's 8×8 digits, each with fresh noise on its pixels."""
    images, labels = load_digits(return_X_y=True)
    picks = rng.integers(len(labels), size=count)
    return images[picks] / 16 + rng.normal(0, 0.2, (count, 64)), np.eye(10)[labels[picks]]


PROBLEMS = {
    "Friedman": Problem(_friedman, squared_error, 64, noise=1.0),
    "Arm": Problem(_arm, squared_error, 48, noise=0.1),
    "Spirals": Problem(_spirals, cross_entropy, 32),
    "Digits": Problem(_digits, cross_entropy, 32),
}
