import pytest

import lrpilot


def rates_of(steps, **arguments):
    with lrpilot.start(rate=1e-3, learner="on-policy", **arguments) as run:
        return [run.step(kl=20 * run.rate) for _ in range(steps)]


def test_a_horizon_in_rollouts_stepped_once_an_epoch_warns_once_and_wastes_little(caplog):
    rates = rates_of(320, horizon=40)
    assert len(caplog.records) == 1
    assert "rollouts or epochs" in caplog.text
    assert sum(rate < 1e-5 for rate in rates) < 32
    assert sum(rates) / 320 > 5e-4


@pytest.mark.parametrize(("steps", "warnings"), [(100, 0), (101, 0), (104, 1)])
def test_a_small_miscount_does_not_undo_the_cooldown(steps, warnings, caplog):
    assert rates_of(steps, horizon=100)[-1] < 2e-6
    assert len(caplog.records) == warnings


def test_a_schedule_that_was_chosen_outright_keeps_its_end(caplog):
    assert rates_of(50, horizon=10, controller="linear")[-1] < 1e-6
    assert len(caplog.records) == 1


def test_a_lengthened_run_resumes_to_the_same_rates():
    run = lrpilot.start(rate=1e-3, horizon=10)
    for _ in range(15):
        run.step()
    resumed = lrpilot.start(rate=1e-3, horizon=10, resume=run.state_dict())
    assert [resumed.step() for _ in range(40)] == [run.step() for _ in range(40)]
