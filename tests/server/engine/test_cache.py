"""Runs leave memory, and come back from the store."""

import pytest

import lrpilot
from lrpilot.core.meta.library import PolicyLibrary
from lrpilot.server.engine.cache import RunCache
from lrpilot.server.engine.lifecycle import Lifecycle
from lrpilot.server.engine.stepper import Stepper
from lrpilot.server.metrics import Metrics
from lrpilot.server.store import open_store
from lrpilot.v1 import service_pb2 as pb
from tests.support import eventually
from tests.support.trainers import EVERY_CONTROLLER, settings, trainer_for, undisturbed


def held(server):
    return server.samples("lrpilot_live_runs")[0].value


def test_runs_beyond_the_limit_take_turns_in_memory(serve):
    server = serve("--max-runs", "2")
    remote = {"address": server.address, "on_outage": "wait"}
    runs = {c: lrpilot.start(**settings(c), **remote) for c in EVERY_CONTROLLER}
    trainers = {c: trainer_for(c) for c in runs}
    rates = {c: [] for c in runs}
    for _ in range(10):
        for controller, run in runs.items():
            rates[controller] += trainers[controller].rates(run, 25)
    assert rates == {controller: undisturbed(controller, 250) for controller in runs}
    assert held(server) == 2


@pytest.mark.parametrize("load", ["a long window", "large vectors"])
def test_heavy_runs_stay_within_the_limit_in_bytes(tmp_path, load):
    store, policies = open_store(str(tmp_path / "runs.db")), PolicyLibrary()
    cache = RunCache(store, policies, 1000, 60, max_bytes=1_000_000)
    lifecycle = Lifecycle(store, cache, policies)
    stepper = Stepper(store, cache, Metrics(cache, policies, 0))
    if load == "a long window":  # 4,000 floats in a list take 130 kB or more.
        spec = pb.RunSpec(controller="slope", rate=1, options={"sigma": "1", "window": "100000"})
        reports = [{"distance": k} for k in range(4000)]
    else:
        spec = pb.RunSpec(controller="explore", rate=1, options={"low": "0", "high": "1"})
        reports = [{"gradient": [1.0] * 16_384, "episode_return": 0}]
    for run_id in "abcdefghij":
        lifecycle.open(pb.OpenRunRequest(run_id=run_id, spec=spec))
        observations = [{"run_id": run_id, "step": k, **r} for k, r in enumerate(reports, 1)]
        stepper.answer([pb.StepSizeRequest(observations=observations).SerializeToString()])
    assert 4 <= len(cache.held()) <= 1_000_000 // 130_000
    assert cache.get("a").pilot.step == len(reports)
    store.close()


def test_a_silent_trainer_leaves_memory_and_keeps_its_run(serve):
    server, trainer = serve("--idle-seconds", "0.5"), trainer_for("slope")
    with lrpilot.start(**settings("slope"), address=server.address, on_outage="raise") as run:
        rates = trainer.rates(run, 30)
        eventually(lambda: held(server) == 0)
        assert rates + trainer.rates(run, 30) == undisturbed("slope", 60)


def test_reopening_a_long_run_reads_only_its_last_steps(serve, monkeypatch):
    server = serve()
    run = lrpilot.start(**settings("slope"), address=server.address, on_outage="wait")
    trainer_for("slope").rates(run, 2000)
    server.kill()
    store, read = open_store(server.store), []
    history = store.history
    monkeypatch.setattr(store, "history", lambda *a: read.extend(history(*a)) or read)
    pilot = RunCache(store, PolicyLibrary(), 1, 60).get(run.id).pilot
    store.close()
    assert (pilot.step, pilot.rate) == (2000, run.rate)
    assert len(read) < 150
