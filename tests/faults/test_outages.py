"""The server is gone for a while; by default, trainers do not notice."""

import contextlib
import logging
import shutil
import signal
import subprocess
import sys
import time
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import lrpilot
from lrpilot.admin import Admin
from lrpilot.v1.service_pb2 import PRESENCE_CLOSED, CloseRunRequest
from tests.support import ROOT, eventually, free_port
from tests.support.trainers import EVERY_CONTROLLER, Trainer, settings, trainer_for, undisturbed
from tests.support.wire import history, stored_rates


def warnings(caplog):
    return [r for r in caplog.records if r.name == "lrpilot" and r.levelno >= logging.WARNING]


def stored_step(server, run):
    with contextlib.suppress(lrpilot.ServiceError), Admin(server.address) as admin:
        return admin.find(run.id).latest.decision.step


def wipe(server):
    for file in Path(server.store).parent.glob("runs.db*"):
        file.unlink()


OUTAGES = {
    "dead": (lambda server: server.kill(), lambda server: server.start()),
    "frozen": (lambda server: server.freeze(), lambda server: server.thaw()),
    "emptied": (lambda server: (server.kill(), wipe(server)), lambda server: server.start()),
}


@pytest.mark.parametrize("outage", OUTAGES)
def test_rates_are_those_of_an_undisturbed_run(serve, caplog, outage):
    server, (begin, end) = serve(), OUTAGES[outage]
    runs = [lrpilot.start(**settings(c), address=server.address) for c in EVERY_CONTROLLER]
    trainers = [trainer_for(controller) for controller in EVERY_CONTROLLER]
    rates = [[] for _ in runs]

    def train(steps):
        for so_far, trainer, run in zip(rates, trainers, runs, strict=True):
            so_far += trainer.rates(run, steps)
        return True

    train(150)
    begin(server)
    train(250)
    end(server)
    eventually(lambda: train(1) and all(stored_step(server, r) == r.decision.step for r in runs))
    train(50)
    assert len(warnings(caplog)) == 1
    for controller, run, so_far in zip(EVERY_CONTROLLER, runs, rates, strict=True):
        assert so_far == undisturbed(controller, len(so_far))
        kept = stored_rates(server.address, run.id)
        assert kept == so_far[-len(kept) :]
        assert len(kept) >= len(so_far) - (150 if outage == "emptied" else 0)


def test_a_batch_rides_out_an_outage(serve, caplog):
    server = serve()
    runs = [
        lrpilot.start(rate=r, controller="linear", horizon=4, address=server.address)
        for r in (1, 2)
    ]
    server.kill()
    assert lrpilot.step_many(runs) == [0.75, 1.5]
    assert lrpilot.step_many(runs) == [0.5, 1.0]
    server.start()
    eventually(lambda: lrpilot.step_many(runs) and stored_step(server, runs[1]))
    assert stored_rates(server.address, runs[1].id)[:2] == [1.5, 1.0]
    assert len(warnings(caplog)) == 1


def test_a_trainer_that_is_ahead_of_the_store_goes_on(serve, tmp_path):
    server, trainer = serve(), Trainer()
    with lrpilot.start(**settings("slope"), address=server.address, on_outage="wait") as run:
        rates = trainer.rates(run, 40)
        server.kill(signal.SIGTERM)
        shutil.copy(server.store, tmp_path / "backup.db")
        server.start()
        rates += trainer.rates(run, 300)
        server.kill(signal.SIGTERM)
        shutil.copy(tmp_path / "backup.db", server.store)
        server.start()
        assert stored_step(server, run) == 40
        assert rates + trainer.rates(run, 100) == undisturbed("slope", 440)


def test_a_policy_that_only_the_server_has_holds_its_rate(serve, tmp_path):
    shutil.copy(ROOT / "core/lrpilot/core/meta/shipped/minigolf.npz", tmp_path / "own.npz")
    with zipfile.ZipFile(tmp_path / "own.npz", "a") as policy:
        policy.comment = b"Not the content that clients have too."
    server, trainer = serve("--policies", tmp_path), Trainer()
    with lrpilot.start(**settings("fqi", options={"policy": "own"}), address=server.address) as run:
        last = trainer.rates(run, 3)[-1]
        server.kill()
        assert trainer.rates(run, 5) == [last] * 5
        run.load_state_dict(run.state_dict())
        assert trainer.rates(run, 1) == [last]
        assert "held" in run.reason
        (tmp_path / "own.npz").unlink()  # The store keeps what a run started on.
        server.start()
        eventually(lambda: trainer.rates(run, 1) and "held" not in run.reason)
    assert history(server.address, run.id)[0].observation.applied_rate == last


