import pytest

from lrpilot.sim.td.rules import FAMILIES, rules_for
from lrpilot.sim.td.tasks import find_task


@pytest.mark.parametrize(
    ("task", "fixed", "alpha", "sigma"),
    [
        ("MountainCar", 0.0075, 0.5, 0.0075),
        ("Pendulum", 0.001, 0.2, 10),
        ("FrozenLake", 0.01, 1, 0.01),
    ],
)
def test_the_papers_constants_are_those_it_prints(task, fixed, alpha, sigma):
    assert {
        rule.name: rule.arguments for rule in rules_for(find_task(task), FAMILIES, ["paper"])
    } == {
        "fixed (paper)": {"controller": "constant", "rate": fixed},
        "backoff (paper)": {"controller": "backoff", "rate": alpha, "options": {"beta": 0.6}},
        "slope (paper)": {"controller": "slope", "rate": 0.05, "options": {"sigma": sigma}},
    }


@pytest.mark.parametrize(("env_id", "rate"), [("Blackjack-v1", 0.1), ("CartPole-v1", 0.001)])
def test_a_guessed_rate_follows_the_size_of_the_features_not_their_number(env_id, rate):
    (rule,) = rules_for(find_task(env_id), ["slope"], ["paper", "tuned"])
    assert (rule.name, rule.arguments["rate"]) == ("slope (untuned)", rate)
