"""`PilotLR` beside PyTorch's own schedulers, whose rates are the expected values."""

import copy
import gc
import io
import json
import math
import pickle
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lrpilot
from lrpilot.v1.service_pb2 import PRESENCE_CLOSED
from tests.support import eventually, library

torch = library("torch")
PilotLR = library("lrpilot.integrations.torch").PilotLR
stock = torch.optim.lr_scheduler
pytestmark = pytest.mark.filterwarnings("error::UserWarning")
HORIZON = 100


def optimizer_of(*rates, kind=torch.optim.SGD, **options):
    groups = [{"params": [torch.ones(3, requires_grad=True)], "lr": rate} for rate in rates]
    return kind(groups, **options)


def linear(optimizer, **arguments):
    return PilotLR(optimizer, controller="linear", horizon=HORIZON, **arguments)


def cautious(optimizer):
    """It opens far under the start rate, and rises to it in a few steps."""
    return PilotLR(optimizer, options={"warmup": 4})


def stock_linear(optimizer):
    return stock.LinearLR(optimizer, 1.0, 0.0, HORIZON)


def rates_of(optimizer):
    return [float(group["lr"]) for group in optimizer.param_groups]


def train(scheduler, steps, **signals):
    """The groups' rates after each step, in one list."""
    optimizer, rates = scheduler.optimizer, []
    for _ in range(steps):
        optimizer.step()
        scheduler.step(**signals)
        rates += rates_of(optimizer)
        assert [float(rate) for rate in scheduler.get_last_lr()] == rates_of(optimizer)
    return rates


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


USES = {
    "alone": lambda o, make: make(o),
    "after a warm-up": lambda o, make: stock.SequentialLR(
        o, [stock.LinearLR(o, 0.1, total_iters=5), make(o)], [5]
    ),
    "after a warm-up from zero": lambda o, make: stock.SequentialLR(
        o, [stock.LambdaLR(o, lambda step: step / 5), make(o)], [5]
    ),
    "before a cool-down": lambda o, make: stock.SequentialLR(
        o, [make(o), stock.ExponentialLR(o, 0.5)], [8]
    ),
    "chained first": lambda o, make: stock.ChainedScheduler([make(o), stock.StepLR(o, 3, 0.5)]),
    "chained last": lambda o, make: stock.ChainedScheduler(
        [stock.LinearLR(o, 0.1, total_iters=5), make(o)]
    ),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adagrad])
def test_it_gives_the_rates_of_pytorchs_own_linear_decay(use, kind):
    ours, theirs = (use(optimizer_of(0.1, 0.003, kind=kind), m) for m in (linear, stock_linear))
    assert rates_of(ours.optimizer) == rates_of(theirs.optimizer)
    assert train(ours, 12) == pytest.approx(train(theirs, 12))


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize("saved_at", [0, 3, 7])
@pytest.mark.parametrize("order", ["optimizer first", "scheduler first", "optimizer before made"])
def test_a_resumed_run_has_the_rates_of_an_unbroken_one(use, saved_at, order):
    def backoff(optimizer):
        return PilotLR(optimizer, controller="backoff")

    first = use(optimizer_of(0.1, 0.003), backoff)
    train(first, saved_at)
    saved = through_a_file([first.optimizer.state_dict(), first.state_dict()])
    rates = rates_of(first.optimizer)

    optimizer = optimizer_of(0.1, 0.003)
    if order == "optimizer before made":
        optimizer.load_state_dict(saved[0])
    second = use(optimizer, backoff)
    if order == "optimizer first":
        optimizer.load_state_dict(saved[0])
    second.load_state_dict(saved[1])
    if order == "scheduler first":
        optimizer.load_state_dict(saved[0])
    assert rates_of(optimizer) == rates
    assert train(second, 8) == train(first, 8)


@settings(max_examples=25)
@given(st.lists(st.sampled_from([0.0]) | st.floats(1e-8, 10), min_size=1, max_size=4).filter(any))
def test_groups_keep_their_ratios_to_the_first_positive_rate(starts):
    scheduler = linear(optimizer_of(*starts))
    assert scheduler.get_last_lr() == starts
    rates = train(scheduler, 10)[-len(starts) :]
    assert rates == pytest.approx([0.9 * start for start in starts], rel=1e-12, abs=0)
    assert next(filter(None, rates)) == scheduler.run.rate


