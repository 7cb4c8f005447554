import numpy as np
import pytest

import lrpilot
from lrpilot.core.errors import InvalidInputError
from lrpilot.core.meta import policy_file
from lrpilot.core.meta.policy import Policy
from tests.core.meta.on_policy_toy import HORIZON, RIGHT, blown_up, explored, learn, posed

ACTIONS = 9  # In a run.


def served(runs, path):
    policy_file.write(next(posed(runs).policies("ppo", {})), path)
    return {"controller": "fqi", "options": {"policy": path}}


def trained(horizon=HORIZON, scale=1.0, **settings):
    """The final skill, and each rate."""
    rates = []
    with lrpilot.start(rate=RIGHT, learner="on-policy", horizon=horizon, **settings) as run:

        def step(**signals):
            rates.append(run.step(**signals))
            return run.rate

        return learn(9999, step, scale=scale, horizon=horizon), np.array(rates)


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    runs = [explored(seed) for seed in range(300)]
    return served(runs, tmp_path_factory.mktemp("policies") / "toy.npz")


@pytest.mark.parametrize(("horizon", "scale"), [(HORIZON, 1), (HORIZON, 1e6), (60, 1e-6)])
def test_the_policy_acts_for_the_end_of_a_run_at_any_scale_of_returns(learned, horizon, scale):
    skill, rates = trained(horizon, scale, **learned)
    autos_skill, autos_rates = trained(horizon, scale)
    factors = rates / autos_rates
    assert np.median(factors[horizon // 10 : horizon * 4 // 10]) > 1.5  # Though returns dip.
    assert np.median(factors[horizon * 6 // 10 : horizon * 9 // 10]) < 0.7
    assert skill > autos_skill + 0.4


def test_training_sees_the_features_that_serving_does(learned, monkeypatch):
    """The policy is made to repeat a run's draws."""
    runs = [explored(seed) for seed in range(30)]
    problem, seen = posed(runs), []

    def repeat(self, features):
        seen.append(features)
        return problem.steps[int(problem.transitions.places[len(seen) - 1])]

    monkeypatch.setattr(Policy, "best_step", repeat)
    with lrpilot.start(rate=RIGHT, horizon=HORIZON, **learned) as run:
        learn(0, run.step)
    assert np.float32(seen).tolist() == problem.transitions.states[:ACTIONS].tolist()


def test_each_tasks_runs_are_ranked_among_themselves():
    def rewards(scale):
        runs = [explored(seed, "small") for seed in range(20)]
        runs += [explored(seed, "large", scale=scale) for seed in range(20, 40)]
        return posed(runs).transitions.rewards.tolist()

    assert rewards(1024.0) == rewards(1.0)


def test_a_late_blow_up_counts_against_every_action_before_it():
    runs = [explored(seed) for seed in range(60)]
    best = int(posed(runs).transitions.rewards[::ACTIONS].argmax())
    runs[best] = blown_up(runs[best], after=HORIZON - 5)
    assert (posed(runs).transitions.rewards.reshape(-1, ACTIONS)[best] < -0.2).all()


def without(run, signal):
    for step in run[1]:
        step.observation.ClearField(signal)
    return run


def changed(run, **fields):
    for name, value in fields.items():
        setattr(run[1][20].observation, name, value)
    return run


@pytest.mark.parametrize(
    ("spoil", "flaw"),
    [
        (lambda run: (run[0], run[1][:30]), "did not reach its horizon"),
        (lambda run: without(run, "kl"), "lacked kl or episode_return"),
        (lambda run: without(run, "episode_return"), "lacked kl or episode_return"),
        (lambda run: changed(run, applied_rate=0.5), "did not apply its rates"),
        (lambda run: changed(run, horizon=80), "changed its horizon"),
    ],
)
def test_a_run_that_cannot_be_compared_is_left_out(spoil, flaw):
    runs = [explored(seed) for seed in range(32)]
    assert posed([*map(spoil, runs[:2]), *runs[2:]]).runs == 30
    with pytest.raises(InvalidInputError, match=f"there are 29; 3 left out as each {flaw}"):
        posed([*map(spoil, runs[:3]), *runs[3:]])


def test_runs_with_nothing_to_tell_them_apart_are_refused():
    with pytest.raises(InvalidInputError, match="a seed of its own"):
        posed([explored(1) for _ in range(30)])
    with pytest.raises(InvalidInputError, match="share their task"):
        posed([explored(seed, task=str(seed)) for seed in range(30)])
