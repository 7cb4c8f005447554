"""What users stored in earlier formats still opens. The fixtures are never made again."""

import json
import shutil

import numpy as np
import pytest

import lrpilot
from lrpilot.admin import Admin
from lrpilot.v1.service_pb2 import PRESENCE_CLOSED
from tests.support import ROOT
from tests.support.trainers import Trainer
from tests.support.wire import step, stored_rates

FIXTURES = ROOT / "tests/fixtures"
# By controller; "branch" resumed the slope run and reported PARAMS 40 times.
RUNS = json.loads((FIXTURES / "store-v1.json").read_text())
CHECKPOINTS = json.loads((FIXTURES / "checkpoints-v1.json").read_text())
# By what `auto` was doing, from a start rate of 0.001 or under.
AUTO = json.loads((FIXTURES / "auto-checkpoints-v1.json").read_text())
AUTO_2 = json.loads((FIXTURES / "auto-checkpoints-v2.json").read_text())
PARAMS = [0.2, 1.5]


def test_a_version_1_store_opens_whole_and_its_runs_go_on(serve, tmp_path):
    server = serve(store=shutil.copy(FIXTURES / "store-v1.db", tmp_path))
    report = {"distance": 1, "kl": 0.01, "episode_return": 0, "gradient": PARAMS}
    next_rates = {}
    for name, run in RUNS.items():
        assert stored_rates(server.address, run["id"]) == run["rates"]
        if name != "branch":
            next_rates[name] = step(server.stub(), run["id"], len(run["rates"]) + 1, **report).rate
    assert min(next_rates.values()) > 0
    assert next_rates["linear"] == pytest.approx(0.1 * (1 - 6 / 600))
    assert next_rates["constant"] == 0.25, "it was pinned"
    branch = Admin(server.address).find("slope")
    assert (branch.parent_id, branch.presence) == (RUNS["slope"]["id"], PRESENCE_CLOSED)


@pytest.mark.parametrize("controller", CHECKPOINTS)
def test_a_version_1_checkpoint_resumes(controller):
    saved = CHECKPOINTS[controller]
    with lrpilot.start(rate=9.0, resume=saved["state"]) as run:
        assert (run.rate, run.decision.step) == (saved["rate"], saved["step"])
        assert 0 < Trainer().rates(run, 1)[0] < 1


def test_a_version_1_checkpoint_keeps_its_anchor_window_and_average():
    with lrpilot.start(rate=9.0, resume=CHECKPOINTS["slope"]["state"]) as run:
        assert run.average.tolist() == CHECKPOINTS["slope"]["average"]
        assert [run.step(params=PARAMS) for _ in range(40)] == RUNS["branch"]["rates"]


@pytest.mark.parametrize("phase", ["searching", "decaying"])
def test_a_version_1_auto_run_steered_by_motion_goes_on_to_a_good_end(phase):
    saved, rng = AUTO[phase], np.random.default_rng(1)
    run, theta = lrpilot.start(rate=9.0, resume=saved["state"]), np.array(saved["params"])
    assert (run.rate, run.reason) == (saved["rate"], saved["reason"])
    while run.decision.step < 1999:
        theta += run.rate * (rng.normal(3, 1, 4) - theta)
        run.step(params=theta)
    assert run.reason == "settled: decaying"
    assert theta == pytest.approx([3] * 4, abs=0.1)


@pytest.mark.parametrize(("phase", "report"), [("kl", {"kl": 0.02}), ("loss", {"loss": 0.003})])
def test_a_version_1_auto_run_keeps_the_rate_that_it_had_found(phase, report):
    run = lrpilot.start(rate=9.0, resume=AUTO[phase]["state"])
    assert run.step(**report) == pytest.approx(AUTO[phase]["rate"], rel=0.05)


@pytest.mark.parametrize("phase", AUTO_2)
def test_a_version_2_auto_run_goes_on_as_it_would_have(phase):
    saved = AUTO_2[phase]
    run = lrpilot.start(rate=9.0, resume=saved["state"])
    assert (run.rate, run.reason) == (saved["rate"], saved["reason"])
    rates = [run.step(**saved["report"]) for _ in saved["next_rates"]]
    assert rates == pytest.approx(saved["next_rates"])
