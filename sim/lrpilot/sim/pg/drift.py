"""Drift, a task whose Lipschitz constants can be read off, to hold the bound against.

    s′ = ρ·(s + a) + ω + noise      r = −|s + c·ω|      a = k·s + noise      s₀ = 0

Noise is added, so two of these distributions are shifts of each other, and their Kantorovich
distance is the shift. That gives L_P = ρ, L_r = 1, L_π = |k|, L_ωP = 1 and L_ωr = c.
"""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lrpilot.sim.intervals import Interval, mean_interval
from lrpilot.sim.pg.lipschitz import Lipschitz
from lrpilot.sim.pg.tasks.family import Array
from lrpilot.sim.plotting import COLOURS, panels

RETENTION = 0.4  # ρ
TARGET_SHIFT = 0.5  # c
NOISE = 0.3
CONTEXTS = np.linspace(0, 2, 21)  # A wind from the other side is the mirror image.
TAIL = 1e-4  # Episodes stop once γᵗ is below this.


@dataclass(frozen=True)
class Pair:
    contexts: tuple[float, float]
    distance: float
    difference: Interval  # |j(ω) − j(ω̂)|
    bound: float


@dataclass(frozen=True)
class Measurement:
    constants: Lipschitz
    value_constant: float
    context_constant: float
    steepest_slope: float
    pairs_above_bound: int
    pairs: list[Pair]
    version: int = 1


def constants(gain: float, discount: float) -> Lipschitz:
    return Lipschitz(
        transition=RETENTION,
        reward=1.0,
        policy=abs(gain),
        context_transition=1.0,
        context_reward=TARGET_SHIFT,
        discount=discount,
    )


def returns(contexts: Array, gain: float, discount: float, episodes: int, seed: int) -> Array:
    """Discounted returns, [context, episode]. All contexts meet the same noise."""
    rng = np.random.default_rng(seed)
    wind = contexts[:, None]
    state, total = np.zeros((2, len(contexts), episodes))
    for t in range(math.ceil(math.log(TAIL, discount))):
        total -= discount**t * abs(state + TARGET_SHIFT * wind)
        action = gain * state + rng.normal(0, NOISE, episodes)
        state = RETENTION * (state + action) + wind + rng.normal(0, NOISE, episodes)
    return np.asarray(total)


def measure(gain: float, discount: float, episodes: int, seed: int) -> Measurement:
    lipschitz = constants(gain, discount)
    sampled = zip(CONTEXTS.tolist(), returns(CONTEXTS, gain, discount, episodes, seed), strict=True)
    pairs = []
    for (low, low_returns), (high, high_returns) in itertools.combinations(sampled, 2):
        gaps = high_returns - low_returns
        difference = mean_interval(gaps * np.sign(gaps.mean()))
        pairs.append(Pair((low, high), high - low, difference, lipschitz.context * (high - low)))
    return Measurement(
        lipschitz,
        lipschitz.value,
        lipschitz.context,
        steepest_slope=max(pair.difference.mean / pair.distance for pair in pairs),
        pairs_above_bound=sum(pair.difference.mean > pair.bound for pair in pairs),
        pairs=pairs,
    )


def plot(measurement: Measurement, path: Path) -> None:
    distances = [pair.distance for pair in measurement.pairs]
    differences = [pair.difference.mean for pair in measurement.pairs]
    reach = np.array([0, max(distances)])
    with panels(path, ["Drift"], "distance between contexts", "difference in return") as (panel,):
        panel.plot(reach, measurement.context_constant * reach, color=COLOURS[3], label="bound")
        panel.plot(distances, differences, ".", color=COLOURS[0], label="a pair of contexts")
