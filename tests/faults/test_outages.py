"""The server is gone for a while; by default, trainers do not notice."""

import itertools
import shutil
import subprocess
import sys
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

import lrpilot
from lrpilot.admin import Admin
from lrpilot.core.meta.walk import WALK
from lrpilot.remote.connection import backoff
from lrpilot.v1.service_pb2 import PRESENCE_CLOSED, CloseRunRequest
from tests.support import ROOT, answered, eventually, free_port
from tests.support.logs import warnings
from tests.support.trainers import EVERY_CONTROLLER, Trainer, settings, trainer_for, undisturbed
from tests.support.wire import catch_up, history, stored_rates, stored_step

QUARTERS = {"rate": 1.0, "controller": "linear", "horizon": 4}  # 0.75, 0.5, 0.25.


def at(server, **more):
    return {"address": server.address, **more}


@pytest.mark.parametrize("outage", ["dead", "frozen", "emptied"])
def test_rates_are_those_of_an_undisturbed_run(serve, caplog, outage):
    server = serve()
    runs = [lrpilot.start(**settings(c), **at(server)) for c in EVERY_CONTROLLER]
    trainers = [trainer_for(controller) for controller in EVERY_CONTROLLER]
    rates = [[] for _ in runs]

    def train(steps):
        for so_far, trainer, run in zip(rates, trainers, runs, strict=True):
            so_far += trainer.rates(run, steps)

    train(150)
    if outage == "frozen":
        server.freeze()
        train(250)
        server.thaw()
    else:
        server.kill()
        train(250)
        eventually(lambda: warnings(caplog))
        if outage == "emptied":
            server.wipe()
        server.start()
    catch_up(server.address, *runs)
    train(50)
    for controller, run, so_far in zip(EVERY_CONTROLLER, runs, rates, strict=True):
        assert so_far == undisturbed(controller, 450)
        kept = stored_rates(server.address, run.id)
        assert kept == so_far[-len(kept) :]
        assert len(kept) >= (300 if outage == "emptied" else 450)
    assert len(warnings(caplog)) == (outage != "frozen")


def test_a_frozen_service_is_one_warning_and_holds_up_no_close(serve, caplog):
    server = serve()
    run = lrpilot.start(**QUARTERS, **at(server))
    server.freeze()
    with lrpilot.start(**QUARTERS, **at(server, timeout=0.3)) as impatient:
        assert [impatient.step(), impatient.step(), run.step()] == [0.75, 0.5, 0.75]
    assert ["no answer in time" in text for text in warnings(caplog)] == [True]
    server.thaw()
    catch_up(server.address, run, impatient)


def test_a_service_that_flaps_costs_one_warning_each_time_and_no_step(serve, caplog):
    server, trainer, rates = serve(), Trainer(), []
    caplog.set_level("INFO", "lrpilot")
    with lrpilot.start(**settings("slope"), **at(server)) as run:
        for outages in range(1, 4):
            server.kill()
            rates += trainer.rates(run, 100)
            eventually(lambda n=outages: len(warnings(caplog)) == n)
            server.start()
            eventually(lambda n=outages: caplog.text.count(f"{server.address} is back") == n)
    assert stored_rates(server.address, run.id) == rates == undisturbed("slope", 300, seed=0)
    assert len(warnings(caplog)) == 3


def test_retries_back_off_and_trainers_do_not_retry_together():
    fleet = [list(itertools.islice(backoff(), 12)) for _ in range(50)]
    assert all(pauses[0] == 0 < pauses[1] < 0.1 and 1 <= pauses[-1] <= 2 for pauses in fleet)
    assert len({sum(pauses) for pauses in fleet}) == 50


def test_trainers_that_return_together_all_catch_up(serve):
    server = serve()
    # Each has a connection of its own, as their endpoints differ. This server ignores tokens.
    endpoints = [lrpilot.Endpoint(server.address, f"trainer-{index}") for index in range(100)]
    runs = [lrpilot.start(rate=1.0, controller="backoff", address=there) for there in endpoints]
    server.kill()
    rates = [lrpilot.step_many(runs)[-1] for _ in range(300)]
    server.start()
    eventually(lambda: server.sql("SELECT count(*) FROM history") == [(30_000,)], seconds=120)
    assert stored_rates(server.address, runs[-1].id) == rates