def test_a_rise_does_not_multiply_a_rate_that_another_scheduler_set_outright():
    optimizer = optimizer_of(0.1)
    outright = stock.LambdaLR(optimizer, lambda _: 1.0)
    assert max(train(stock.ChainedScheduler([outright, cautious(optimizer)]), 10)) <= 0.1


def test_a_group_added_while_the_run_opens_cautiously_does_not_overshoot():
    scheduler = cautious(optimizer_of(0.1))
    scheduler.optimizer.add_param_group({"params": [torch.ones(3)], "lr": 0.01})
    assert train(scheduler, 10)[1::2] == pytest.approx([0.01] * 10)


def test_a_scheduler_made_twice_starts_from_the_optimizers_rate():
    optimizer = optimizer_of(0.1)
    PilotLR(optimizer, max_rate=0.001)
    assert train(linear(optimizer), 1) == [pytest.approx(0.099)]


def test_by_default_training_starts_at_the_optimizers_rates():
    scheduler = PilotLR(optimizer_of(0.1, 0.01))
    assert scheduler.get_last_lr() + train(scheduler, 2) == [0.1, 0.01] * 3


def test_going_back_to_a_checkpoint_repeats_the_rates(anywhere):
    scheduler = PilotLR(optimizer_of(1e-3), controller="kl", address=anywhere)
    kls = [0.01 * math.exp(2 * math.sin(step)) for step in range(80)]

    def follow(kls):
        return [train(scheduler, 1, kl=kl) for kl in kls]

    follow(kls[:50])
    state = json.loads(json.dumps(scheduler.state_dict()))
    first_time = follow(kls[50:])
    scheduler.load_state_dict(state)
    assert scheduler.last_epoch == 50
    assert follow(kls[50:]) == first_time


def test_a_checkpoint_between_the_update_and_the_step_keeps_the_update():
    first, second = linear(optimizer_of(0.1)), linear(optimizer_of(0.1))
    first.optimizer.step()
    second.load_state_dict(first.state_dict())
    with warnings.catch_warnings(action="ignore"):  # PyTorch has seen no update of this one.
        second.step()
    assert second.get_last_lr() == [pytest.approx(0.099)]


def test_last_epoch_goes_on_from_the_optimizers_rate():
    first = linear(optimizer_of(0.1))
    train(first, 40)
    optimizer = optimizer_of(0.1)
    optimizer.load_state_dict(first.optimizer.state_dict())
    second = linear(optimizer, last_epoch=39)
    assert second.last_epoch == 40
    assert train(second, 5) == pytest.approx(train(first, 5))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))])
def test_a_copy_goes_on_by_itself(clone):
    scheduler = linear(optimizer_of(0.1, 0.01))
    train(scheduler, 5)
    assert train(clone(scheduler), 5) == train(scheduler, 5)


@pytest.mark.parametrize(
    ("change", "message"), [({"format_version": 2}, "newer"), ({"lrs": "x"}, "damaged")]
)
def test_an_unusable_state_is_refused_and_changes_nothing(change, message):
    scheduler = linear(optimizer_of(0.1))
    with pytest.raises(lrpilot.CheckpointError, match=message):
        scheduler.load_state_dict(scheduler.state_dict() | change)
    assert train(scheduler, 1) == [pytest.approx(0.099)]


def test_bounds_hold_from_the_start_and_after_loading():
    state = linear(optimizer_of(0.1, 0.01)).state_dict()
    scheduler = linear(optimizer_of(0.1, 0.01), max_rate=0.05)
    assert rates_of(scheduler.optimizer) == pytest.approx([0.05, 0.005])
    scheduler.load_state_dict(state)
    assert rates_of(scheduler.optimizer) == pytest.approx([0.05, 0.005])


def test_a_tensor_rate_is_changed_in_place():
    rate = torch.tensor(0.1)
    scheduler = linear(optimizer_of(rate))
    state, before = scheduler.state_dict(), scheduler.get_last_lr()
    train(scheduler, 50)
    assert float(rate) == pytest.approx(0.05)
    assert float(before[0]) == pytest.approx(0.1)
    scheduler.load_state_dict(through_a_file(state))
    assert float(rate) == pytest.approx(0.1)


