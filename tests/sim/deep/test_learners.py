"""The test bed's environments and learners."""

# ruff: noqa: E402 (Without the deep extra, these tests skip.)

import math

import numpy as np
import pytest

from tests.support import library

jax, _ = library("jax"), library("gymnax")

from lrpilot.sim.deep.environment import Environment
from lrpilot.sim.deep.learners import LEARNERS
from lrpilot.sim.deep.learners.actor_critic import approximate_kl, discounted_sums
from lrpilot.sim.deep.learners.base import backed_up
from lrpilot.sim.deep.tasks import TASKS
from lrpilot.sim.deep.training import train
from lrpilot.sim.deep.trials import Case, Rule, Trial


@pytest.fixture
def key():
    return jax.random.key(0)


def test_a_third_of_the_tasks_is_set_aside_with_both_kinds_of_action():
    aside = [task for task in TASKS.values() if task.set_aside]
    assert 3 * len(aside) >= len(TASKS) >= 8
    assert {task.continuous for task in aside} == {False, True}


@pytest.mark.parametrize("task", TASKS)
def test_each_task_can_be_trained_on_and_its_state_keeps_its_types(task, key):
    learner = LEARNERS["a2c"](Environment(TASKS[task]), 100, 32, 8)
    before = jax.eval_shape(learner.start, key)
    after, signals = jax.eval_shape(learner.advance, before, np.float32(1e-3))
    assert after == before  # Or else it would be compiled twice.
    assert set(signals) == {"kl", "episode_return"}


def test_an_episode_that_runs_out_of_time_is_counted_once_and_keeps_its_future(key):
    pendulum = Environment(TASKS["pendulum"])
    copies, keys = pendulum.reset(key, 1), jax.random.split(key, 450)
    _, seen = pendulum.play(pendulum.random_actions, copies, keys)
    seen = jax.tree.map(lambda column: np.asarray(column[:, 0]), seen)
    assert list(np.flatnonzero(seen.ended)) == list(np.flatnonzero(seen.episode_return))
    assert list(np.flatnonzero(seen.ended)) == [199, 399]
    rewards = seen.reward / TASKS["pendulum"].reward_scale
    assert seen.episode_return[399] == pytest.approx(rewards[200:400].sum(), rel=1e-4)
    assert np.all(backed_up(seen, np.ones(450)) > seen.reward + 0.9)
    resets = (seen.next_observation[:-1] != seen.observation[1:]).any(axis=1)
    assert list(np.flatnonzero(resets)) == [199, 399]


def test_discounted_sums_stop_at_an_episodes_end():
    sums = discounted_sums(np.array([1.0, 2, 4, 8]), np.array([0.5, 0, 0.5, 0.5]))
    assert list(sums) == [2, 2, 8, 8]


def test_the_kl_estimate_is_exact_on_a_sample_in_the_old_proportions():
    old, new = np.array([0.25, 0.75, 0.75, 0.75]), np.array([0.5, 0.5, 0.5, 0.5])
    exact = 0.25 * math.log(0.25 / 0.5) + 0.75 * math.log(0.75 / 0.5)
    assert approximate_kl(np.log(new / old)) == pytest.approx(exact, rel=1e-5)


# Random actions earn about 22 on CartPole and -1,200 on Pendulum.
@pytest.mark.parametrize(
    ("case", "good_return"),
    [
        (Case("ppo", "pendulum", 400, 512, 32), -600),
        (Case("a2c", "cartpole", 1500, 40, 32), 150),
        (Case("dqn", "cartpole", 5000, 32, 32), 100),
        (Case("sac", "pendulum", 8000, 64, 32), -600),
    ],
    ids=lambda value: getattr(value, "algorithm", ""),
)
def test_each_algorithm_learns_under_auto_from_a_rate_that_is_far_too_low(case, good_return):
    assert train(Trial(case, Rule("auto", 1e-5), seed=0)).final_return > good_return