def test_a_pin_lasts_through_an_outage_and_a_restart(serve):
    server = serve()
    with lrpilot.start(rate=1.0, controller="constant", address=server.address) as run:
        Admin(server.address).pin(run.id, 0.25)
        assert run.step() == 0.25
        server.kill()
        assert run.step() == 0.25
        server.start()
        eventually(lambda: run.step() == 0.25 and stored_step(server, run) == run.decision.step)
        Admin(server.address).pin(run.id, None)
        assert run.step() == 1.0


def test_saving_and_closing_work_in_an_outage_and_the_service_hears_later(serve):
    server = serve()
    with lrpilot.start(rate=1.0, controller="linear", horizon=4, address=server.address) as run:
        run.step()
        server.kill()
        run.step()
        assert lrpilot.start(rate=1.0, resume=run.state_dict()).step() == 0.25
    run_id = run.id
    del run
    server.start()
    eventually(lambda: Admin(server.address).find(run_id).presence == PRESENCE_CLOSED)
    assert stored_rates(server.address, run_id) == [0.75, 0.5]


def test_another_thread_can_save_and_close_while_a_step_waits(serve):
    server = serve()
    arguments = {"rate": 1.0, "controller": "linear", "horizon": 4, "on_outage": "wait"}
    run = lrpilot.start(**arguments, address=server.address)
    run.step()
    server.kill()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(run.step)
        eventually(waiting.running)
        time.sleep(0.2)
        assert lrpilot.start(rate=1.0, resume=run.state_dict()).step() == 0.5
        run.close()
        with pytest.raises(lrpilot.LrpilotError, match="closed"):
            waiting.result()


def test_a_long_outage_does_not_grow_the_client(serve):
    server = serve()
    with lrpilot.start(**settings("slope"), address=server.address) as run:
        server.kill()
        run.step(distance=0.0)
        tracemalloc.start()
        for distance in range(40_000):
            run.step(distance=distance)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 1_000_000


def test_raise_raises_and_the_step_can_be_repeated(serve):
    server = serve()
    arguments = {"rate": 1.0, "controller": "linear", "horizon": 4, "on_outage": "raise"}
    with lrpilot.start(**arguments, address=server.address) as run:
        server.freeze()
        with pytest.raises(lrpilot.UnavailableError, match=f"{server.address}.*no answer"):
            run.step()
        server.thaw()
        assert [run.step(), run.step()] == [0.75, 0.5]


def test_a_run_that_the_service_refuses_goes_on_here(shared_server, caplog):
    with lrpilot.start(
        rate=1.0, controller="linear", horizon=4, address=shared_server.address
    ) as run:
        run.step()
        shared_server.stub().CloseRun(CloseRunRequest(run_id=run.id))
        assert [run.step(), run.step()] == [0.5, 0.25]
    assert ["is closed" in record.message for record in warnings(caplog)] == [True]


@pytest.mark.parametrize("on_outage", ["raise"])
def test_no_service_at_the_start_is_an_error(on_outage):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(lrpilot.UnavailableError, match=f"{address}.*lrpilot serve"):
        lrpilot.start(rate=0.1, address=address, on_outage=on_outage)


FORKING = """
import os, sys, lrpilot
remote = lrpilot.start(rate=1.0, controller="linear", horizon=4, address=sys.argv[1])
local = lrpilot.start(rate=1.0, controller="linear", horizon=4)
remote.step()
if os.fork() == 0:
    assert local.step() == 0.75
    try:
        remote.step()
    except lrpilot.LrpilotError as error:
        print(error)
    print(lrpilot.start(rate=1.0, resume=remote.state_dict()).step())
    try:
        with lrpilot.start(rate=1.0, resume=remote.state_dict(), address=sys.argv[1]) as own:
            assert own.step() == 0.5
    except lrpilot.LrpilotError as error:
        assert "fork" in str(error)
    remote.close()
    sys.exit(0)
print(os.wait()[1], remote.step(), remote.reason)
"""


def test_a_forked_child_works_or_raises_and_leaves_the_parents_run_alone(address):
    done = subprocess.run(
        [sys.executable, "-c", FORKING, address], capture_output=True, text=True, timeout=60
    )
    refusal, *rest = done.stdout.splitlines()
    assert "forked child" in refusal
    assert rest == ["0.5", "0 0.5 linear decay"]
    assert (done.returncode, done.stderr) == (0, "")
