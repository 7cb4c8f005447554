"""The server dies; trainers lose nothing, whether or not they wait for it."""

import os
import random
import resource
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import lrpilot
from lrpilot.v1 import service_pb2 as pb
from tests.support import eventually
from tests.support.trainers import EVERY_CONTROLLER, settings, trainer_for, undisturbed
from tests.support.wire import history, open_run, step

# The full trial is CRASH_TRIAL=200,50: kills, then trainers.
KILLS, TRAINERS = map(int, os.environ.get("CRASH_TRIAL", "6,16").split(","))


@pytest.mark.timeout(300 + 5 * KILLS)
def test_sigkill_at_random_moments_loses_and_repeats_nothing(serve, location):
    server, done = serve(store=location), threading.Event()
    controllers = [EVERY_CONTROLLER[seed % len(EVERY_CONTROLLER)] for seed in range(TRAINERS)]
    modes = [("wait", "continue")[seed // len(EVERY_CONTROLLER) % 2] for seed in range(TRAINERS)]
    runs = [
        lrpilot.start(**settings(controller), address=server.address, on_outage=mode)
        for controller, mode in zip(controllers, modes, strict=True)
    ]

    def train(seed):
        trainer, rates = trainer_for(controllers[seed], seed), []
        while not done.is_set():
            rates += trainer.rates(runs[seed], 3)
            # One that does not wait would outrun its backlog while the server restarts.
            while modes[seed] == "continue" and len(rates) > total_steps() and not done.wait(0.02):
                pass
        return rates

    def total_steps():
        return sum(run.decision.step for run in runs[: len(EVERY_CONTROLLER)])  # These wait.

    moments = random.Random(0)
    with ThreadPoolExecutor(TRAINERS) as pool:
        outcomes = pool.map(train, range(TRAINERS))
        try:
            for _ in range(KILLS):
                busy = total_steps() + TRAINERS
                eventually(lambda busy=busy: total_steps() > busy)
                time.sleep(moments.uniform(0, 0.3))
                server.restart()
        finally:
            done.set()
    for seed, rates in enumerate(outcomes):
        assert rates == undisturbed(controllers[seed], len(rates), seed)
        stored = [
            (s.decision.step, s.decision.rate) for s in history(server.address, runs[seed].id)
        ]
        assert stored == list(enumerate(rates, 1))


def test_a_run_goes_on_from_the_store_alone(serve, location):
    server = serve(store=location)
    options = {"sigma": "1", "window": "150", "xi": "2"}
    run = open_run(server.stub(), "slope", options=options)
    server.restart()
    stub = server.stub()
    assert {step(stub, run, k, distance=7.0).rate for k in range(1, 150)} == {1.0}
    server.restart()
    assert step(server.stub(), run, 150, distance=7.0).rate == 0.5


def test_sigterm_ends_the_server_despite_open_streams(serve):
    server = serve()
    run = lrpilot.start(rate=1.0, address=server.address)
    run.step()
    assert server.kill(signal.SIGTERM) == 0
    assert "Traceback" not in server.log.read_text()
    assert not os.path.exists(f"{server.store}-wal"), "the store is one whole file again"


def test_a_caller_that_gives_up_cannot_part_the_commit_from_memory(serve, location):
    server = serve(store=location)
    stub = server.stub()
    run = open_run(stub, options={"beta": "1"})
    for number in range(1, 150):
        request = pb.StepSizeRequest(observations=[pb.Observation(run_id=run, step=number)])
        abandoned = stub.StepSizeOnce.future(request)
        time.sleep(number * 1e-5)
        abandoned.cancel()
        assert step(stub, run, number).rate == 1 / (number + 1)
    assert [s.decision.step for s in history(server.address, run)] == list(range(1, 150))


def outlast(server, break_store, mend_store):
    """A broken store gives retryable errors and failing health, and then all is well."""
    stub = server.stub()
    run = open_run(stub, options={"beta": "1"})
    step(stub, run, 1)
    break_store()
    try:
        with pytest.raises(grpc.RpcError) as caught:
            step(stub, run, 2)
        assert caught.value.code() == grpc.StatusCode.UNAVAILABLE
        time.sleep(1.2)  # Two of the server's own checks.
        assert not server.healthy()
    finally:
        mend_store()
    eventually(server.healthy)
    assert step(stub, run, 2).rate == 1 / 3
    assert [s.decision.step for s in history(server.address, run)] == [1, 2]
    assert server.samples("lrpilot_store_errors_total")[0].value > 0


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_is_survived(serve):
    server = serve()

    def limit_files(size):
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    outlast(server, lambda: limit_files(1000), lambda: limit_files(resource.RLIM_INFINITY))


def test_a_lost_database_is_survived(serve, postgres):
    server = serve(store=postgres.new_database())
    outlast(server, postgres.stop, postgres.start)
    assert "hunter2" not in server.log.read_text()
