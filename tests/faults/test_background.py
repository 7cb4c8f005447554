"""By default a trainer decides for itself, and its steps reach the service behind it."""

import gc
import subprocess
import sys
import threading
import uuid

import pytest

import lrpilot
from lrpilot.admin import Admin
from lrpilot.remote import budget
from lrpilot.v1 import service_pb2 as pb
from tests.support import eventually
from tests.support.logs import warnings
from tests.support.trainers import EVERY_CONTROLLER, settings, trainer_for, undisturbed
from tests.support.wire import catch_up, history, step, stored_rates

HARMONIC = {"rate": 1.0, "controller": "backoff", "options": {"beta": 1}}


@pytest.mark.parametrize("controller", EVERY_CONTROLLER)
def test_the_service_decides_each_step_as_the_trainer_did(controller, address, caplog):
    with lrpilot.start(**settings(controller), address=address) as run:
        rates = trainer_for(controller).rates(run, 300)
    assert stored_rates(address, run.id) == rates == undisturbed(controller, 300)
    assert warnings(caplog) == []


def test_steps_that_pile_up_travel_together_and_the_service_decides_each(serve):
    server = serve()
    with lrpilot.start(**HARMONIC, address=server.address) as run:
        server.freeze()
        rates = [run.step() for _ in range(5000)]
        server.thaw()
    assert server.samples("lrpilot_decisions_total")[0].value == 5000
    assert server.samples("lrpilot_decision_duration_seconds_count")[0].value < 50
    assert stored_rates(server.address, run.id) == rates == [1 / k for k in range(2, 5002)]


def test_a_slow_trainer_gets_each_step_stored_before_it_returns(serve, slow_trainer):
    server = serve()
    runs = [lrpilot.start(**HARMONIC, address=server.address) for _ in range(3)]
    for number in range(1, 4):
        runs[0].step()
        lrpilot.step_many(runs[1:])
        assert server.sql("SELECT step FROM heads") == [(number,)] * 3


def test_a_bad_step_of_a_slow_trainer_is_not_counted(address, slow_trainer):
    with lrpilot.start(**HARMONIC, address=address) as run:
        with pytest.raises(lrpilot.InvalidInputError, match="negative"):
            run.step(distance=-1.0)
        assert run.step() == 0.5
    assert stored_rates(address, run.id) == [0.5]


def test_waits_take_a_hundredth_of_the_time_however_many_runs_share_it(monkeypatch):
    monkeypatch.setattr(budget, "time", type("Clock", (), {"monotonic": lambda: 110.0}))
    waits = budget.WaitBudget()
    assert waits.allowance(since=109.99) == 0
    assert waits.allowance(since=100.0) == pytest.approx(0.1)
    waits.spend(100.0, 0.07)
    assert waits.allowance(since=100.0) == pytest.approx(0.03)
    assert waits.allowance(since=109.0) == pytest.approx(0.01)


@pytest.mark.parametrize("pace", ["fast", "slow"])
def test_a_run_whose_service_decides_otherwise_follows_it(shared_server, caplog, request, pace):
    if pace == "slow":
        request.getfixturevalue("slow_trainer")
    arguments = {"rate": 1.0, "controller": "linear", "horizon": 10**6}
    with lrpilot.start(**arguments, address=shared_server.address) as run:
        # Only the service learns of this horizon, so from now on its rates are not the client's.
        step(shared_server.stub(), run.id, 1, horizon=10**4)
        first = run.step()
        eventually(lambda: run.step() and warnings(caplog))
        start = run.decision.step + 1
        rates = [run.step() for _ in range(200)]
    assert rates == pytest.approx([1 - k / 10**4 for k in range(start, start + 200)], rel=1e-12)
    assert pace == "fast" or first == 1 - 1 / 10**4
    assert ["at step 1 the service decided otherwise" in w for w in warnings(caplog)] == [True]


@pytest.mark.parametrize("on_outage", ["continue", "raise"])
def test_a_controllers_warning_is_logged_once(anywhere, on_outage, caplog):
    with lrpilot.start(rate=0.1, address=anywhere, on_outage=on_outage) as run:
        for _ in range(50):
            run.step()
    assert ["learner=" in record.getMessage() for record in caplog.records].count(True) == 1


EXITING = """
import multiprocessing, sys, lrpilot

def train():
    run = lrpilot.start(sys.argv[2], rate=1, controller="backoff", address=sys.argv[1])
    for _ in range(3000):
        run.step()
    if sys.argv[3] == "exception":
        raise RuntimeError

if sys.argv[3] == "worker":
    multiprocessing.get_context("fork").Process(target=train).start()
else:
    train()
"""


@pytest.mark.parametrize("ending", ["return", "exception", "worker"])
def test_a_process_that_never_closes_its_run_stores_every_step(address, ending):
    name = uuid.uuid4().hex
    command = [sys.executable, "-c", EXITING, address, name, ending]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == (ending == "exception"), done.stderr
    assert len(history(address, Admin(address).find(name).run_id)) == 3000


def test_a_run_that_is_dropped_still_stores_its_steps(address):
    run = lrpilot.start(**HARMONIC, address=address)
    run_id, _ = run.id, [run.step() for _ in range(100)]
    del run
    gc.collect()
    eventually(lambda: Admin(address).find(run_id).latest.decision.step == 100)


def test_a_closed_run_leaves_no_thread_and_no_stream(serve):
    server, before = serve(), set(threading.enumerate())
    with lrpilot.start(**HARMONIC, address=server.address) as run:
        run.step()
        catch_up(server.address, run)
        assert set(threading.enumerate()) - before
    assert Admin(server.address).find(run.id).presence == pb.PRESENCE_CLOSED
    eventually(lambda: set(threading.enumerate()) <= before)
    eventually(lambda: server.samples("lrpilot_open_streams")[0].value == 0)
