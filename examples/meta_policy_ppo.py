"""Learn how to steer PPO on a family of your own tasks: explore, train, and compare with `auto`.

Each member of the family is a slippery field with its own pits and prizes.
Run it as `python examples/meta_policy_ppo.py [SEED]`; it needs the fqi extra, and starts a service.
"""

import json
import subprocess
import sys
import tempfile

import numpy as np
from scipy.special import softmax

import lrpilot

SIDE, ROLLOUTS, ENVS, STEPS, EPOCHS = 14, 60, 16, 24, 4
RATE, GAMMA, LAMBDA, CLIP, SLIP = 0.3, 0.95, 0.9, 0.2, 0.1
FIRST = 10_000 * int(sys.argv[1] if sys.argv[1:] else 0)
EXPLORING, TESTING = range(FIRST, FIRST + 200), range(FIRST + 1000, FIRST + 1150)  # Members.
LRPILOT = [sys.executable, "-m", "lrpilot.cli"]

CELLS = SIDE * SIDE
PLACES = np.column_stack(np.divmod(np.arange(CELLS), SIDE))
MOVES = (PLACES[:, None] + [(0, 1), (1, 0), (0, -1), (-1, 0)]).clip(0, SIDE - 1) @ (SIDE, 1)


def roll_out(policy, pay, values, rng):
    """Each step's cell, action and advantage, and the mean return."""
    cells, actions = [rng.integers(CELLS, size=ENVS)], []
    edges, slips = policy.cumsum(axis=1)[:, :-1], rng.integers(4, size=(STEPS, ENVS))
    for (draw, luck), slip in zip(rng.random((STEPS, 2, ENVS)), slips, strict=True):
        actions.append((draw[:, None] > edges[cells[-1]]).sum(axis=1))
        cells.append(MOVES[cells[-1], np.where(luck < SLIP, slip, actions[-1])])
    before, after = np.array(cells[:-1]), np.array(cells[1:])
    advantages = pay[after] + GAMMA * values[after] - values[before]
    for t in reversed(range(STEPS - 1)):
        advantages[t] += GAMMA * LAMBDA * advantages[t + 1]
    return before.ravel(), np.ravel(actions), advantages.ravel(), pay[after].sum(axis=0).mean()


def train(member, run):
    """PPO with a table of logits and Adam. Gives the mean return of the last tenth."""
    rng = np.random.default_rng(member)
    pay = np.where(rng.random(CELLS) < 0.15, -1.0, 0.0)
    pay[rng.choice(CELLS, 3, replace=False)] = rng.uniform(0.2, 1, 3)
    pay *= rng.uniform(1, 3)
    logits, mean, square = np.zeros((3, CELLS, 4))
    values, policy, returns = np.zeros(CELLS), softmax(logits, axis=1), []
    for rollout in range(ROLLOUTS):
        cells, actions, advantages, episode_return = roll_out(policy, pay, values, rng)
        visits = np.bincount(cells, minlength=CELLS).clip(1)
        values += 0.5 * np.bincount(cells, advantages, CELLS) / visits
        gains = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        old, ratios = policy[cells, actions], np.ones(len(cells))
        for update in range(rollout * EPOCHS + 1, (rollout + 1) * EPOCHS + 1):
            weights = ratios * gains * (np.sign(gains) * (ratios - 1) < CLIP) / len(cells)
            gradient = np.bincount(4 * cells + actions, weights, 4 * CELLS).reshape(CELLS, 4)
            gradient -= policy * gradient.sum(axis=1, keepdims=True)
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient**2 - square)
            spread = np.sqrt(square / (1 - 0.999**update)) + 1e-8
            logits += run.rate * mean / (1 - 0.9**update) / spread
            policy = softmax(logits, axis=1)
            ratios = policy[cells, actions] / old
        run.step(kl=np.mean(ratios - 1 - np.log(ratios)), episode_return=episode_return)
        returns.append(episode_return)
    return np.mean(returns[-ROLLOUTS // 10 :])


def piloted(member, controller, address=None, **options):
    settings = {"rate": RATE, "horizon": ROLLOUTS, "learner": "on-policy", "address": address}
    with lrpilot.start("fields", controller=controller, options=options, **settings) as run:
        return train(member, run)


with tempfile.TemporaryDirectory() as folder:
    serve = ["serve", "--listen", "127.0.0.1:0", "--metrics", "off", "--json", "--exit-with-stdin"]
    serve += ["--store", f"{folder}/runs.db"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*LRPILOT, *serve], **pipes) as service:
        address = json.loads(service.stdout.readline())["address"]

        # 1. Train as usual, while `explore` varies the rate around that of `auto`.
        for member in EXPLORING:
            piloted(member, "explore", address, seed=member)

        # 2. Learn a policy from those runs.
        learn = ["policy", "train", "--runs", "fields", "--out", f"{folder}/fields.npz"]
        subprocess.run([*LRPILOT, *learn, "--address", address], check=True)

    # 3. Use it on new members. That needs no service.
    learned = np.array([piloted(m, "fqi", policy=f"{folder}/fields.npz") for m in TESTING])
    auto = np.array([piloted(m, "auto") for m in TESTING])

lead = learned - auto
print(f"auto: {auto.mean():.2f}")
print(f"learned: {learned.mean():.2f}")
print(f"lead: {lead.mean():.2f} ± {1.96 * lead.std(ddof=1) / np.sqrt(len(lead)):.2f}")
