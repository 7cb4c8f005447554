"""`PilotLR` takes a supervised run's gradients itself."""

import copy

import pytest

import lrpilot
from tests.support import library

torch = library("torch")
PilotLR = library("lrpilot.integrations.torch").PilotLR
START, UPDATES = 1e-4, 150


def setting(**options):
    torch.manual_seed(0)
    layers = torch.nn.Linear(4, 16), torch.nn.BatchNorm1d(16), torch.nn.Tanh()
    model = torch.nn.Sequential(*layers, torch.nn.Linear(16, 1))
    return model, torch.optim.Adam(model.parameters(), START, **options)


def loss_of(model, t):
    x = 10 * torch.randn(32, 4, generator=torch.Generator().manual_seed(t))
    return (model(x) - (x[:, :1] / 10).sin()).square().mean()


def train(model, scheduler, steps=range(UPDATES), clear="last", sign=1, parts=1):
    optimizer, rates = scheduler.optimizer, []
    for t in steps:
        for _ in range(parts):
            (sign * (loss := loss_of(model, t)) / parts).backward()
        optimizer.step()
        if clear != "last":
            optimizer.zero_grad(set_to_none=clear == "to None")
        scheduler.step(loss=loss)
        optimizer.zero_grad()
        rates += scheduler.get_last_lr()
    return rates


def piloted(learner="supervised", **options):
    model, optimizer = setting(**options)
    return model, PilotLR(optimizer, learner=learner, horizon=UPDATES)


@pytest.fixture(scope="module")
def expected():
    """From a loop that reports by hand, with the BatchNorm's buffers among its parameters."""
    (model, optimizer), rates = setting(), []
    run = lrpilot.start(rate=START, learner="supervised", horizon=UPDATES)
    for t in range(UPDATES):
        optimizer.zero_grad()
        loss_of(model, t).backward()
        optimizer.step()
        rates.append(
            run.step(params=model.state_dict(), gradient=[p.grad for p in model.parameters()])
        )
        optimizer.param_groups[0]["lr"] = run.rate
    assert max(rates) > 10 * START
    return pytest.approx(rates, rel=1e-4)


@pytest.mark.parametrize("clear", ["last", "to None", "in place"])
def test_the_rates_are_the_same_wherever_zero_grad_is_called(clear, expected, caplog):
    assert train(*piloted(), clear=clear) == expected
    assert not caplog.records


def test_an_optimizer_that_maximizes_gets_the_same_rates(expected):
    assert train(*piloted(maximize=True), sign=-1) == expected


def test_micro_batches_count_as_one_gradient(expected):
    assert train(*piloted(), parts=2) == expected


def test_a_checkpoint_resumes_to_the_same_rates(expected):
    model, scheduler = piloted()
    rates = train(model, scheduler, range(40))
    states = copy.deepcopy([x.state_dict() for x in (model, scheduler.optimizer, scheduler)])
    model, scheduler = piloted()
    for part, state in zip((model, scheduler.optimizer, scheduler), states, strict=True):
        part.load_state_dict(state)
    assert rates + train(model, scheduler, range(40, UPDATES)) == expected


@pytest.mark.parametrize("learner", [None, "unknown", "network"])
def test_an_undeclared_trainer_is_never_raised_and_is_told_once(learner, caplog):
    model, scheduler = piloted(learner)
    assert {*scheduler.get_last_lr(), *train(model, scheduler, range(100))} == {START}
    assert caplog.text.count("learner=") == 1


def test_sparse_frozen_and_added_parameters_are_all_read():
    table, frozen = torch.nn.Embedding(3000, 8, sparse=True), torch.ones(8)
    optimizer = torch.optim.SGD([table.weight, frozen], 1e-3)
    scheduler = PilotLR(optimizer, learner="supervised")
    for t in range(120):
        if t == 20:
            optimizer.add_param_group({"params": [torch.ones(2, requires_grad=True)]})
        optimizer.zero_grad()
        table(torch.arange(500)).square().sum().backward()
        optimizer.step()
        scheduler.step()
    assert scheduler.run.rate > 3e-3


def test_a_finished_run_goes_on_to_the_longer_horizon_of_the_scheduler_that_loads_it():
    model, finished = piloted()
    train(model, finished)
    longer = PilotLR(finished.optimizer, learner="supervised", horizon=3 * UPDATES)
    longer.load_state_dict(finished.state_dict())
    assert longer.run.horizon == 3 * UPDATES
    assert min(train(model, longer, range(50))) > START
