"""The rules that a meta-policy is compared with, and the grids on which they are tuned."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from lrpilot.sim.pg.estimates import Estimates
from lrpilot.sim.pg.tasks.family import Array
from lrpilot.sim.pg.trainer import TINY, Cohort, Curves, Rule, ascend

FIXED = "fixed"


def fixed(cohort: Cohort, step: float) -> Rule:
    return lambda t, seen: step * cohort.direction(seen)


def exponential_decay(cohort: Cohort, step: float, factor: float) -> Rule:
    return lambda t, seen: step * factor**t * cohort.direction(seen)


def linear_decay(cohort: Cohort, step: float) -> Rule:
    return lambda t, seen: step * (1 - t / cohort.family.updates) * cohort.direction(seen)


def inverse_decay(cohort: Cohort, step: float) -> Rule:
    return lambda t, seen: step / (t + 1) * cohort.direction(seen)


def adam(cohort: Cohort, step: float, beta1: float, beta2: float = 0.999) -> Rule:
    """On the plain gradient, as Adam and RMSProp are used."""
    mean = square = np.zeros(())

    def rule(t: int, seen: Estimates) -> Array:
        nonlocal mean, square
        mean = beta1 * mean + (1 - beta1) * seen.gradient
        square = beta2 * square + (1 - beta2) * seen.gradient**2
        size = np.sqrt(square / (1 - beta2 ** (t + 1)))
        return np.asarray(step * mean / (1 - beta1 ** (t + 1)) / (size + 1e-8))

    return rule


def rmsprop(cohort: Cohort, step: float, decay: float) -> Rule:
    square = np.zeros(())

    def rule(t: int, seen: Estimates) -> Array:
        nonlocal square
        square = decay * square + (1 - decay) * seen.gradient**2
        return np.asarray(step * seen.gradient / (np.sqrt(square) + 1e-8))

    return rule


def fixed_kl(cohort: Cohort, kl: float) -> Rule:
    """The step along the trainer's direction d at which ½·h²·dᵀFd is `kl`."""

    def rule(t: int, seen: Estimates) -> Array:
        direction = cohort.direction(seen)
        rows = direction.reshape(len(direction), cohort.family.action_size, -1)
        curvature = np.einsum("nai,nij,naj->n", rows, seen.fisher, rows)
        step = np.sqrt(2 * kl / np.maximum(curvature, TINY))
        return np.asarray(step[:, None] * direction)

    return rule


BASELINES: dict[str, Callable[..., Rule]] = {
    FIXED: fixed,
    "exponential-decay": exponential_decay,
    "linear-decay": linear_decay,
    "inverse-decay": inverse_decay,
    "adam": adam,
    "rmsprop": rmsprop,
    "fixed-kl": fixed_kl,
}


@dataclass(frozen=True)
class Baseline:
    """A baseline with its constants chosen."""

    name: str
    constants: tuple[tuple[str, float], ...]

    def train(self, cohort: Cohort) -> Curves:
        return ascend(cohort, BASELINES[self.name](cohort, **dict(self.constants)))


def grid(name: str, cohort: Cohort) -> list[Baseline]:
    """The constants to try. Step sizes are a factor of √2 apart."""
    family = cohort.family
    steps = cohort.largest_step * 2 ** np.arange(-6, 1.5, 0.5)
    moves = family.largest_step["natural"] * 2 ** np.arange(-9, -0.5, 0.5)  # In units of θ.
    axes: dict[str, dict[str, Iterable[float]]] = {
        FIXED: {"step": steps},
        "exponential-decay": {"step": steps[4:], "factor": (0.7, 0.9, 0.95, 0.98)},
        "linear-decay": {"step": steps},
        "inverse-decay": {"step": 2 * steps},
        "adam": {"step": moves, "beta1": (0, 0.5, 0.9)},
        "rmsprop": {"step": moves, "decay": (0.9, 0.99)},
        "fixed-kl": {"kl": (4 * moves / family.sigma) ** 2 / 2},
    }
    return [
        Baseline(name, tuple(zip(axes[name], (float(f"{v:.3g}") for v in values), strict=True)))
        for values in itertools.product(*axes[name].values())
    ]
