import itertools
import math

import numpy as np
import pytest

import lrpilot
from lrpilot.core.errors import InvalidInputError
from lrpilot.core.meta import policy_file
from lrpilot.core.meta.step_recipe import pose
from tests.core.meta.toy import UPDATES, climb, explored, read

FRESH = range(1000, 1060)


def learn(runs, kind="rich", iteration=1):
    policies = pose(read(runs, kind)).policies("plain gradient", {})
    return next(itertools.islice(policies, iteration - 1, None))


def served(policy, folder, **task):
    policy_file.write(policy, folder / "toy.npz")
    options = {"policy": folder / "toy.npz"}
    curves = []
    for seed in FRESH:
        with lrpilot.start(rate=0.2, controller="fqi", options=options) as run:
            curves.append(climb(seed, run.step, **task)[1:])
    return np.mean(curves)


def best_fixed(**task):
    return max(
        np.mean([climb(seed, lambda rate=rate, **_: rate, **task)[1:] for seed in FRESH])
        for rate in np.linspace(0.2, 0.5, 13)
    )


@pytest.mark.parametrize("scale", [1e-4, 1, 1e8])
def test_the_policy_beats_every_fixed_step_at_any_scale_of_returns(tmp_path, scale):
    policy = learn([explored(seed, scale=scale) for seed in range(300)], iteration=2)
    assert served(policy, tmp_path, scale=scale) > best_fixed(scale=scale)


def test_it_does_so_even_if_most_explored_runs_ended_worse_than_they_began(tmp_path):
    runs = [explored(seed, high=2) for seed in range(600)]
    assert np.mean([run[-1].episode_return < run[0].episode_return for run in runs]) > 0.5
    assert served(learn(runs, iteration=2), tmp_path) > best_fixed()


def test_the_posters_reward_is_the_change_in_return_and_its_runs_never_end():
    runs = [explored(seed) for seed in range(20)]
    data = read(runs, "poster")
    transitions = pose(data).transitions
    returns = [[seen.episode_return for seen in run] for run in runs]
    assert transitions.rewards.tolist() == np.diff(returns).ravel().tolist()
    assert transitions.goes_on.all()
    settings = pose(data).settings
    assert (settings.discount, settings.min_samples_split, settings.pessimism) == (1, 0.01, 0.75)
    assert settings.baseline_leaf is None


def test_nothing_follows_a_rich_runs_last_step():
    goes_on = pose(read([explored(seed, high=0.4) for seed in range(20)])).transitions.goes_on
    assert goes_on.tolist() == ([True] * (UPDATES - 1) + [False]) * 20


def test_the_same_runs_give_the_same_file():
    runs = [explored(seed) for seed in range(30)]
    first, second = (policy_file.encode(learn(runs, iteration=2)) for _ in range(2))
    assert first == second


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["rich", "poster"])
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 1e308, -1e308, 3e38, 0.0])
def test_extreme_numbers_in_the_runs_still_give_a_valid_policy(kind, value):
    runs = [explored(seed) for seed in range(30)]
    runs[0][0].episode_return = runs[1][3].episode_return = runs[1][-1].episode_return = value
    runs[2][3].gradient[:] = runs[3][3].params[:] = [value, value]
    runs[4][3].applied_rate = 0
    policy = learn(runs, kind, iteration=2)
    assert policy_file.decode(policy_file.encode(policy), "toy").metadata == policy.metadata


def test_runs_whose_return_never_changes_are_refused():
    runs = [explored(seed, scale=0) for seed in range(30)]
    with pytest.raises(InvalidInputError, match="episode_return never changes"):
        learn(runs)
