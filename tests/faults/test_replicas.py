"""Servers that share one PostgreSQL."""

import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import lrpilot
from lrpilot.admin import Admin
from lrpilot.v1 import service_pb2 as pb
from tests.support import ROOT, cli, eventually, free_port, library, program
from tests.support.trainers import EVERY_CONTROLLER, settings, trainer_for, undisturbed
from tests.support.wire import code, history, open_run, step, stored_rates


@pytest.fixture
def replicas(serve, postgres):
    url = postgres.new_database()
    return serve(store=url), serve(store=url)


@pytest.fixture
def proxy(replicas):
    front = f"127.0.0.1:{free_port()}"
    addresses = {f"REPLICA_{n}": replica.address for n, replica in enumerate(replicas, 1)}
    command = [program("haproxy"), "-q", "-f", ROOT / "deploy/haproxy.cfg"]
    with subprocess.Popen(command, env={"PROXY_LISTEN": front, **addresses}) as process:
        try:
            with grpc.insecure_channel(front, [("grpc.enable_http_proxy", 0)]) as channel:
                grpc.channel_ready_future(channel).result(30)
            yield front
        finally:
            process.kill()


def test_killing_a_replica_mid_stream_loses_and_repeats_nothing(replicas, proxy):
    runs = [
        lrpilot.start(**settings(controller), address=proxy, on_outage="wait", timeout=10)
        for controller in EVERY_CONTROLLER
    ]
    done = threading.Event()

    def train(controller, run):
        trainer, rates = trainer_for(controller), []
        while not done.is_set():
            rates += trainer.rates(run, 5)
        return rates

    def let_train():
        targets = [(run, run.decision.step + 40) for run in runs]
        eventually(lambda: all(run.decision.step > target for run, target in targets))

    with ThreadPoolExecutor(len(runs)) as pool:
        outcomes = pool.map(train, EVERY_CONTROLLER, runs)
        try:
            for replica in replicas:
                let_train()
                replica.kill()
                let_train()
                replica.start()
        finally:
            done.set()
    for controller, run, rates in zip(EVERY_CONTROLLER, runs, outcomes, strict=True):
        assert rates == undisturbed(controller, len(rates))
        assert stored_rates(replicas[0].address, run.id) == rates


def test_neither_replica_answers_from_a_stale_cache(replicas):
    one, two = (replica.stub() for replica in replicas)
    run = open_run(one, "slope", options={"sigma": "1", "window": "4", "xi": "2"})
    rates = [step((one, two)[k % 2], run, k, distance=1.0).rate for k in range(1, 9)]
    assert rates == [1, 1, 1, 0.5, 0.5, 0.5, 0.5, 0.25]

    step(one, run, 12, distance=1.0)
    late = step(two, run, 9, distance=1.0)
    assert late.error.code == code(grpc.StatusCode.FAILED_PRECONDITION)
    Admin(replicas[0].address).pin(run, 0.7)
    assert step(two, run, 13, distance=1.0).rate == 0.7
    one.CloseRun(pb.CloseRunRequest(run_id=run))
    assert "closed" in step(two, run, 14, distance=1.0).error.message


def test_replicas_that_race_on_a_step_agree(replicas):
    stubs = [replica.stub() for replica in replicas]
    run = open_run(stubs[0], "explore", options={"low": "0.1", "high": "1"})
    report = {"gradient": [1.0], "episode_return": 0.0}
    with ThreadPoolExecutor(2) as pool:
        for k in range(1, 60):
            first, second = pool.map(lambda stub, k=k: step(stub, run, k, **report).rate, stubs)
            assert first == second > 0
    assert len(history(replicas[0].address, run)) == 59


def test_a_stuck_database_freezes_neither_health_nor_metrics(replicas):
    server = replicas[0]
    stub = server.stub()
    run = open_run(stub, options={"beta": "1"})
    with ThreadPoolExecutor(1) as pool, library("psycopg").connect(server.store) as locker:
        locker.execute("LOCK TABLE heads")
        waiting = pool.submit(step, stub, run, 1)
        eventually(lambda: not server.healthy())
        assert server.samples("lrpilot_live_runs")[0].value == 1
        assert not waiting.done()
    assert waiting.result().rate == 0.5
    eventually(server.healthy)


def test_a_second_server_on_one_sqlite_file_is_refused(serve, tmp_path):
    os.symlink(serve().store, tmp_path / "alias.db")
    done = cli(
        "serve", "--store", tmp_path / "alias.db", "--listen", "127.0.0.1:0", "--metrics", "off"
    )
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "another lrpilot server is using" in done.stderr
