"""How a supervised run's gradients are matched with its parameters, and sampled."""

import numpy as np
import pytest

import lrpilot

RNG = np.random.default_rng(0)
W, B, BUFFER = RNG.normal(size=(3, 4))


def estimates(report, steps=12):
    """`report` is given the distance that a steady descent has come."""
    run, seen = lrpilot.start(rate=0.1, learner="supervised"), []
    for t in range(steps):
        run.step(**report(0.1 * t), applied_rate=0.1)
        seen.append(run.decision.diagnostic)
    return seen


def plain(d):
    return {"params": [W - d * B, B - d * W], "gradient": [B, W]}


def test_on_a_steady_slope_the_estimate_follows_its_equation():
    """Every move is 0.1·g. Three steps' progress is (0 + 0 + 0.1)·‖g‖², from the earlier x."""
    assert estimates(plain)[2] == pytest.approx(0.25 * 0.1 / (0.99**2 + 0.99 + 1))


@pytest.mark.parametrize(
    "report",
    [
        lambda d: {"params": [W - d * B, BUFFER, B - d * W], "gradient": [B, None, W]},
        lambda d: {"params": {"w": W - d * B, "b": B - d * W}, "gradient": {"b": W, "w": B}},
        lambda d: {
            "params": {"w": W - d * B, "mean": BUFFER * d, "count": np.int64(3), "b": B - d * W},
            "gradient": {"w": B, "b": W},
        },
        lambda d: {"params": {"w": W - d * B, "b": B - d * W, "a": BUFFER * d}, "gradient": [B, W]},
        lambda d: {name: iter(arrays) for name, arrays in plain(d).items()},
        lambda d: {name: np.concatenate(arrays) for name, arrays in plain(d).items()},
    ],
    ids=["frozen", "named", "buffers", "state dict and list", "generators", "flat"],
)
def test_the_nesting_does_not_matter(report):
    assert estimates(report) == pytest.approx(estimates(plain))


@pytest.mark.parametrize("gradient", [[B], [B, W, W], [B, W[:2]], {"w": B, "b": W}])
def test_a_gradient_that_does_not_match_is_refused_and_leaves_no_trace(gradient):
    run, seen = lrpilot.start(rate=0.1, learner="supervised"), []
    for t in range(12):
        with pytest.raises(lrpilot.InvalidInputError, match="gradient"):
            run.step(**plain(0.1 * t) | {"gradient": gradient})
        with pytest.raises(lrpilot.InvalidInputError, match="applied_rate"):
            run.step(**plain(7.0), applied_rate=-1)
        run.step(**plain(0.1 * t), applied_rate=0.1)
        seen.append(run.decision.diagnostic)
    assert seen == estimates(plain)


def test_a_sample_of_a_large_model_gives_the_estimate_of_the_whole():
    slopes = [RNG.normal(size=size) for size in [20_000, 50] * 20]
    sampled = estimates(lambda d: {"params": [-d * g for g in slopes], "gradient": slopes})
    assert sampled == pytest.approx(estimates(plain))
    run = lrpilot.start(rate=0.1, learner="supervised")
    run.step(params=slopes, gradient=slopes)
    assert len(run.state_dict()["data"]) < 150_000


def test_a_new_shape_needs_forget_params():
    run = lrpilot.start(rate=0.1, learner="supervised")
    run.step(**plain(0.0))
    with pytest.raises(lrpilot.InvalidInputError, match="forget_params"):
        run.step(params=[W], gradient=[B])
    run.forget_params()
    assert run.step(params=[W], gradient=[B]) == 0.1
