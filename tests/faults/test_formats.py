"""What users stored in earlier formats still opens. The fixtures are never made again."""

import json
import shutil

import numpy as np
import pytest

import lrpilot
from lrpilot.admin import Admin
from lrpilot.v1.service_pb2 import PRESENCE_CLOSED
from tests.support import ROOT, library
from tests.support.trainers import Trainer
from tests.support.wire import step, stored_rates

FIXTURES = ROOT / "tests/fixtures"
# By controller; "branch" resumed the slope run and reported PARAMS 40 times.
RUNS = json.loads((FIXTURES / "store-v1.json").read_text())
CHECKPOINTS = json.loads((FIXTURES / "checkpoints-v1.json").read_text())
# By what `auto` was doing, from a start rate of 0.001 or under.
AUTO = json.loads((FIXTURES / "auto-checkpoints-v1.json").read_text())
AUTO_2, AUTO_3 = (
    json.loads((FIXTURES / f"auto-checkpoints-v{n}.json").read_text()) for n in (2, 3)
)
INTEGRATIONS = json.loads((FIXTURES / "integrations-v1.json").read_text())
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
    assert run.decision.settled_since < 1800
    assert theta == pytest.approx([3] * 4, abs=0.1)


def assert_no_jump(before, rates):
    changes = np.divide(rates, [before, *rates[:-1]])
    assert 0.85 < changes.min() <= changes.max() < 1.11


@pytest.mark.parametrize(("phase", "report"), [("kl", {"kl": 0.02}), ("loss", {"loss": 0.003})])
def test_a_version_1_auto_run_keeps_the_rate_that_it_had_found(phase, report):
    run = lrpilot.start(rate=9.0, resume=AUTO[phase]["state"])
    assert_no_jump(AUTO[phase]["rate"], [run.step(**report) for _ in range(3)])


@pytest.mark.parametrize("saved", [*AUTO_2.values(), *AUTO_3.values()], ids=[*AUTO_2, *AUTO_3])
def test_a_later_auto_checkpoint_goes_on_from_its_rate(saved):
    run = lrpilot.start(rate=9.0, resume=saved["state"])
    assert (run.rate, run.reason) == (saved["rate"], saved["reason"])
    first = run.step(**saved["report"])
    again = lrpilot.start(rate=9.0, resume=run.state_dict())
    rates = [run.step(**saved["report"]) for _ in range(3)]
    assert_no_jump(saved["rate"], [first, *rates])
    assert [again.step(**saved["report"]) for _ in range(3)] == rates


def test_stored_auto_runs_go_on_from_their_rates(serve, tmp_path):
    server = serve(store=shutil.copy(FIXTURES / "auto-store-v3.db", tmp_path))
    for saved in AUTO_3.values():
        rates = stored_rates(server.address, saved["id"])
        assert (len(rates), rates[-1]) == (saved["step"], saved["rate"])
        report = {"moved": 0, "distance": 0} if "params" in saved["report"] else saved["report"]
        answers = [step(server.stub(), saved["id"], saved["step"] + n, **report) for n in (1, 2, 3)]
        assert_no_jump(saved["rate"], [answer.rate for answer in answers])


def test_a_linear_run_keeps_its_average():
    saved = AUTO_3["decaying"]
    run = lrpilot.start(rate=9.0, resume=saved["state"])
    run.step(params=[100.0] * 4)
    count = saved["step"] - saved["settled_since"] + 1
    assert run.average == pytest.approx((np.array(saved["average"]) * count + 100) / (count + 1))


def test_a_finished_run_is_lifted_by_a_longer_horizon():
    run = lrpilot.start(rate=9.0, resume=AUTO_3["finished"]["state"], horizon=2000)
    assert run.step(loss=1e-3) >= 1e-5


def test_a_run_that_its_loss_had_raised_is_told_to_declare_and_can(caplog):
    saved = AUTO_3["raised by loss"]
    run = lrpilot.start(rate=9.0, resume=saved["state"])
    assert {run.step(loss=1.0) for _ in range(20)} == {saved["rate"]}
    assert caplog.text.count("learner=") == 1
    run, theta = lrpilot.start(rate=9.0, resume=saved["state"], learner="supervised"), np.zeros(3)
    rates = [run.step(params=(theta := theta - run.rate), gradient=np.ones(3)) for _ in range(100)]
    assert_no_jump(saved["rate"] * (1 - saved["step"] / 1000), rates)  # It joins the decay.
    assert rates[-1] > 2 * saved["rate"]


def test_a_version_1_scheduler_goes_on_from_its_rate():
    torch, saved = library("torch"), INTEGRATIONS["PilotLR"]
    optimizer = torch.optim.SGD([torch.ones(3, requires_grad=True)], 1e-5)
    scheduler = library("lrpilot.integrations.torch").PilotLR(optimizer, horizon=1000)
    scheduler.load_state_dict(saved)
    optimizer.step()
    scheduler.step(loss=1.0)
    assert scheduler.get_last_lr() == pytest.approx(saved["lrs"])


def test_a_version_1_callback_state_goes_on_from_its_rate():
    saved = INTEGRATIONS["PilotCallback"]
    model = library("stable_baselines3").PPO(
        "MlpPolicy", "CartPole-v1", saved["rate"], n_steps=32, batch_size=32, n_epochs=2
    )
    model.lrpilot_state, model.num_timesteps = saved, 32 * saved["step"]
    callback = library("lrpilot.integrations.sb3").PilotCallback()
    model.learn(32, callback=callback, reset_num_timesteps=False)
    assert callback.run.decision.step == saved["step"] + 1
    assert saved["rate"] / 3.01 < callback.run.rate < saved["rate"] * 3.01
