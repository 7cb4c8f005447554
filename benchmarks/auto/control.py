"""Linear RL control from zeros, undeclared: does `auto` do worse than the start rate held?"""

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import gymnasium
import numpy as np

import lrpilot
from benchmarks.auto.jobs import Jobs, auto_version, markdown
from lrpilot.sim.intervals import mean_interval

SEEDS = range(2000, 2016)
GAMMA, EPISODE_STEPS = 0.99, 200
FINAL_SHARE = 0.1  # A run's score is the mean return of this last share of its episodes.
Env = gymnasium.Env[Any, Any]


def reinforce(env: Env, run: lrpilot.Run, steps: int, rng: np.random.Generator) -> list[float]:
    """A logistic policy from zero, updated once an episode."""
    theta, returns = np.zeros(4), []
    for _ in range(steps):
        (state, _), scores, over = env.reset(), [], False
        while not over:
            chance = (1 + np.tanh(theta @ state / 2)) / 2
            action = int(rng.random() < chance)
            scores.append((action - chance) * state)
            state, _, ended, cut, _ = env.step(action)
            over = ended or cut
        to_go = np.cumsum(GAMMA ** np.arange(len(scores)))[::-1]
        theta += run.rate * to_go @ scores
        returns.append(float(len(scores)))
        run.step(params=theta)
    return returns


def q_learning(env: Env, run: lrpilot.Run, steps: int, rng: np.random.Generator) -> list[float]:
    table = np.zeros((env.observation_space.n, env.action_space.n))
    returns = []
    for _ in range(steps):
        (state, _), total, over = env.reset(), 0.0, False
        while not over:
            action = rng.integers(table.shape[1]) if rng.random() < 0.05 else table[state].argmax()
            following, reward, ended, cut, _ = env.step(action)
            target = reward + GAMMA * table[following].max() * (not ended)
            table[state, action] += run.rate * (target - table[state, action])
            state, total, over = following, total + reward, ended or cut
        returns.append(total)
        run.step(params=table)
    return returns


class Case(NamedTuple):
    learn: Callable[[Env, lrpilot.Run, int, np.random.Generator], list[float]]
    env: str
    steps: int
    starts: tuple[float, ...]


CASES = {
    "REINFORCE, CartPole": Case(reinforce, "CartPole-v1", 500, (3e-4, 3e-3)),
    "Q-learning, Taxi": Case(q_learning, "Taxi-v4", 1000, (0.1, 0.7)),
}


def score(name: str, controller: str, rate: float, seed: int, version: str) -> float:
    case = CASES[name]
    env = gymnasium.make(case.env, max_episode_steps=EPISODE_STEPS, disable_env_checker=True)
    env.reset(seed=seed)
    with lrpilot.start(rate=rate, controller=controller, horizon=case.steps) as run:
        returns = case.learn(env, run, case.steps, np.random.default_rng(seed))
    return float(np.mean(returns[-int(len(returns) * FINAL_SHARE) :]))


def report(jobs: Jobs) -> str:
    rows = []
    for name, case in CASES.items():
        for rate in case.starts:
            arms = (("constant", ""), ("auto", auto_version("linear")))
            runs = [(name, arm[0], rate, seed, arm[1]) for arm, seed in product(arms, SEEDS)]
            scores = np.reshape(jobs.map(score, runs), (len(arms), -1))
            rows.append([name, f"{rate:g}", *(f"{mean_interval(s):.0f}" for s in scores)])
    header = ["Learner and task", "Start rate", "Held", "`auto`"]
    return "Final return, with its 95% interval:\n\n" + markdown(header, rows)
