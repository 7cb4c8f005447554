"""Supervised problems. The last two played no part in shaping `auto`."""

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
    depth: int = 2  # Hidden layers.
    tanh: bool = False  # In place of ReLU.
    batch: int = 32
    examples: int | None = None  # To train on, again and again. None: each is fresh.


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


def _peaks(rng: np.random.Generator, count: int) -> tuple[Floats, Floats]:
    """The height of three hills and a hollow."""
    x = rng.uniform(-2, 2, (count, 2))
    centres = np.array([(-1, -1), (1, -0.5), (0, 1.2), (0, 0)])
    return x, np.exp(-2 * ((x[:, None] - centres) ** 2).sum(axis=2)) @ np.c_[[3, 2, 4, -3]]


def _throw(rng: np.random.Generator, count: int) -> tuple[Floats, Floats]:
    """The range and flight time of a ball, from its speed, angle and height, and gravity."""
    x = rng.uniform(-1, 1, (count, 4))
    speed, angle, height, gravity = (x * (2, 0.6, 1, 2) + (4, 0.7, 1.2, 6)).T
    upward = speed * np.sin(angle)
    time = (upward + np.sqrt(upward**2 + 2 * gravity * height)) / gravity
    return x, np.c_[speed * np.cos(angle) * time, time]


def _shells(rng: np.random.Generator, count: int) -> tuple[Floats, Floats]:
    """Which of four nested shells a point in six dimensions lies in, with blurred borders."""
    x = rng.normal(size=(count, 6))
    radius = np.linalg.norm(x, axis=1) + rng.normal(0, 0.05, count)
    return x, np.eye(4)[np.digitize(radius, (1.9, 2.3, 2.8))]


PROBLEMS = {
    "Friedman": Problem(_friedman, squared_error, 64, noise=1.0),
    "Arm": Problem(_arm, squared_error, 48, noise=0.1),
    "Spirals": Problem(_spirals, cross_entropy, 32),
    "Digits": Problem(_digits, cross_entropy, 32),
    "Throw": Problem(_throw, squared_error, 32, noise=0.05),
    "Peaks": Problem(_peaks, squared_error, 32, noise=0.1),
    "Shells": Problem(_shells, cross_entropy, 48),
}
