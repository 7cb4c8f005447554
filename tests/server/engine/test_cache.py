"""Runs leave memory, and come back from the store."""

import lrpilot
from lrpilot.core.meta.library import PolicyLibrary
from lrpilot.server.engine.cache import RunCache
from lrpilot.server.store import open_store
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
