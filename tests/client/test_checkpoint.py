import copy
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

import lrpilot
from lrpilot.admin import Admin
from lrpilot.v1.service_pb2 import PRESENCE_CLOSED
from tests.support.trainers import Trainer, settings, undisturbed
from tests.support.wire import history


@pytest.fixture(scope="module")
def state():
    with lrpilot.start(**settings("slope")) as run:
        Trainer().rates(run, 50)
        return run.state_dict()


def test_loading_rewinds_a_run_as_a_new_branch(address):
    name, trainer = uuid.uuid4().hex, Trainer()
    with lrpilot.start(name, **settings("slope"), address=address) as run:
        trainer.rates(run, 50)
        first_id, saved, at_save = run.id, run.state_dict(), copy.deepcopy(trainer)
        expected = trainer.rates(run, 30)
        run.load_state_dict(saved)
        run.load_state_dict(run.state_dict())
        assert at_save.rates(run, 30) == expected
    branch = Admin(address).find(name)
    assert (branch.run_id, branch.parent_id, branch.parent_step) == (run.id, first_id, 50)
    assert [past.decision.step for past in history(address, run.id)] == list(range(51, 81))
    assert len(history(address, first_id)) == 80
    assert [info.presence for info in Admin(address).runs(name=name)] == [PRESENCE_CLOSED] * 2


def test_a_checkpoint_moves_to_another_server(address, serve):
    trainer = Trainer(kl=False)
    with lrpilot.start(**settings("slope"), address=address) as run:
        rates = trainer.rates(run, 200)
    with lrpilot.start(rate=1.0, resume=run.state_dict(), address=serve().address) as run:
        assert rates + trainer.rates(run, 50) == undisturbed("slope", 250)


def test_a_new_horizon_and_new_bounds_apply_on_resume():
    with lrpilot.start(rate=1.0, controller="linear", horizon=4) as run:
        run.step()
    assert lrpilot.start(rate=1.0, horizon=10, resume=run.state_dict()).step() == 0.8
    capped = lrpilot.start(rate=1.0, max_rate=0.3, resume=run.state_dict())
    assert [capped.rate, capped.step(), capped.step()] == [0.3, 0.3, 0.25]


def test_the_state_does_not_grow_with_the_run():
    with lrpilot.start(**settings("slope")) as run:
        Trainer().rates(run, 20_000)
        assert len(str(run.state_dict())) < 25_000


@given(st.data())
def test_any_changed_character_is_refused(state, data):
    text = state["data"]
    at = data.draw(st.integers(0, len(text) - 5))
    other = data.draw(st.sampled_from("Aa0+ é").filter(lambda c: c != text[at]))
    with pytest.raises(lrpilot.CheckpointError, match="damaged"):
        lrpilot.start(rate=1.0, resume={**state, "data": text[:at] + other + text[at + 1 :]})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda state: {**state, "format_version": 2}, "newer lrpilot"),
        (lambda state: {**state, "data": state["data"][:400]}, "damaged"),
        (lambda state: {**state, "data": None}, "damaged"),
        (lambda state: {"format_version": 1}, "lacks 'data'"),
        (lambda state: {"last_epoch": 3}, "did not come from"),
        (lambda state: "run.json", "did not come from"),
    ],
)
def test_a_bad_state_is_refused_and_the_run_goes_on(state, change, cause):
    with lrpilot.start(rate=1.0, controller="linear", horizon=4) as run:
        with pytest.raises(lrpilot.CheckpointError, match=cause):
            run.load_state_dict(change(state))
        assert run.step() == 0.75