def test_a_group_added_later_follows_from_its_own_rate_and_resumes():
    scheduler = linear(optimizer_of(0.1))
    train(scheduler, 50)
    scheduler.optimizer.add_param_group({"params": [torch.ones(3)], "lr": 0.01})
    assert train(scheduler, 25)[-2:] == pytest.approx([0.025, 0.005])
    resumed = linear(optimizer_of(0.1, 0.01))
    resumed.load_state_dict(scheduler.state_dict())
    assert train(resumed, 3) == train(scheduler, 3)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.filterwarnings("ignore:Detected call")
def test_an_update_that_the_gradient_scaler_skips_does_not_advance_the_run(fused):
    optimizer = optimizer_of(0.1, kind=torch.optim.Adam, fused=fused)
    scheduler, scaler = linear(optimizer), torch.amp.GradScaler("cpu")
    steps = []
    for factor in (math.inf, 1.0, math.nan, 1.0):
        optimizer.zero_grad()
        loss = optimizer.param_groups[0]["params"][0].sum() * factor
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        scheduler.step(loss=loss)
        steps.append(scheduler.run.decision.step)
    assert steps == [0, 1, 1, 2]
    assert rates_of(optimizer) == [pytest.approx(0.098)]


def test_eight_calls_after_one_update_make_one_decision(address, observations):
    scheduler = linear(optimizer_of(0.1), address=address)
    scheduler.optimizer.step()
    for _ in range(8):
        scheduler.step()
        assert scheduler.get_lr() == [pytest.approx(0.099)]
    scheduler.close()
    assert len(observations(scheduler.run.id)) == scheduler.last_epoch == 1


def test_a_scheduler_that_never_sees_an_update_says_so_once(caplog):
    scheduler = linear(optimizer_of(0.1))
    for _ in range(2000):
        scheduler.step()
    assert caplog.text.count("no optimizer.step()") == 1


@pytest.mark.parametrize("broken", [math.nan, math.inf])
def test_a_broken_gradient_lowers_the_rate_and_is_then_forgotten(broken):
    scheduler = PilotLR(optimizer_of(0.1), learner="supervised")
    (weights,) = scheduler.optimizer.param_groups[0]["params"]
    weights.grad = torch.zeros(3)
    assert train(scheduler, 5, loss=torch.tensor(broken))[-1] == 0.1
    assert train(scheduler, 1, gradient=torch.full((3,), broken)) == [0.05]
    assert "finite" in scheduler.reason
    assert train(scheduler, 50)[-1] == 0.1
    assert "finite" not in scheduler.reason


def test_it_reports_the_parameters_the_held_signals_and_the_rate_used(address, observations):
    optimizer = optimizer_of(0.5)
    weights = optimizer.param_groups[0]["params"][0]
    weights.grad = torch.tensor([3.0, 4.0, 0.0])
    pilot = PilotLR(optimizer, controller="constant", address=address)
    scheduler = stock.ChainedScheduler([pilot, stock.ExponentialLR(optimizer, 0.5)])
    pilot.report(loss=weights.sum())
    train(scheduler, 2)
    first, second = observations(pilot.run.id)
    assert (first.loss, second.HasField("loss")) == (3, False)
    assert (first.applied_rate, second.applied_rate) == (0.5, 0.25)
    assert second.moved == 0.25 * 5


def test_the_optimizers_parameters_do_not_mix_with_the_trainers_own():
    scheduler = linear(optimizer_of(0.1))
    train(scheduler, 1, params=[1.0])
    assert train(scheduler, 1) == [pytest.approx(0.098)]


def grow(groups):
    groups[0]["params"][0].data = torch.ones(5)


def replace(groups):
    groups[0]["params"] = [torch.ones(2, 2, requires_grad=True) for _ in range(2)]


@pytest.mark.parametrize("surgery", [grow, replace, list.pop, lambda groups: groups.pop(0)])
@pytest.mark.parametrize("rates", [(0.1, 0.01), (0.0, 0.1)])
def test_the_model_may_change_shape_during_training(surgery, rates):
    def rates_under(make):
        scheduler = make(optimizer_of(*rates))
        train(scheduler, 3)
        surgery(scheduler.optimizer.param_groups)
        return train(scheduler, 3)

    assert rates_under(linear) == pytest.approx(rates_under(stock_linear))


