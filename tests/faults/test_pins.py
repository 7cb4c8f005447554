"""An operator's pin reaches the trainer, and stays until it is lifted."""

import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

import lrpilot
from lrpilot.admin import Admin
from tests.support import cli, eventually
from tests.support.logs import warnings
from tests.support.wire import catch_up, history, stored_rates

MODES = pytest.mark.parametrize("on_outage", ["continue", "wait"])


def start(server, name=None, **more):
    arguments = {"rate": 1.0, "controller": "constant", **more}
    return lrpilot.start(name, address=server.address, **arguments)


def pin(server, run, rate):
    """Pin or lift, and step until the trainer has it. Returns those steps' rates."""
    with Admin(server.address) as admin:
        admin.pin(run.id, rate)
    rates = []
    eventually(lambda: rates.append(run.step()) or run.decision.pinned == bool(rate))
    eventually(lambda: not rate or rates[-1] == rate or rates.append(run.step()))
    return rates


def stored_pin(server, run):
    catch_up(server.address, run)
    return Admin(server.address).find(run.id).pinned_rate


def test_history_has_the_rates_applied_while_a_pin_was_on_its_way(serve, caplog):
    server = serve()
    with start(server) as run:
        Admin(server.address).pin(run.id, 0.25)
        server.freeze()
        rates = [run.step() for _ in range(5)]
        server.thaw()
        catch_up(server.address, run)
        eventually(lambda: rates.append(run.step()) or rates[-1] == 0.25)
        rates += pin(server, run, None)
    steps = history(server.address, run.id)
    assert rates[:5] == [1.0] * 5
    assert [past.decision.rate for past in steps] == rates
    assert [past.observation.applied_rate for past in steps] == [1.0, *rates[:-1]]
    assert [past.decision.pinned for past in steps] == [rate == 0.25 for rate in rates]
    assert warnings(caplog) == []


def test_a_slow_trainer_has_a_pin_at_its_next_step(shared_server, slow_trainer):
    with start(shared_server) as run, Admin(shared_server.address) as admin:
        rates = [run.step()]
        for rate in (0.25, 0.5, None):
            admin.pin(run.id, rate)
            rates += [run.step(), run.step()]
    assert rates == stored_rates(shared_server.address, run.id) == [1, 0.25, 0.25, 0.5, 0.5, 1, 1]


@examples(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from([None, 0.01, 0.3]), st.integers(0, 150)), max_size=6))
def test_whenever_pins_come_the_service_stores_the_trainers_own_rates(shared_server, script):
    arguments = {"controller": "auto", "learner": "on-policy", "rate": 0.1}
    with start(shared_server, **arguments) as run, Admin(shared_server.address) as admin:
        rates = [run.step(kl=0.001)]
        for index, (rate, steps) in enumerate(script):
            admin.pin(run.id, rate)
            rates += [run.step(kl=0.5 if step % 7 else 0.001) for step in range(steps)]
            if index % 2:
                history(shared_server.address, run.id)  # The trainer hears of the pin.
    assert stored_rates(shared_server.address, run.id) == rates


@MODES
@pytest.mark.parametrize("fate", ["restarted", "emptied", "restored"])
def test_a_pin_stays_whatever_becomes_of_the_store(serve, on_outage, fate):
    server = serve()
    with start(server, on_outage=on_outage) as run:
        run.step()
        catch_up(server.address, run)
        restore = server.back_up()
        pin(server, run, 0.25)
        if fate == "restored":
            restore()
        else:
            server.kill()
            assert on_outage == "wait" or run.step() == 0.25
            if fate == "emptied":
                server.wipe()
            server.start()
        assert [run.step(), stored_pin(server, run), run.step()] == [0.25] * 3
        assert pin(server, run, None)[-1] == 1.0


@MODES
def test_a_backup_does_not_bring_back_a_pin_that_was_lifted(serve, on_outage):
    server = serve()
    with start(server, on_outage=on_outage) as run:
        pin(server, run, 0.25)
        restore = server.back_up()
        pin(server, run, None)
        restore()
        assert [run.step(), stored_pin(server, run), run.step()] == [1.0, 0.0, 1.0]


@MODES
def test_a_pin_on_a_restored_store_beats_the_trainers_earlier_one(serve, on_outage):
    server = serve()
    with start(server, on_outage=on_outage) as run:
        restore = server.back_up()
        pin(server, run, 0.25)
        catch_up(server.address, run)
        restore()
        assert pin(server, run, 0.5)[-1] == stored_pin(server, run) == 0.5


@MODES
def test_a_job_that_resumes_takes_the_pin_given_since_its_checkpoint(shared_server, on_outage):
    with start(shared_server) as killed:
        killed.step()
        before = killed.state_dict()
        pin(shared_server, killed, 0.25)
        during = killed.state_dict()
        assert start(shared_server, resume=before, on_outage=on_outage).step() == 0.25
        assert start(shared_server, resume=before, max_rate=0.125).step() == 0.125
        pin(shared_server, killed, None)
        assert start(shared_server, resume=during, on_outage=on_outage).step() == 1.0
    assert lrpilot.start(rate=1.0, resume=during).step() == 0.25
    assert start(shared_server, resume=during).step() == 0.25, "a closed run has no say"


@pytest.mark.parametrize("steps_before", [0, 3])
@pytest.mark.parametrize("trains", ["original", "copy"])
def test_a_pin_by_name_reaches_whichever_copy_trains(serve, steps_before, trains):
    server = serve()
    original = start(server, "x", on_outage="wait")
    for _ in range(steps_before):
        original.step()
    copy = start(server, "x", resume=original.state_dict(), on_outage="wait")
    assert cli("runs", "pin", "x", 0.25, "--address", server.address).returncode == 0
    trainer = original if trains == "original" else copy
    assert trainer.step() == 0.25
    assert Admin(server.address).find("x").run_id == trainer.id
