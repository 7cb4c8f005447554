"""An advised run keeps the trainer's rate, and gives the same advice through every interface."""

import copy
import subprocess
import sys

import pytest

import lrpilot
from lrpilot.admin import Admin
from tests.support import free_port, library
from tests.support.trainers import EVERY_CONTROLLER, settings, trainer_for
from tests.support.wire import history

OWN = [0.1 * (1 - step / 300) for step in range(300)]


@pytest.fixture(params=EVERY_CONTROLLER)
def controller(request):
    if request.param == "fqi":
        library("numba")
    return request.param


def advice_of(run, trainer, rates=OWN):
    advice = []
    for rate in rates:
        assert run.step(**trainer.train(rate), applied_rate=rate) == run.rate == rate
        advice.append(run.advice)
    return advice


def advised(controller, **more):
    return lrpilot.start(**settings(controller), advise=True, **more)


@pytest.mark.parametrize("on_outage", ["continue", "wait"])
def test_a_service_stores_the_advice_of_the_process(controller, on_outage, address):
    with advised(controller, address=address, on_outage=on_outage) as run:
        assert (run.rate, run.advice) == (0.1, None)
        advice = advice_of(run, trainer_for(controller, 1))
    assert advice == advice_of(advised(controller), trainer_for(controller, 1))
    assert advice[-1] > 0
    stored = [past.decision for past in history(address, run.id)]
    assert [(d.rate, d.advice or None) for d in stored] == list(zip(OWN, advice, strict=True))


@pytest.mark.parametrize("saved_at", [0, 7, 230])
def test_a_checkpoint_resumes_to_the_same_advice(controller, saved_at, anywhere):
    run, trainer = advised(controller), trainer_for(controller, 1)
    advice_of(run, trainer, OWN[:saved_at])
    with lrpilot.start(rate=9.0, resume=run.state_dict(), address=anywhere) as resumed:
        assert (resumed.rate, resumed.advice) == (run.rate, run.advice)
        again = advice_of(resumed, copy.deepcopy(trainer), OWN[saved_at:])
    assert again == advice_of(run, trainer, OWN[saved_at:])


def test_a_batch_mixes_advised_and_steered_runs(anywhere):
    def batch(address):
        return [
            lrpilot.start(rate=1e-4, advise=advise, address=address) for advise in (True, False)
        ]

    together, alone = batch(anywhere), batch(None)
    for _ in range(30):
        rates = lrpilot.step_many(together, kl=[1e-3, 1e-3], applied_rate=[2e-4, None])
        assert rates == [alone[0].step(kl=1e-3, applied_rate=2e-4), alone[1].step(kl=1e-3)]
    assert [run.advice for run in together] == [alone[0].advice, None]
    assert rates[0] == 2e-4 < alone[0].advice


def test_the_rate_is_the_last_positive_one_applied():
    run = lrpilot.start(rate=0.5, learner="linear", options={"warmup": 9}, horizon=2, advise=True)
    applied = (None, 0.25, None, 0.0, 4.0)
    assert [run.rate, *(run.step(applied_rate=a) for a in applied)] == [0.5] * 2 + [0.25] * 3 + [4]


@pytest.mark.parametrize("saved_at", [20, 300])
def test_resuming_without_advice_hands_over_and_rises_gradually(saved_at, anywhere):
    def kl(rate):
        return 0.02 * (rate / 1e-3) ** 1.5

    run = lrpilot.start(rate=1e-4, advise=True)
    for _ in range(saved_at):
        run.step(kl=kl(1e-4))
    with lrpilot.start(rate=1, resume=run.state_dict(), advise=False, address=anywhere) as steered:
        rates = [steered.step(kl=kl(steered.rate)) for _ in range(40)]
        assert steered.advice is None
    assert rates[0] == pytest.approx(1.1e-4)
    assert rates[-1] == pytest.approx(1e-3, rel=0.2)


def test_a_steered_run_can_be_resumed_for_advice(anywhere):
    run = lrpilot.start(rate=1e-4)
    for _ in range(5):
        run.step(kl=0.02)
    with lrpilot.start(rate=1, resume=run.state_dict(), advise=True, address=anywhere) as run:
        assert {run.step(kl=1e-4, applied_rate=1e-5) for _ in range(300)} == {1e-5}
        assert run.advice == pytest.approx(1e-5 * 200 ** (1 / 1.5), rel=0.02)


def test_an_advised_run_cannot_be_pinned(address):
    with lrpilot.start(rate=0.1, advise=True, address=address) as run, Admin(address) as admin:
        with pytest.raises(lrpilot.InvalidInputError, match="only takes advice"):
            admin.pin(run.id, 0.01)
        assert run.step() == 0.1


@pytest.mark.parametrize("service", ["none", "down"])
def test_closing_shows_one_line_where_logging_is_not_set_up(service):
    address = f"127.0.0.1:{free_port()}" if service == "down" else None
    script = f"""
import lrpilot
with lrpilot.start("ppo", rate=1e-4, advise=True, address={address!r}, timeout=0.1) as run:
    for _ in range(99):
        run.step(kl=0.02 / 8**1.5)
run.close()
"""
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    lines = [line for line in shown.splitlines() if not address or "suggests" in line]
    assert lines == ["lrpilot: 'ppo': KL suggests about 8× your rate."]
