from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from lrpilot import LrpilotError
from lrpilot.admin import Admin
from lrpilot.sim.parallel import Workers
from lrpilot.sim.td.experiment import Contest, compare, expected_update, make_contests
from lrpilot.sim.td.results import summarise
from lrpilot.sim.td.rules import Rule, backoff, fixed
from lrpilot.sim.td.task import Episode, ExpectedUpdate, Task
from lrpilot.sim.td.tasks import TASKS
from lrpilot.sim.td.training import Plan

ALONE = Workers(1)


def one_step_episodes(rng):
    while True:
        yield Episode(np.array([[1.0], [0.0]]), rng.normal(1, 1, 1))


# One state, whose value is its mean reward of 1: NEU is |θ − 1|, and an update multiplies
# the error by 1 − rate.
MEAN = Task("Mean", 1, one_step_episodes, lambda: ExpectedUpdate(np.eye(1), np.ones(1)))


def run(task, plan, *arguments):
    rules = [Rule(str(index), given) for index, given in enumerate(arguments)]
    return compare([Contest(task, rules)], plan, ALONE)[0]


def rewards_of(plan, index):
    return np.ravel([e.rewards for e in islice(MEAN.episodes(plan.rng(index)), plan.episodes)])


def test_a_rate_of_one_over_k_and_lstd_both_learn_the_sample_mean(anywhere):
    plan = Plan(runs=3, episodes=25, every=10, address=anywhere)
    curves = run(MEAN, plan, backoff(1, 1))
    for index in range(3):
        errors = [abs(rewards_of(plan, index)[:seen].mean() - 1) for seen in (10, 20, 25)]
        assert curves.neu[index, 0] == pytest.approx(errors)
        assert curves.lstd[index] == pytest.approx(errors, abs=1e-3)
        assert curves.rates[index, 0] == pytest.approx(1 / np.arange(1, 26))
    assert curves.updates.sum() == 75


def test_an_operators_pin_changes_the_training_so_rates_do_come_from_the_service(serve):
    server, pinned = serve(), []

    def pin_during_the_third_episode(rng):
        for number, episode in enumerate(one_step_episodes(rng), 1):
            if number == 3:
                with Admin(server.address) as admin:
                    pinned.append(admin.find("td/Mean/0/0").run_id)
                    admin.pin(pinned[0], 1.0)
            yield episode

    plan = Plan(runs=1, episodes=5, address=server.address)
    curves = run(replace(MEAN, stream=pin_during_the_third_episode), plan, fixed(0.1))
    assert curves.rates[0, 0].tolist() == [0.1, 0.1, 0.1, 1.0, 1.0]
    assert curves.neu[0, 0, -1] == pytest.approx(abs(rewards_of(plan, 0)[-1] - 1))


def test_diverged_runs_are_counted_and_leave_their_neighbours_alone():
    plan = Plan(runs=2, episodes=200, every=100)
    overflows, grows = Rule("overflows", fixed(1e6)), Rule("grows", fixed(2.1))
    contests = [Contest(MEAN, [overflows, Rule("sound", fixed(0.1)), grows])]
    curves = compare(contests, plan, ALONE)
    first, sound, last = (rule.neu for rule in summarise(contests, plan, curves).tasks[0].rules)
    for lost in (first, last):
        assert (lost.diverged, lost.final, lost.final_by_run) == (2, None, [None, None])
    assert sound.diverged == 0
    assert sound.final_by_run == run(MEAN, plan, fixed(0.1)).neu[:, 0, -1].tolist()


def test_a_rule_with_an_average_is_scored_on_it():
    settles_at_once = {"controller": "slope", "rate": 1, "min_rate": 1}
    settles_at_once["options"] = {"sigma": 1e9, "window": 2}
    plan = Plan(runs=1, episodes=50)
    last, averaged = run(MEAN, plan, settles_at_once, settles_at_once | {"average": True}).neu[0]
    rewards = rewards_of(plan, 0)
    assert last == pytest.approx([abs(rewards[-1] - 1)])
    assert averaged == pytest.approx([abs(rewards[1:].mean() - 1)])


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_errors_scale_with_the_rewards(task):
    plan = Plan(runs=1, episodes=60)
    plain, scaled = (run(replace(task, reward_scale=k), plan, fixed(0.001)) for k in (1, 100))
    assert scaled.neu == pytest.approx(100 * plain.neu)


def test_a_run_is_the_same_whatever_is_run_beside_it(address):
    contests = make_contests(["Pendulum"], ["fixed", "slope", "auto"], ["paper"])
    (many,) = compare(contests, Plan(runs=3, episodes=30, address=address), Workers(2))
    few = run(contests[0].task, Plan(runs=2, episodes=30), contests[0].rules[2].arguments)
    assert np.array_equal(many.neu[:2, 2:], few.neu)
    assert np.array_equal(many.lstd[:2], few.lstd)
    assert len(set(many.lstd[:, 0])) == 3


def test_neu_is_measured_on_episodes_that_were_not_trained_on():
    task, plan = replace(MEAN, exact=None, test_ratio=8), Plan(runs=8, episodes=1)
    (mean_reward,) = expected_update(task, plan, ALONE).b
    assert mean_reward != pytest.approx(np.mean([rewards_of(plan, i) for i in range(8)]))


def test_a_bad_rule_is_refused_before_any_episode():
    unplayable = replace(MEAN, stream=None, exact=None)
    with pytest.raises(LrpilotError, match="sigma"):
        run(unplayable, Plan(runs=1, episodes=1), {"controller": "slope", "rate": 0.1})
