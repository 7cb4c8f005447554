"""TD updates a second: `lrpilot sim td` against a plain Gymnasium and NumPy loop.

The simulator is timed as a whole command, so its start, its service, its test episodes, LSTD
and its plots all count against it. The plain loop only trains one rule, at a rate of its own.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import product

import gymnasium
import numpy as np

from benchmarks.row import Row

TARGET = 100
ENVIRONMENTS = {"MountainCar": "MountainCar-v0", "Pendulum": "Pendulum-v1"}


def rows(runs: int = 50, episodes: int = 10_000) -> Iterator[Row]:
    """The plain loop is timed before and after each task, and the faster of the two counts."""
    for task, env_id in ENVIRONMENTS.items():
        before = _plain_loop(env_id)
        wall, cpu = _simulator(task, runs, episodes)
        plain = max(before, _plain_loop(env_id))
        detail = (
            f"{wall:,.0f} updates a second against {plain:,.0f}; "
            f"{cpu / plain:.0f}× by CPU time, service included"
        )
        yield Row(f"sim td, {task}", wall / plain, "× the plain loop", detail, at_least=TARGET)


def _plain_loop(env_id: str, episodes: int = 300) -> float:
    env, rng = gymnasium.make(env_id), np.random.default_rng(0)
    space = env.observation_space
    assert isinstance(space, gymnasium.spaces.Box)
    low = space.low.astype(float)
    width = space.high - low
    mixes = np.pi * np.array(list(product(range(4), repeat=len(low)))) / width
    theta, updates = np.zeros(len(mixes)), 0
    env.reset(seed=0)
    began = time.process_time()
    for _ in range(episodes):
        now = np.cos(mixes @ (env.reset()[0] - low))
        torques = env.action_space.shape
        for action in rng.uniform(-2, 2, (200, 1)) if torques else rng.choice([0, 2], 200).tolist():
            observation, reward, terminated, _, _ = env.step(action)
            following = np.cos(mixes @ (observation - low))
            future = 0.0 if terminated else 0.95 * (following @ theta)
            theta += 0.001 * (float(reward) + future - now @ theta) * now
            now, updates = following, updates + 1
            if terminated:
                break
    return updates / (time.process_time() - began)


def _simulator(task: str, runs: int, episodes: int) -> tuple[float, float]:
    """Updates a second of wall time, and of CPU time."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "lrpilot.cli", "sim", "td", "--json", f"--out={out}"]
        command += ["--address=", f"--task={task}", f"--runs={runs}", f"--episodes={episodes}"]
        began, cpu_before = time.perf_counter(), _children_cpu()
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        wall, cpu = time.perf_counter() - began, _children_cpu() - cpu_before
    updates = json.loads(output)["tasks"][0]["updates"]
    return updates / wall, updates / cpu


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
