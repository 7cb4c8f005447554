"""The documented way to train again on a stored run's rates gives the very same weights."""

import re

import numpy as np
import pytest

from lrpilot.v1 import service_pb2 as pb
from tests.support import ROOT, library

READ, LOOP, SCHEDULE = re.findall(
    r"```python\n(.*?)```", (ROOT / "docs/runs.md").read_text(), re.DOTALL
)


@pytest.fixture
def replay(runs, tmp_path, monkeypatch):
    """Exports run "x", and runs the page's code with these names."""
    monkeypatch.chdir(tmp_path)

    def execute(code="", **names):
        runs("export", "x", "-o", "run.csv")
        exec(READ + code, names)
        return names

    return execute


def test_a_loop_gets_every_rate_through_a_pin_and_a_resume(runs, replay):
    run = runs.start("x", 0, controller="auto", learner="on-policy", horizon=30)
    used = [run.rate]
    for step, kl in enumerate(np.random.default_rng(0).lognormal(-4, 1, 30)):
        if step == 5:
            runs("pin", "x", 1 / 3)
        if step == 9:
            runs("unpin", "x")
        if step == 20:
            checkpoint = run.state_dict()
            run.step(kl=9.0)
            run = runs.start(steps=0, resume=checkpoint)
        used.append(run.step(kl=kl))
    assert replay()["rates"] == used and len({*used}) > 20


def test_a_history_with_a_gap_is_not_replayed(runs, replay):
    late = pb.Observation(run_id=runs.start("x").id, step=3)
    runs.server.stub().StepSizeOnce(pb.StepSizeRequest(observations=[late]))
    with pytest.raises(AssertionError, match="not stored"):
        replay()


def test_pytorch_reaches_the_same_weights(runs, replay):
    torch = library("torch")
    batches = torch.randn(40, 8, 3, generator=torch.Generator().manual_seed(0))

    def trainer():
        weights = torch.ones(3, requires_grad=True)
        optimizer = torch.optim.Adam([weights], 1e-3)

        def train_on(batch):
            optimizer.zero_grad()
            (batch @ weights).square().mean().backward()
            optimizer.step()

        return weights, optimizer, train_on

    piloted, optimizer, train_on = trainer()
    scheduler = library("lrpilot.integrations.torch").PilotLR(
        optimizer, "x", learner="supervised", horizon=40, address=runs.server.address
    )
    for batch in batches:
        train_on(batch)
        scheduler.step()
    scheduler.close()

    replayed, optimizer, train_on = trainer()
    replay(LOOP, batches=batches, optimizer=optimizer, train_on=train_on)
    assert torch.equal(replayed, piloted)


def test_stable_baselines_ppo_reaches_the_same_weights(runs, replay):
    torch, sb3 = library("torch"), library("stable_baselines3")
    pilot = library("lrpilot.integrations.sb3").PilotCallback(name="x", address=runs.server.address)

    def weights(learning_rate, callback=None):
        model = sb3.PPO(
            "MlpPolicy", "CartPole-v1", learning_rate, n_steps=16, batch_size=8, n_epochs=2, seed=0
        )
        model.learn(100, callback)
        return torch.nn.utils.parameters_to_vector(model.policy.parameters())

    piloted = weights(3e-4, pilot)
    schedule = replay(SCHEDULE, total_timesteps=100, n_steps=16, n_envs=1)["schedule"]
    assert torch.equal(weights(schedule), piloted)
