import math
import socket
import subprocess
import time
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

import lrpilot
from lrpilot.admin import Admin
from lrpilot.core.meta.library import PolicyLibrary
from lrpilot.core.pilot import Pilot
from lrpilot.server.engine.cache import HeldRun
from lrpilot.server.metrics import Metrics
from lrpilot.server.store.records import Head
from lrpilot.v1 import service_pb2 as pb
from tests.support import eventually, program

NAME = 'a "b"\\n\nc} 1 # 名前\r\x1b'


def start(server, name=None, **arguments):
    arguments = {"rate": 0.5, "controller": "constant", **arguments}
    return lrpilot.start(name, address=server.address, timeout=60, on_outage="raise", **arguments)


def values(page, **labels):
    return {
        sample.name.removeprefix("lrpilot_"): sample.value
        for family in text_string_to_metric_families(page)
        for sample in family.samples
        if labels.items() <= sample.labels.items()
    }


def held(key, name="", *, silence=0, loss=1.0):
    pilot = Pilot(pb.RunSpec(name=name, controller="constant", rate=0.5), PolicyLibrary())
    pilot.advance(pb.Observation(step=1, loss=loss), pb.Decision())
    return HeldRun(f"run-{key}", Head(key, 0, 1, time.time() - silence, False, None), pilot)


def page_of(runs, cap=1000):
    return Metrics(SimpleNamespace(held=lambda: runs), PolicyLibrary(), cap).page().decode()


def test_a_run_shows_its_latest_decision_and_the_last_of_each_signal(shared_server):
    options = {"sigma": 0.1, "window": 2}
    with start(shared_server, controller="slope", options=options, rate=0.25, horizon=9) as run:
        run.step(distance=1.0, episode_return=7.0, kl=0.02)
        run.step(distance=4.0, episode_return=math.nan, loss=1.5)
        shown = values(shared_server.scrape(), run_id=run.id, controller="slope")
    assert 0 <= shown.pop("run_silence_seconds") < 60
    assert shown == {
        "run_step_size": 0.25,
        "run_step": 2,
        "run_horizon": 9,
        "run_phase": 1,
        "run_pinned": 0,
        "run_at_floor": 0,
        "run_diagnostic": 4 - 1,
        "run_threshold": 0.1 * math.sqrt(0.25) / 2,
        "run_episode_return": 7,
        "run_loss": 1.5,
        "run_kl": 0.02,
    }
    assert values(shared_server.scrape(), run_id=run.id) == {}


def test_a_rate_is_on_its_floor_unless_it_was_pinned_there(shared_server):
    with start(shared_server, min_rate=0.5) as run, Admin(shared_server.address) as admin:
        for pin, floor in ((None, 1), (0.5, 0)):
            admin.pin(run.id, pin)
            run.step()
            shown = values(shared_server.scrape(), run_id=run.id)
            assert (shown["run_at_floor"], shown["run_pinned"]) == (floor, bool(pin))


def test_namesakes_stay_apart_and_promtool_accepts_the_page(shared_server):
    with start(shared_server, NAME) as one, start(shared_server, NAME, rate=0.25) as other:
        one.step(loss=math.nan, episode_return=-math.inf, kl=5e-324)
        rates = shared_server.samples("lrpilot_run_step_size", run=NAME)
        page = shared_server.scrape()
    assert {s.labels["run_id"]: s.value for s in rates} == {one.id: 0.5, other.id: 0.25}
    assert values(page, run_id=one.id)["run_phase"] == 3
    subprocess.run([program("promtool"), "check", "metrics"], input=page.encode(), check=True)


@given(st.text(st.sampled_from('"\\n\n{},= #') | st.characters(codec="utf-8", min_codepoint=1)))
def test_any_name_comes_back_from_the_page_as_it_was(name):
    families = text_string_to_metric_families(page_of([held(1, name)]))
    [sample] = next(family for family in families if family.name == "lrpilot_run_step").samples
    assert sample.labels == {"controller": "constant", "run": name, "run_id": "run-1"}


def test_the_service_counts_its_work_and_forgets_long_silent_runs(serve):
    server = serve("--idle-seconds", 2)
    run = start(server)
    for _ in range(3):
        run.step()
    with Admin(server.address) as admin, pytest.raises(lrpilot.LrpilotError):
        admin.find("nobody")
    page = server.scrape()
    shown = values(page)
    assert values(page, controller="constant", reason=run.reason) == {"decisions_total": 3}
    assert values(page, code="NOT_FOUND") == {"errors_total": 1}
    assert shown["decision_duration_seconds_count"] == 3
    assert shown["store_commit_duration_seconds_count"] == 3
    assert (shown["open_streams"], shown["store_errors_total"]) == (1, 0)
    eventually(lambda: not server.samples("lrpilot_run_step"))
    eventually(lambda: run.step() and values(server.scrape()).get("run_step") == run.decision.step)
    run.close()


def test_over_the_cap_diverging_and_then_new_runs_keep_their_series():
    runs = [held(1, loss=math.nan), held(2), held(3), held(4, silence=601)]
    page = page_of(runs, cap=2)
    assert [run.id for run in runs if values(page, run_id=run.id)] == ["run-1", "run-3"]
    assert (values(page)["live_runs"], values(page)["unreported_runs"]) == (3, 2)
    assert "run_step" not in values(page_of(runs, cap=0))


def test_a_scraper_that_hangs_holds_up_neither_decisions_nor_other_scrapes(shared_server):
    host, port = shared_server.metrics.split(":")
    with socket.create_connection((host, port)) as hung, start(shared_server) as run:
        hung.sendall(b"GET /metr")
        run.step()
        assert values(shared_server.scrape(), run_id=run.id)["run_step"] == 1
