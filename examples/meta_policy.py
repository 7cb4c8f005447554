"""Learn step sizes for a task of your own, with no simulator of lrpilot's: explore, train, serve.

A gunner learns a launch speed and an angle by REINFORCE. Each job has another target and wind.
Run it as `python examples/meta_policy.py`; it needs the fqi extra, and starts its own service.
"""

import json
import subprocess
import sys
import tempfile

import numpy as np

import lrpilot

UPDATES, SHOTS, SPREAD = 12, 32, 0.05
EXPLORING, TUNING, TESTING = range(400), range(1000, 1200), range(2000, 2200)  # Jobs, by seed.
LRPILOT = [sys.executable, "-m", "lrpilot.cli"]


def estimate(theta, context, rng):
    """The return (metres off target, negated) and its gradient, from a batch of shots."""
    target, wind = context
    noise = rng.standard_normal((SHOTS, 2))
    action = theta + SPREAD * noise
    speed, angle = 10 * action[:, 0], action[:, 1].clip(0, np.pi / 2)
    flight = 2 * speed.clip(0) * np.sin(angle) / 9.81
    rewards = -abs((speed * np.cos(angle) + wind) * flight - target)
    return rewards.mean(), (rewards - rewards.mean()) @ noise / (SHOTS * SPREAD)


def train(job, choose_rate):
    """The mean return after each update. `choose_rate` takes the keywords of `Run.step`."""
    rng = np.random.default_rng(job)
    context = rng.uniform([15, -2], [80, 2])
    theta, returns = np.array([1.0, 0.6]), []
    for _ in range(UPDATES + 1):  # The last call only reports the final return.
        value, gradient = estimate(theta, context, rng)
        rate = choose_rate(params=theta, gradient=gradient, episode_return=value, context=context)
        theta = theta + rate * gradient / (np.linalg.norm(gradient) + 1e-12)
        returns.append(value)
    return np.mean(returns[1:])


def piloted(job, address, controller, **options):
    with lrpilot.start(
        "cannon",
        rate=0.1,
        controller=controller,
        options={"update_rule": "normalised gradient", **options},
        horizon=UPDATES + 1,
        address=address,
        on_outage="wait",  # Only the service has the policy.
    ) as run:
        return train(job, run.step)


def fixed(jobs, rate):
    return np.array([train(job, lambda **_: rate) for job in jobs])


with tempfile.TemporaryDirectory() as folder:
    serve = ["serve", "--listen", "127.0.0.1:0", "--metrics", "off", "--json", "--exit-with-stdin"]
    serve += ["--store", f"{folder}/runs.db", "--policies", folder]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*LRPILOT, *serve], **pipes) as service:
        address = json.loads(service.stdout.readline())["address"]

        # 1. Train as usual, at random step sizes.
        for job in EXPLORING:
            piloted(job, address, "explore", low=0.005, high=2, seed=job)

        # 2. Learn a policy from those runs. The service finds the file by itself.
        learn = ["policy", "train", "--runs", "cannon", "--out", f"{folder}/cannon.npz"]
        subprocess.run([*LRPILOT, *learn, "--address", address], check=True)

        # 3. Use it on new jobs.
        learned = np.array([piloted(job, address, "fqi", policy="cannon") for job in TESTING])

best = max(np.geomspace(0.02, 2, 21), key=lambda rate: fixed(TUNING, rate).mean())
baseline = fixed(TESTING, best)
lead = learned - baseline
print(f"best fixed step ({best:.2f}): {baseline.mean():.2f}")
print(f"learned steps: {learned.mean():.2f}")
print(f"lead: {lead.mean():.2f} ± {1.96 * lead.std(ddof=1) / np.sqrt(len(lead)):.2f}")
