import math
import pickle
import threading

import numpy as np
import pytest

import lrpilot
from lrpilot.admin import Admin
from tests.support.wire import history

SLOPE = {"rate": 0.1, "controller": "slope", "options": {"sigma": 1e4, "window": 3}}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"controller": "adam"}, "unknown controller 'adam'; choose from auto, slope"),
        ({"rate": 0}, "rate must be positive and finite"),
        ({"rate": math.nan}, "rate must be positive and finite"),
        ({"rate": math.inf}, "rate must be positive and finite"),
        ({"rate": "0.1"}, "rate must be one real number"),
        ({"min_rate": 2, "max_rate": 1}, "min_rate 2.0 is above max_rate 1.0"),
        ({"max_rate": -1}, "max_rate must be positive"),
        ({"horizon": 0}, "horizon must be a positive whole number"),
        ({"horizon": 2.5}, "horizon must be a positive whole number"),
        ({"controller": "linear"}, "needs a horizon"),
        ({"name": "n" * 1025}, "at most 1024 bytes"),
        ({"name": "a\0b"}, "NUL"),
        ({"name": "\udc80"}, "name must be text"),
        ({"options": ["sigma"]}, "options must be a dict"),
        ({"on_outage": "panic"}, "on_outage must be one of"),
    ],
)
def test_a_bad_start_names_its_cause(anywhere, arguments, cause):
    with pytest.raises(lrpilot.InvalidInputError, match=cause):
        lrpilot.start(**{"rate": 0.1, **arguments}, address=anywhere)


@pytest.mark.parametrize(
    ("report", "cause"),
    [
        ({"loss": 1.0}, "needs params or distance"),
        ({"distance": -1.0}, "negative"),
        ({"distance": 1.0, "params": [1.0]}, "not both"),
        ({"params": np.zeros((2, 2))}, r"changed shape, from \(4,\) to \(2, 2\)"),
    ],
)
def test_a_bad_step_names_its_cause_and_is_not_counted(anywhere, report, cause):
    with lrpilot.start(**SLOPE, params=np.zeros(4), address=anywhere) as run:
        with pytest.raises(lrpilot.InvalidInputError, match=cause):
            run.step(**report)
        run.step(params=np.ones(4))
        assert run.decision.step == 1


@pytest.mark.parametrize("size", [4, 900])
def test_only_distances_leave_the_trainer(address, size):
    theta = np.zeros(size)
    with lrpilot.start(**SLOPE, params=theta, address=address) as run:
        for _ in range(4):
            theta += 1  # In place, as trainers do.
            run.step(params=theta, gradient=theta)
    seen = [past.observation for past in history(address, run.id)]
    unit = math.sqrt(size)
    assert [o.distance / unit for o in seen] == pytest.approx([1, 2, 3, 1])
    assert [o.moved / unit for o in seen] == pytest.approx([1, 1, 1, 1])
    assert [o.anchor for o in seen] == [0, 0, 0, 1]
    assert not any(o.params or o.gradient for o in seen)


def test_parameters_that_are_not_finite_never_become_the_anchor(address):
    with lrpilot.start(**SLOPE, address=address) as run:
        for value in (math.nan, 1.0, math.inf, 4.0):
            run.step(params=[value])
    last = history(address, run.id)[-1].observation
    assert (last.distance, last.moved) == (3.0, 3.0)


def test_the_history_holds_the_rate_really_applied(address):
    with lrpilot.start(rate=0.5, controller="constant", address=address) as run:
        run.step()
        run.step(applied_rate=0.125)
    assert [past.observation.applied_rate for past in history(address, run.id)] == [0.5, 0.125]


def test_the_address_falls_back_to_the_environment_past_any_proxy(address, monkeypatch):
    monkeypatch.setenv("LRPILOT_ADDRESS", address.replace("127.0.0.1", "localhost"))
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
    with lrpilot.start("twice", rate=0.1) as first, lrpilot.start("twice", rate=0.1) as second:
        assert {info.run_id for info in Admin().runs(name="twice")} == {first.id, second.id}
    assert not list(Admin().runs(name="twice")), "runs without a step leave nothing"


@pytest.mark.parametrize("seconds", ["soon", "0", "nan"])
def test_a_bad_timeout_in_the_environment_is_refused(monkeypatch, seconds):
    monkeypatch.setenv("LRPILOT_TIMEOUT", seconds)
    with pytest.raises(lrpilot.InvalidInputError, match=r"(?i)timeout must be"):
        lrpilot.start(rate=0.1)


def test_a_closed_run_refuses_steps_but_still_saves(anywhere):
    with lrpilot.start(rate=1.0, controller="backoff", address=anywhere) as run:
        rate = run.step()
    run.close()
    with pytest.raises(lrpilot.LrpilotError, match="closed"):
        run.step()
    assert lrpilot.start(rate=5.0, resume=run.state_dict()).rate == rate


def test_threads_share_a_run_without_losing_a_step(anywhere):
    rates = []
    with lrpilot.start(
        rate=1.0, controller="backoff", options={"beta": 1}, address=anywhere
    ) as run:
        threads = [
            threading.Thread(target=lambda: rates.extend([run.step() for _ in range(100)]))
            for _ in range(6)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert sorted(rates, reverse=True) == [1 / k for k in range(2, 602)]


def test_the_average_covers_the_settled_stretch():
    with lrpilot.start(**SLOPE, average=True) as run:
        for value in (1.0, 2.0, 3.0, 4.0, 8.0):  # The first cut comes with the third.
            run.step(params={"w": np.full((2, 1), value), "b": [np.array(-value)]})
        resumed = lrpilot.start(rate=1.0, resume=run.state_dict())
    for average in (run.average, resumed.average):
        assert average["w"].shape == (2, 1)
        assert 3 < average["w"][0, 0] == -average["b"][0] < 8


def test_pickling_points_to_state_dict():
    with pytest.raises(lrpilot.LrpilotError, match="state_dict"):
        pickle.dumps(lrpilot.start(rate=0.1))


def test_forgetting_the_params_lets_a_reshaped_model_go_on(address):
    with lrpilot.start(**SLOPE, average=True, params=[0.0], address=address) as run:
        for size in range(1, 5):  # The third step cuts the rate, and the average begins.
            run.step(params=[size])
        with pytest.raises(lrpilot.InvalidInputError, match="call forget_params"):
            run.step(params=[1.0, 1.0])
        run.forget_params()
        run.load_state_dict(run.state_dict())
        run.step(params=[1.0, 1.0])
        run.step(params=[4.0, 5.0])
        assert run.average.tolist() == [2.5, 3.0]
    with Admin(address) as admin:
        (kept,) = admin.history([run.id])
    assert [step.observation.distance for step in kept.steps][-2:] == [0, 5]
