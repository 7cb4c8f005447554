"""RL control, where no signal measures progress: does `auto` do worse than the start rate held?"""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import gymnasium
import numpy as np

import lrpilot
from benchmarks.auto.jobs import Jobs, auto_version, markdown
from benchmarks.auto.mlp import Network, adam
from lrpilot.sim.intervals import mean_interval

SEEDS = range(2000, 2040)
GAMMA = 0.99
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


def dqn(env: Env, run: lrpilot.Run, steps: int, rng: np.random.Generator) -> list[float]:
    """One update a step once 500 are stored, and a new target network every 250."""
    warm_up, sync, batch = 500, 250, 32
    network, frozen = (Network((4, 64, 64, 2), rng) for _ in range(2))
    update, rows = adam(network), np.arange(batch)
    states, followers = np.zeros((2, warm_up + steps, 4), np.float32)
    actions, alive = np.zeros((2, warm_up + steps), int)
    (state, _), returns, length = env.reset(), [], 0
    for t in range(warm_up + steps):
        exploring = rng.random() < max(0.05, 1 - 4 * t / steps)
        states[t], actions[t] = state, rng.integers(2) if exploring else network(state).argmax()
        state, _, ended, cut, _ = env.step(actions[t])
        followers[t], alive[t], length = state, not ended, length + 1
        if ended or cut:
            returns.append(float(length))
            (state, _), length = env.reset(), 0
        if t % sync == 0:
            frozen.params[:] = network.params
        if t >= warm_up:
            picks = rng.integers(t, size=batch)
            targets = 1 + GAMMA * alive[picks] * frozen(followers[picks]).max(axis=1)
            gaps = network(states[picks])[rows, actions[picks]] - targets
            slope = np.zeros((batch, 2), np.float32)
            slope[rows, actions[picks]] = 2 * gaps / batch
            network.backward(slope)
            update(run.rate)
            run.step(params=network.params, loss=gaps @ gaps / batch)
    return returns


def ppo(
    env: Env, run: lrpilot.Run, steps: int, rng: np.random.Generator, with_params: bool = False
) -> list[float]:
    """Stable-Baselines3's, with rollouts of 128 steps and the loss that it logs for each."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.logger import Logger

    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    recorded = gymnasium.wrappers.RecordEpisodeStatistics(env, 10**6, stats_key="statistics")
    seed = int(rng.integers(2**31))
    model = PPO("MlpPolicy", recorded, lambda _: run.rate, n_steps=128, n_epochs=4, seed=seed)
    model.set_logger(Logger(None, []))
    for _ in range(steps):
        model.learn(model.n_steps, reset_num_timesteps=False)
        params = model.policy.parameters() if with_params else None
        run.step(loss=model.logger.name_to_value["train/loss"], params=params)
    return list(recorded.return_queue)


class Case(NamedTuple):
    learn: Callable[[Env, lrpilot.Run, int, np.random.Generator], list[float]]
    env: str
    steps: int
    starts: tuple[float, ...]
    episode_steps: int = 200
    seeds: range = SEEDS


CASES = {
    "REINFORCE, CartPole, `params`": Case(reinforce, "CartPole-v1", 500, (3e-4, 3e-3)),
    "Q-learning, Taxi, `params`": Case(q_learning, "Taxi-v4", 1000, (0.1, 0.7)),
    "DQN, CartPole, `params` and `loss`": Case(dqn, "CartPole-v1", 10_000, (2e-4, 2e-3)),
    "PPO, Acrobot, `loss` once a rollout": Case(ppo, "Acrobot-v1", 1000, (3e-4,), 500, SEEDS[:6]),
    "PPO, Acrobot, `params` too": Case(
        partial(ppo, with_params=True), "Acrobot-v1", 1000, (3e-4,), 500, SEEDS[:6]
    ),
}


def score(name: str, controller: str, rate: float, seed: int, version: str) -> float:
    case = CASES[name]
    env = gymnasium.make(case.env, max_episode_steps=case.episode_steps, disable_env_checker=True)
    env.reset(seed=seed)
    with lrpilot.start(rate=rate, controller=controller, horizon=case.steps) as run:
        returns = case.learn(env, run, case.steps, np.random.default_rng(seed))
    return float(np.mean(returns[-int(len(returns) * FINAL_SHARE) :]))


def report(jobs: Jobs) -> str:
    rows = []
    for name, case in CASES.items():
        for rate in case.starts:
            arms = (("constant", ""), ("auto", auto_version()))
            runs = [(name, arm[0], rate, seed, arm[1]) for arm, seed in product(arms, case.seeds)]
            scores = np.reshape(jobs.map(score, runs), (len(arms), -1))
            rows.append([name, f"{rate:g}", *(f"{mean_interval(s):.0f}" for s in scores)])
    header = ["Learner, task and signals", "Start rate", "Held", "`auto`"]
    return "Final return, with its 95% interval:\n\n" + markdown(header, rows)