def test_an_endless_horizon_is_none():
    assert PilotLR(optimizer_of(0.1), horizon=math.inf).run.horizon is None


def test_complex_and_lazy_parameters_are_reported():
    lazy = torch.nn.LazyLinear(2)
    parameters = [*lazy.parameters(), torch.ones(2, dtype=torch.complex64, requires_grad=True)]
    scheduler = PilotLR(torch.optim.SGD(parameters, 0.1), controller="slope", options={"sigma": 1})
    lazy(torch.ones(3))
    assert train(scheduler, 2) == [0.1, 0.1]


def test_a_compiled_update_takes_new_rates_without_recompiling():
    optimizer = optimizer_of(torch.tensor(0.1), kind=torch.optim.Adam)
    optimizer.param_groups[0]["params"][0].grad = torch.ones(3)
    scheduler, graphs = linear(optimizer), []

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph.forward)
    def update():
        optimizer.step()
        scheduler.step()

    counts = [update() or len(graphs) for _ in range(12)]
    assert counts[2] == counts[-1] > 0
    assert rates_of(optimizer) == [pytest.approx(0.088)]


def test_mistakes_in_a_call_are_named_and_cost_no_step():
    scheduler = linear(optimizer_of(0.1))
    scheduler.optimizer.step()
    with pytest.raises(lrpilot.InvalidInputError, match="loss=loss"):
        scheduler.step(0.5)
    with pytest.raises(TypeError, match="'los'"):
        scheduler.step(los=0.5)
    with pytest.raises(lrpilot.InvalidInputError, match="loss must be"):
        scheduler.step(loss=torch.ones(2))
    scheduler.step()
    assert scheduler.run.decision.step == 1


def test_the_run_is_closed_when_its_scheduler_is_dropped(address, admin):
    scheduler = linear(optimizer_of(0.1), address=address)
    train(scheduler, 1)
    run_id = scheduler.run.id
    del scheduler
    gc.collect()
    assert eventually(lambda: admin.find(run_id).presence == PRESENCE_CLOSED)


OWN_SCHEDULES = {
    "one cycle": lambda o: stock.OneCycleLR(o, 0.1, total_steps=HORIZON),
    "chainable": lambda o: stock.CosineAnnealingLR(o, 30),
    "from zero": lambda o: stock.LambdaLR(o, lambda step: min(step / 5, 1)),
}


@pytest.mark.parametrize("schedule", OWN_SCHEDULES.values(), ids=OWN_SCHEDULES)
@pytest.mark.parametrize("made_first", [False, True])
def test_advice_leaves_the_trainers_schedule_as_it_is(schedule, made_first):
    def trained(advise):
        optimizer = optimizer_of(1e-4, 3e-4, kind=torch.optim.Adam)
        own = None if made_first else schedule(optimizer)
        pilot = PilotLR(optimizer, advise=True, max_rate=2e-4) if advise else None
        optimizer.param_groups[0]["lr"] *= 0.9
        own, rates = own or schedule(optimizer), []
        for step in range(20):
            optimizer.step()
            own.step()
            if pilot:
                pilot.step(kl=1e-6)
                if step == 9:
                    pilot.load_state_dict(through_a_file(pilot.state_dict()))
                assert step < 2 or pilot.metrics()["lrpilot/advice"] == pilot.advice > 0
            rates += rates_of(optimizer)
        return rates

    assert trained(advise=True) == trained(advise=False)


def test_an_advised_checkpoint_hands_over_to_a_scheduler_that_steers():
    optimizer = optimizer_of(1e-4, 2e-4)
    own, advising = stock.StepLR(optimizer, 3, 0.1), PilotLR(optimizer, advise=True)
    for _ in range(5):
        optimizer.step()
        own.step()
        advising.step(kl=1e-6)
    steering = PilotLR(optimizer_of(1e-4, 2e-4))
    steering.load_state_dict(advising.state_dict())
    rates = train(steering, 2, kl=1e-6)
    assert rates == pytest.approx([1.1e-5, 2.2e-5, 1.21e-5, 2.42e-5])
