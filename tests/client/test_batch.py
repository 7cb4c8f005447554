import numpy as np
import pytest

import lrpilot
from lrpilot.v1.limits import MAX_BATCH, MAX_VECTOR

SLOPE = {"rate": 0.1, "controller": "slope", "options": {"sigma": 1}}
MESSAGES = "lrpilot_decision_duration_seconds_count"


def test_many_runs_share_one_message(serve):
    server = serve()
    remote = {"address": server.address, "on_outage": "raise", "timeout": 60}
    runs = [lrpilot.start(**SLOPE, **remote) for _ in range(20)]
    assert lrpilot.step_many(runs, params=np.ones((20, 3))) == [0.1] * 20
    assert server.samples(MESSAGES)[0].value == 1


def test_bad_runs_leave_their_neighbours_unharmed(anywhere):
    runs = [lrpilot.start(**SLOPE, params=[0.0], address=anywhere) for _ in range(4)]
    with pytest.raises(lrpilot.BatchError, match=r"run 1 of the batch \(and 1 more\)") as caught:
        lrpilot.step_many(runs, params=[[1.0], None, [1.0, 2.0], [1.0]])
    assert "needs params" in str(caught.value.errors[1])
    assert "changed shape" in str(caught.value.errors[2])
    assert [run.decision.step for run in runs] == [1, 0, 0, 1]


def test_distances_in_a_batch_are_those_of_single_steps_bit_for_bit():
    random, sizes = np.random.default_rng(0), [1, 7, 7, 129, 129, 9000, 9000, 40_000, 200_000]
    settings = {**SLOPE, "options": {"sigma": 1e-9, "window": 2}}
    together, alone = ([lrpilot.start(**settings) for _ in sizes] for _ in range(2))
    for _ in range(5):
        params = [random.normal(size=size) for size in sizes]
        lrpilot.step_many(together, params=params)
        for run, theta in zip(alone, params, strict=True):
            run.step(params=theta)
        assert [run.decision for run in together] == [run.decision for run in alone]
    assert all(run.decision.diagnostic > 0 for run in together)


def test_local_and_remote_runs_mix(address):
    runs = [
        lrpilot.start(rate=rate, controller="linear", horizon=2, address=where)
        for rate, where in ((1.0, None), (2.0, address), (3.0, None))
    ]
    assert lrpilot.step_many(runs) == [0.5, 1.0, 1.5]


def test_a_batch_past_the_count_limit_is_split(address):
    settings = {"rate": 1.0, "controller": "constant", "on_outage": "raise", "timeout": 60}
    runs = [lrpilot.start(**settings, address=address) for _ in range(MAX_BATCH + 1)]
    assert lrpilot.step_many(runs) == [1.0] * len(runs)


def test_a_batch_past_the_size_limit_is_split(address):
    settings = {"rate": 1.0, "controller": "explore", "on_outage": "raise", "timeout": 60}
    options = {"low": 0.1, "high": 0.2}
    runs = [lrpilot.start(**settings, options=options, address=address) for _ in range(40)]
    vectors = np.ones((40, MAX_VECTOR))
    rates = lrpilot.step_many(runs, params=vectors, gradient=vectors, episode_return=[0.0] * 40)
    assert all(0.1 <= rate <= 0.2 for rate in rates)


@pytest.mark.parametrize(
    ("copies", "signals", "cause"),
    [(1, {"loss": [1, 2]}, "one value for each"), (1, {"los": [1]}, "'los'"), (2, {}, "twice")],
)
def test_a_malformed_batch_steps_nothing(copies, signals, cause):
    run = lrpilot.start(rate=0.1)
    with pytest.raises(lrpilot.InvalidInputError, match=cause):
        lrpilot.step_many([run] * copies, **signals)
    assert run.decision.step == 0