def test_a_batch_rides_out_an_outage(serve, caplog):
    server = serve()
    runs = [lrpilot.start(**{**QUARTERS, "rate": rate}, **at(server)) for rate in (1, 2)]
    server.kill()
    assert lrpilot.step_many(runs) == [0.75, 1.5]
    assert lrpilot.step_many(runs) == [0.5, 1.0]
    eventually(lambda: warnings(caplog))
    server.start()
    catch_up(server.address, *runs)
    assert stored_rates(server.address, runs[1].id) == [1.5, 1.0]
    assert len(warnings(caplog)) == 1


@pytest.mark.parametrize("on_outage", ["continue", "wait"])
def test_a_trainer_that_is_ahead_of_the_store_goes_on(serve, on_outage):
    server, trainer = serve(), trainer_for("slope")
    with lrpilot.start(**settings("slope"), **at(server, on_outage=on_outage)) as run:
        rates = trainer.rates(run, 40)
        catch_up(server.address, run)
        restore = server.back_up()
        rates += trainer.rates(run, 300)
        catch_up(server.address, run)
        restore()
        assert stored_step(server.address, run) == 40
        assert rates + trainer.rates(run, 100) == undisturbed("slope", 440)
        catch_up(server.address, run)


@pytest.fixture
def own_policy(tmp_path):
    """The settings of a run whose policy is only in this folder."""
    shutil.copy(ROOT / "core/lrpilot/core/meta/shipped/minigolf.npz", tmp_path / "own.npz")
    with zipfile.ZipFile(tmp_path / "own.npz", "a") as policy:
        policy.comment = b"Not the content that clients have too."
    return settings("fqi", options={"policy": "own"})


def test_a_policy_that_only_the_server_has_is_followed_or_held(serve, tmp_path, own_policy, caplog):
    server, trainer = serve("--policies", tmp_path), trainer_for("fqi")
    with lrpilot.start(**own_policy, **at(server)) as run:
        *_, last = rates = trainer.rates(run, 30)
        assert rates == undisturbed("fqi", 30)
        assert ["follows the service" in text for text in warnings(caplog)] == [True]
        server.kill()
        assert trainer.rates(run, 5) == [last] * 5
        run.load_state_dict(run.state_dict())
        assert trainer.rates(run, 1) == [last]
        assert "held" in run.reason
        (tmp_path / "own.npz").unlink()  # The store keeps what a run started on.
        server.start()
        eventually(lambda: trainer.rates(run, 1) and "held" not in run.reason)
    assert history(server.address, run.id)[0].observation.applied_rate == last


def test_such_a_policy_takes_over_a_run_that_started_in_an_outage(serve, tmp_path, own_policy):
    server, trainer = serve("--policies", tmp_path), trainer_for("fqi")
    server.kill()
    with lrpilot.start(**own_policy, **at(server)) as run:
        assert trainer.rates(run, 3) == [0.1] * 3
        server.start()
        eventually(lambda: trainer.rates(run, 1) and "held" not in run.reason)
    assert len(history(server.address, run.id)[0].observation.gradient) == 2


def test_saving_and_closing_work_in_an_outage_and_the_service_hears_later(serve, caplog):
    server = serve()
    with lrpilot.start(**QUARTERS, **at(server)) as run:
        run.step()
        server.kill()
        run.step()
        assert lrpilot.start(rate=1.0, resume=run.state_dict()).step() == 0.25
        eventually(lambda: warnings(caplog))
    run_id = run.id
    del run
    server.start()
    eventually(lambda: Admin(server.address).find(run_id).presence == PRESENCE_CLOSED)
    assert stored_rates(server.address, run_id) == [0.75, 0.5]


def test_another_thread_can_save_and_close_while_a_step_waits(serve, caplog):
    server = serve()
    run = lrpilot.start(**QUARTERS, address=server.address, on_outage="wait", timeout=0.5)
    run.step()
    server.kill()
    with ThreadPoolExecutor(1) as pool:
        caplog.clear()
        waiting = pool.submit(run.step)
        eventually(lambda: warnings(caplog, "Training waits"))
        assert lrpilot.start(rate=1.0, resume=run.state_dict()).step() == 0.5
        run.close()
        with pytest.raises(lrpilot.LrpilotError, match="closed"):
            waiting.result()
    server.start()
    eventually(lambda: Admin(server.address).find(run.id).presence == PRESENCE_CLOSED)


