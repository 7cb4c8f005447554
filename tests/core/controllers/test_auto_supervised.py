"""`auto` for a supervised trainer that reports its parameters and gradient."""

import math

import numpy as np
import pytest

import lrpilot

UPDATES, SIZE = 1500, 20
SCALES = np.geomspace(1, 0.05, SIZE)


def fit(start, controller="auto", *, horizon=UPDATES, order="before", scale=1.0, extra=None):
    """Least squares by SGD. Returns the excess loss and the rates."""
    rng, theta, rates = np.random.default_rng(0), np.zeros(SIZE), []
    run = lrpilot.start(rate=start, controller=controller, learner="supervised", horizon=horizon)
    for t, x in enumerate(rng.normal(size=(UPDATES, 8, SIZE)) * SCALES):
        noise = rng.normal(0, 0.3, 8) * (extra(t).get("noise", 1) if extra else 1)
        gradient = scale * (x @ (theta - 1 / SCALES) + noise) @ x / 8
        report = {k: v for k, v in (extra(t) if extra else {}).items() if k != "noise"}
        if order == "before":
            run.step(params=theta, gradient=gradient, **report)
        theta = theta - run.rate * gradient
        rates.append(run.rate)
        if order == "after":
            run.step(params=theta, gradient=gradient, **report)
    return np.sum((theta * SCALES - 1) ** 2), np.array(rates)


@pytest.fixture(scope="module")
def best():
    return min(fit(2.0**-k, "linear")[0] for k in range(1, 6))


@pytest.mark.parametrize("order", ["before", "after"])
@pytest.mark.parametrize("start", [0.005, 0.05, 0.5])
def test_from_any_start_and_in_either_order_it_ends_near_the_best_decay(start, order, best):
    assert fit(start, order=order)[0] < 2.5 * best


@pytest.mark.parametrize("momentum", [0.0, 0.9])
def test_flat_directions_do_not_draw_it_over_the_edge_of_stability_for_good(momentum):
    """With little noise they ask for more without end, while the stiffest diverges."""
    run = lrpilot.start(rate=0.05 * (1 - momentum), learner="supervised", horizon=UPDATES)
    theta, velocity, reasons = np.zeros(SIZE), 0.0, set()
    for x in np.random.default_rng(0).normal(size=(UPDATES, 64, SIZE)) * SCALES:
        gradient = x @ (theta - 1 / SCALES) @ x / 64
        velocity = momentum * velocity + gradient
        theta = theta - run.step(params=theta, gradient=gradient) * velocity
        reasons.add(run.reason)
    assert "unstable: lowering" in reasons
    assert np.sum((theta * SCALES - 1) ** 2) < 0.1


def test_a_sum_in_place_of_a_mean_only_scales_the_rates():
    (_, mean), (_, summed) = fit(0.005), fit(0.005 / 8, scale=8.0)
    assert summed * 8 == pytest.approx(mean)


def test_a_loss_that_is_often_nan_changes_nothing():
    spoiled = fit(0.05, extra=lambda t: {"loss": 1.0 if t % 4 else math.nan})
    assert spoiled[1].tolist() == fit(0.05)[1].tolist()


def test_a_few_far_noisier_batches_do_no_harm():
    def noisy(t):
        return {"noise": 1 if t % 20 else 50}

    assert fit(0.05, extra=noisy)[0] < 1.2 * fit(0.05, "constant", extra=noisy)[0]


def test_with_no_horizon_the_rate_sinks_back_once_the_descent_is_over():
    run, theta, rates = lrpilot.start(rate=0.01, learner="supervised"), np.zeros(SIZE), []
    for target in np.random.default_rng(0).normal(3, 1, (5000, SIZE)):
        rates.append(run.step(params=theta, gradient=theta - target))
        theta = theta - run.rate * (theta - target)
    assert 0.02 < max(rates) < 1
    assert 0.01 <= np.median(rates[-1000:]) < max(rates) / 2


class Descent:
    """A run on an endless slope, which is raised for as long as nothing stops it."""

    def __init__(self, steps):
        self.run, self.theta = lrpilot.start(rate=1e-3, learner="supervised"), np.zeros(3)
        for _ in range(steps):
            self.step()

    def step(self, eval_loss=None):
        self.theta = self.theta - self.run.rate
        return self.run.step(params=self.theta, gradient=np.ones(3), eval_loss=eval_loss)


@pytest.mark.parametrize("offset", [0, -5])
def test_an_eval_loss_that_rises_after_a_raise_backs_off_until_a_new_low(offset):
    descent = Descent(200)
    raised = descent.step(offset + 1.0)
    assert raised > 0.01
    assert descent.step(offset + 1.1) < raised / 5
    assert max(descent.step() for _ in range(50)) < raised / 5
    assert [descent.step(offset + 1.2 + k / 10) for k in range(9)][-1] == pytest.approx(1e-4, 0.01)
    assert descent.step(offset + 0.9) > raised / 2


def test_a_rise_no_larger_than_one_that_proved_to_be_noise_is_ignored():
    descent = Descent(200)
    raised = [descent.step(loss) for loss in (1.0, 1.3, 0.9)][-1]
    assert descent.step(1.0) >= raised
    assert descent.step(1.5) < raised / 5


def test_a_rate_that_was_never_raised_is_not_lowered():
    run = lrpilot.start(rate=1e-3, learner="supervised")
    still = {"params": [1.0, 2.0], "gradient": [1.0, 1.0]}
    assert {run.step(**still, eval_loss=float(t)) for t in range(20)} == {1e-3}


def test_a_checkpoint_keeps_what_the_gradients_have_shown(anywhere):
    unbroken, resumed = Descent(30), Descent(30)
    resumed.run = lrpilot.start(rate=1.0, resume=resumed.run.state_dict(), address=anywhere)
    with resumed.run:
        for _ in range(20):
            assert resumed.step() == unbroken.step()
            assert resumed.run.decision.diagnostic == unbroken.run.decision.diagnostic
