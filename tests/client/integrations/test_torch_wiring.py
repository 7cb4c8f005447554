"""A miswired `PilotLR` says so once, a sound one says nothing, and neither leaks or stalls."""

import copy
import math
import pickle

import pytest

import lrpilot
from tests.support import library

torch = library("torch")
PilotLR = library("lrpilot.integrations.torch").PilotLR
broadcast_device = library("lrpilot.integrations.ranks").broadcast_device
stock = torch.optim.lr_scheduler


def optimizer_of(rate=0.1):
    weights = torch.ones(3, requires_grad=True)
    weights.grad = torch.ones(3)
    return torch.optim.SGD([weights], rate)


def warnings_of(caplog):
    return [record.message for record in caplog.records]


@pytest.mark.parametrize("schedule", [lambda t: 0.1, lambda t: 0.1 * (1 - t / 400)])
@pytest.mark.parametrize("controller", ["linear", "kl"])
def test_a_rate_that_the_trainer_overwrites_is_named_once(schedule, controller, caplog):
    scheduler = PilotLR(optimizer := optimizer_of(), controller=controller, horizon=100, max_rate=1)
    for t in range(10):
        optimizer.param_groups[0]["lr"] = schedule(t)
        optimizer.step()
        scheduler.step(kl=1.0)
    (warning,) = warnings_of(caplog)
    assert "overwrites" in warning


@pytest.mark.parametrize(
    "other",
    [
        lambda o: stock.LinearLR(o, 0.01, total_iters=30),
        lambda o: stock.ExponentialLR(o, 0.98),
        lambda o: stock.StepLR(o, 10, 0.5),
        lambda o: stock.CosineAnnealingLR(o, 100),
    ],
)
@pytest.mark.parametrize("arguments", [{"controller": "linear"}, {"learner": "supervised"}])
def test_a_chained_scheduler_is_no_fault(other, arguments, caplog):
    optimizer = optimizer_of()
    both = stock.ChainedScheduler([PilotLR(optimizer, horizon=100, **arguments), other(optimizer)])
    for _ in range(100):
        optimizer.step()
        both.step()
    assert not caplog.records


@pytest.mark.parametrize(
    ("arguments", "horizon", "early", "late"),
    [
        ({"learner": "supervised"}, 100, 1, 1),
        ({"controller": "linear"}, 100, 0, 1),
        ({"learner": "supervised"}, 5, 0, 0),
        ({"controller": "linear"}, 5, 0, 0),
    ],
)
def test_a_horizon_in_updates_stepped_once_an_epoch_is_named(
    arguments, horizon, early, late, caplog
):
    scheduler = PilotLR(optimizer := optimizer_of(), horizon=horizon, **arguments)
    for _ in range(5):
        for _ in range(20):
            optimizer.step()
        scheduler.step()
        assert len(caplog.records) == early
    scheduler.close()
    assert caplog.text.count("after every update") == len(caplog.records) == late


@pytest.mark.parametrize(
    ("horizon", "updates", "warnings"), [(100, 100, 1), (100, 0, 0), (None, 0, 0)]
)
def test_a_scheduler_that_is_never_stepped_says_so_if_there_was_training(
    horizon, updates, warnings, caplog
):
    scheduler = PilotLR(optimizer := optimizer_of(), horizon=horizon)
    for _ in range(updates):
        optimizer.step()
    scheduler.close()
    assert len(caplog.records) == warnings


def test_a_scheduler_on_another_optimizer_is_named_within_100_steps(caplog):
    trains = optimizer_of()
    scheduler = PilotLR(torch.optim.SGD(trains.param_groups[0]["params"], 0.1))
    for _ in range(100):
        trains.step()
        scheduler.step()
    (warning,) = warnings_of(caplog)
    assert "no optimizer.step()" in warning


def test_a_step_for_each_of_128_micro_batches_is_no_fault(caplog):
    scheduler = PilotLR(optimizer := optimizer_of(), learner="supervised")
    for t in range(1, 257):
        if t % 128 == 0:
            optimizer.step()
        scheduler.step()
    assert (scheduler.run.decision.step, caplog.records) == (2, [])


