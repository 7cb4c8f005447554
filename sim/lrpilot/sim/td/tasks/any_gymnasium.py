"""Any Gymnasium environment with a small observation, under uniformly random actions.

Discrete observations, and tuples of them, get one-hot features. All others get a Fourier basis.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from lrpilot import LrpilotError
from lrpilot.sim.td.features import fourier, one_hot
from lrpilot.sim.td.task import Episode, Floats, Task, make_episode

MAX_STATES = 1024
MAX_NUMBERS = 8  # Even a Fourier basis of order 1 doubles with each.
DEFAULT_STEPS = 200  # For an environment with no time limit of its own.
SCOUT_EPISODES = 50
UNBOUNDED = 1e6  # Some environments write the largest float32 for "no bound".
TEST_RATIO = 4  # Lower than for compiled tasks, since an episode costs far more.


def gymnasium_task(env_id: str) -> Task:
    try:
        env = gymnasium.make(env_id)
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise LrpilotError(
            f"{env_id!r} is neither a built-in task nor an id that Gymnasium can make: {cause}"
        ) from error
    with env:
        # Workers get the spec, so an environment need only be registered in this process.
        spec, parts = env.spec, _parts(env.observation_space, env_id)
    assert spec is not None
    low, high = (
        np.concatenate([np.ravel(part[end]) for part in parts], dtype=float) for end in (0, 1)
    )
    discrete = all(part[2] for part in parts) and len(low) <= MAX_STATES
    states = math.prod(int(size) for size in high - low + 1) if discrete else math.inf
    if states <= MAX_STATES:
        dimension, features = int(states), partial(_tabular, low, high)
    elif len(low) <= MAX_NUMBERS:
        order = max(order for order in (1, 2, 3) if (order + 1) ** len(low) <= 2**MAX_NUMBERS)
        dimension, features = (order + 1) ** len(low), _fourier_features(spec, low, high, order)
    else:
        raise LrpilotError(
            f"{env_id} observes {len(low):,} numbers; linear TD here takes at most "
            f"{MAX_NUMBERS} numbers or {MAX_STATES:,} discrete states"
        )
    return Task(env_id, dimension, partial(_stream, spec, features), test_ratio=TEST_RATIO)


def _parts(space: spaces.Space[Any], env_id: str) -> list[tuple[Any, Any, bool]]:
    """The lowest and highest values of each part of a space, and whether it is discrete."""
    match space:
        case spaces.Discrete():
            return [(space.start, int(space.start) + int(space.n) - 1, True)]
        case spaces.MultiDiscrete():
            return [(space.start, space.start + space.nvec - 1, True)]
        case spaces.MultiBinary():
            return [(np.zeros(space.shape), np.ones(space.shape), True)]
        case spaces.Box():
            return [(space.low, space.high, False)]
        case spaces.Tuple() | spaces.Dict():
            members = space.values() if isinstance(space, spaces.Dict) else space
            return [part for member in members for part in _parts(member, env_id)]
    raise LrpilotError(f"{env_id} observes a {type(space).__name__} space, which is not numeric")


def _columns(space: spaces.Space[Any], observations: list[Any]) -> Floats:
    """One row of numbers for each observation, in the order of `_parts`."""
    if isinstance(space, spaces.Tuple | spaces.Dict):
        members = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return np.hstack(
            [_columns(member, [seen[key] for seen in observations]) for key, member in members]
        )
    return np.array(observations, float).reshape(len(observations), -1)


def _play(spec: EnvSpec, rng: np.random.Generator) -> Iterator[tuple[Floats, Floats, bool]]:
    env_seed, action_seed = rng.integers(2**63, size=2).tolist()
    with gymnasium.make(spec, spec.max_episode_steps or DEFAULT_STEPS) as env:
        env.action_space.seed(action_seed)
        env.reset(seed=env_seed)
        while True:
            observations, rewards = [env.reset()[0]], []
            terminated = truncated = False
            while not (terminated or truncated):
                observation, reward, terminated, truncated, _ = env.step(env.action_space.sample())
                observations.append(observation)
                rewards.append(float(reward))
            states = _columns(env.observation_space, observations)
            if not (np.isfinite(states).all() and np.isfinite(rewards).all()):
                raise LrpilotError(f"{spec.id} gave an observation or reward that is not finite")
            yield states, np.array(rewards), terminated


def _stream(
    spec: EnvSpec, features: Callable[[Floats], Floats], rng: np.random.Generator
) -> Iterator[Episode]:
    for states, rewards, terminated in _play(spec, rng):
        yield make_episode(features(states), rewards, terminated)


def _tabular(low: Floats, high: Floats, states: Floats) -> Floats:
    sizes = (high - low + 1).astype(np.int64)
    index = np.ravel_multi_index(tuple((states - low).astype(np.int64).T), tuple(sizes))
    return one_hot(index, int(sizes.prod()))


def _fourier_features(spec: EnvSpec, low: Floats, high: Floats, order: int) -> partial[Floats]:
    """Where the space states no bound, the range seen in a few episodes stands in for it."""
    scouted = islice(_play(spec, np.random.default_rng(0)), SCOUT_EPISODES)
    seen = np.vstack([states for states, _, _ in scouted])
    low = np.where(abs(low) < UNBOUNDED, low, seen.min(axis=0))
    high = np.where(abs(high) < UNBOUNDED, high, seen.max(axis=0))
    return partial(_clipped_fourier, low, np.where(high > low, high, low + 1), order)


def _clipped_fourier(low: Floats, high: Floats, order: int, states: Floats) -> Floats:
    return fourier(states.clip(low, high), low, high, order)
