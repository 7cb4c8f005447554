"""TD updates a second: `lrpilot sim td` against a plain Gymnasium and NumPy loop.

The simulator is timed as a whole command, so its start, its service, its test episodes, LSTD
and its plots all count against it. The plain loop only trains one rule, at a rate of its own.
Run it alone as `python -m benchmarks.simulator`.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import product

import gymnasium
import numpy as np

TARGET = 100
ENVIRONMENTS = {"MountainCar": "MountainCar-v0", "Pendulum": "Pendulum-v1"}


@dataclass(frozen=True)
class Speeds:
    """Updates a second. The plain loop has one thread, so its wall and CPU times are the same."""

    task: str
    plain: float
    wall: float
    cpu: float  # Of the command, its workers and its service together.


def measure(runs: int = 50, episodes: int = 10_000) -> list[Speeds]:
    """Time each task, with the plain loop just before and after. The faster of those counts."""
    rows = []
    for task, env_id in ENVIRONMENTS.items():
        before = _plain_loop(env_id)
        wall, cpu = _simulator(task, runs, episodes)
        rows.append(Speeds(task, max(before, _plain_loop(env_id)), wall, cpu))
    return rows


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
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "lrpilot.cli", "sim", "td", "--json", f"--out={out}"]
        command += [f"--task={task}", f"--runs={runs}", f"--episodes={episodes}"]
        began, cpu_before = time.perf_counter(), _children_cpu()
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        wall, cpu = time.perf_counter() - began, _children_cpu() - cpu_before
    updates = json.loads(output)["tasks"][0]["updates"]
    return updates / wall, updates / cpu


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    for row in measure():
        print(
            f"{row.task}: plain loop {row.plain:,.0f}/s; sim td {row.wall:,.0f}/s "
            f"({row.wall / row.plain:.0f}x, target {TARGET}x), "
            f"{row.cpu:,.0f} a CPU second ({row.cpu / row.plain:.0f}x)"
        )