@pytest.mark.parametrize("kind", [float, torch.tensor])
@pytest.mark.parametrize("call", ["report", "step"])
def test_the_loss_of_an_update_is_the_mean_of_its_micro_batches(kind, call, address, observations):
    scheduler = PilotLR(optimizer := optimizer_of(), controller="constant", address=address)
    for losses in ([1.0, 2.0, 3.0, 10.0], [math.inf, 5.0, 7.0]):
        for loss in losses[:-1]:
            getattr(scheduler, call)(loss=kind(loss))
        optimizer.step()
        scheduler.step(loss=kind(losses[-1]))
    scheduler.close()
    assert [seen.loss for seen in observations(scheduler.run.id)] == [4, 6]


def test_a_pickle_holds_no_token_and_takes_that_of_its_new_process(address, monkeypatch):
    endpoint = lrpilot.Endpoint(address, token="the-secret-token")
    scheduler = PilotLR(optimizer_of(), address=endpoint)
    pickled = pickle.dumps(scheduler)
    assert b"the-secret-token" not in pickled
    assert copy.deepcopy(scheduler).driver.arguments["address"] == endpoint
    monkeypatch.setenv("LRPILOT_TOKEN", "another")
    taken = pickle.loads(pickled).driver.arguments["address"]
    assert taken == lrpilot.Endpoint(address, token="another")


class DeviceReads(torch.overrides.TorchFunctionMode):
    """Counts the calls that would make the host wait for an accelerator."""

    READS = ("item", "tolist", "numpy", "cpu", "__float__", "__int__", "__bool__", "__array__")

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.calls.append(function.__name__)
        return function(*args, **(kwargs or {}))

    @property
    def count(self):
        assert "take" not in self.calls, "MPS has no kernel for it"
        return sum(name in self.READS for name in self.calls)


def convolutions(width, dtype):
    layers = torch.nn.Sequential(*(torch.nn.Conv2d(width, width, 3) for _ in range(4)))
    layers = layers.to(dtype=dtype, memory_format=torch.channels_last)
    for parameter in layers.parameters():
        parameter.grad = torch.ones_like(parameter)
    return layers


@pytest.mark.parametrize("width", [2, 64], ids=["whole", "sampled"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("learner", ["supervised", "on-policy"])
@pytest.mark.parametrize("kind", [float, torch.tensor], ids=["float rates", "tensor rates"])
def test_a_step_reads_from_the_device_once(width, dtype, learner, kind):
    class Idle(torch.optim.Optimizer):
        def step(self):
            pass

    model = convolutions(width, dtype)
    groups = [{"params": half.parameters(), "lr": kind(1e-3)} for half in (model[:2], model[2:])]
    scheduler = PilotLR(optimizer := Idle(groups, {}), learner=learner, horizon=10)
    for _ in range(3):
        with DeviceReads() as reads:
            scheduler.report(loss=torch.tensor(2.0))
            optimizer.step()
            scheduler.step(loss=torch.tensor(1.0, dtype=dtype), kl=torch.tensor(0.01))
        assert reads.count == 1
        model[0].bias.grad = None


@pytest.mark.parametrize("width", [2, 64], ids=["whole", "sampled"])
def test_a_plain_step_reads_from_the_device_once(width):
    model = convolutions(width, torch.float32)
    run, gradient = (
        lrpilot.start(rate=0.1, learner="supervised"),
        [p.grad for p in model.parameters()],
    )
    with DeviceReads() as reads:
        run.step(params=model, gradient=gradient, loss=torch.ones(()), eval_loss=torch.ones(1))
    assert reads.count == 1


@pytest.mark.parametrize(
    ("backends", "own", "expected"),
    [
        ("cuda:nccl", "cuda:3", "cuda:3"),
        ("cuda:nccl", "cpu", "cuda"),
        ("cpu:gloo,cuda:nccl", "cuda:3", "cpu"),
    ],
)
def test_the_rate_is_broadcast_from_a_device_that_the_backend_serves(backends, own, expected):
    assert broadcast_device(backends, torch.device(own)) == torch.device(expected)