def test_a_long_outage_does_not_grow_the_client_and_its_last_steps_are_stored(serve, caplog):
    server, vector = serve(), [1.0] * 300  # A step weighs 5 kB.
    with lrpilot.start(**settings("explore", horizon=None), **at(server)) as run:

        def train(steps):
            return [
                run.step(params=vector, gradient=vector, episode_return=0) for _ in range(steps)
            ]

        server.kill()
        train(1)
        eventually(lambda: warnings(caplog))
        WALK.compile()  # An earlier test's compiler may still be at work, and would be traced.
        # A retry copies its message at a random moment, so a full one would leave the peak to luck.
        with mock.patch("lrpilot.remote.message.MESSAGE_BYTES", 2**15):
            tracemalloc.start()
            rates = train(4000)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        server.start()
    assert peak < 6_000_000
    kept = stored_rates(server.address, run.id)
    assert len(kept) > 600 and kept == rates[-len(kept) :]
    assert len(warnings(caplog)) == 1


def test_raise_raises_and_the_step_can_be_repeated(serve):
    server = serve()
    impatient = at(server, on_outage="raise", timeout=0.5)
    with answered(lambda: lrpilot.start(**QUARTERS, **impatient)) as run:
        server.freeze()
        with pytest.raises(lrpilot.UnavailableError, match=f"{server.address}.*no answer"):
            run.step()
        server.thaw()
        assert [answered(run.step), answered(run.step)] == [0.75, 0.5]


def test_a_run_that_the_service_refuses_goes_on_here(shared_server, caplog):
    with lrpilot.start(**QUARTERS, **at(shared_server)) as run:
        run.step()
        catch_up(shared_server.address, run)
        shared_server.stub().CloseRun(CloseRunRequest(run_id=run.id))
        assert run.step() == 0.5
        eventually(lambda: warnings(caplog))
        assert run.step() == 0.25
    assert ["is closed" in text for text in warnings(caplog)] == [True]


def test_a_token_that_changes_under_a_run_does_not_end_it(serve, caplog):
    server = serve()
    with lrpilot.start(**QUARTERS, **at(server)) as run:
        server.arguments = ["--token", "new"]
        server.restart()
        assert run.step() == 0.75
        eventually(lambda: warnings(caplog, "token"))
        assert run.step() == 0.5


@pytest.mark.parametrize("controller", ["slope", "explore"])
def test_a_job_starts_and_resumes_while_the_service_is_down(serve, caplog, controller):
    server, trainer = serve(), trainer_for(controller)
    server.kill()
    with lrpilot.start(**settings(controller), **at(server)) as first:
        rates = trainer.rates(first, 120)
    with lrpilot.start(rate=9.0, resume=first.state_dict(), **at(server)) as second:
        rates += trainer.rates(second, 120)
        server.start()
    catch_up(server.address, first, second)
    stored = [stored_rates(server.address, run.id) for run in (first, second)]
    assert stored[0] + stored[1] == rates == undisturbed(controller, 240)
    assert ["lrpilot serve" in text for text in warnings(caplog)] == [True]


def test_a_bad_start_is_an_error_also_while_the_service_is_down():
    with pytest.raises(lrpilot.InvalidInputError, match="unknown controller"):
        lrpilot.start(rate=0.1, controller="adam", address=f"127.0.0.1:{free_port()}")


def test_a_start_that_waits_goes_on_when_the_service_is_there(serve, caplog):
    server = serve()
    server.kill()
    with ThreadPoolExecutor(1) as pool:
        starting = pool.submit(lrpilot.start, **QUARTERS, **at(server, on_outage="wait"))
        eventually(lambda: warnings(caplog, "Training waits"))
        assert not starting.done()
        server.start()
        assert starting.result().step() == 0.75


def test_no_service_at_the_start_is_an_error_for_a_run_that_raises():
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(lrpilot.UnavailableError, match=f"{address}.*lrpilot serve"):
        lrpilot.start(rate=0.1, address=address, on_outage="raise")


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
        there = {"address": sys.argv[1], "on_outage": "raise"}
        with lrpilot.start(rate=1.0, resume=remote.state_dict(), **there) as own:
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
