import numpy as np
import pytest

import lrpilot
from lrpilot.sampling import Sampler
from tests.support import library

torch = library("torch")
FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("side", [3, 500], ids=["whole", "sampled"])
def test_tensors_of_any_float_type_give_their_distance(dtype, side, address, observations):
    def filled(value):
        return torch.full((side, side), value).to(dtype).requires_grad_()

    with lrpilot.start(rate=0.1, params=filled(1.0), address=address) as run:
        run.step(params=filled(3.0), loss=torch.tensor(0.5).to(dtype).requires_grad_())
    (seen,) = observations(run.id)
    assert seen.distance == pytest.approx(2 * side)
    assert seen.loss == 0.5


def test_a_sample_is_the_same_from_any_framework_type_and_memory_order():
    rng = np.random.default_rng(0)
    shapes = ((400, 400), (8, 6, 5, 4), (), (0,), (7,))
    arrays = [np.asarray(rng.integers(-100, 100, shape), float) for shape in shapes]
    tensors = [
        torch.tensor(arrays[0].T.copy(), dtype=torch.bfloat16).t(),
        torch.tensor(arrays[1]).to(memory_format=torch.channels_last).requires_grad_(),
        torch.tensor(arrays[2], dtype=torch.bfloat16),
        torch.tensor(arrays[3]),
        arrays[4],
    ]
    sampler = Sampler(shapes)
    assert np.array_equal(sampler.take(tensors), sampler.take(arrays))


@pytest.mark.parametrize(
    "view",
    [
        lambda model: model,
        lambda model: model.parameters(),
        lambda model: model.named_parameters(),
        lambda model: dict(model.named_parameters()),
        lambda model: model.state_dict(),
    ],
)
def test_every_view_of_a_module_gives_the_move_of_its_weights(view, address, observations):
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    with lrpilot.start(rate=0.1, params=view(model), address=address) as run:
        with torch.no_grad():
            model[0].bias += 1
        model[1].num_batches_tracked += 1000
        run.step(params=view(model))
    assert observations(run.id)[0].distance == pytest.approx(2.0)


def test_gradients_may_be_missing_or_sparse(address, observations):
    table, unused = torch.nn.Embedding(3, 2, sparse=True), torch.nn.Linear(1, 1)
    table(torch.tensor([1])).sum().backward()
    grads = [p.grad for p in (*table.parameters(), *unused.parameters())]
    options = {"low": 0.01, "high": 0.1}
    with lrpilot.start(rate=0.1, controller="explore", options=options, address=address) as run:
        run.step(gradient=grads, episode_return=torch.tensor([1.0]))
    assert list(observations(run.id)[0].gradient) == [0, 0, 1, 1, 0, 0]


def test_stepping_leaves_the_parameters_and_their_graph_alone():
    weights = torch.ones(4, dtype=torch.float64, requires_grad=True)
    loss = weights.square().sum()
    with lrpilot.start(rate=0.1, params=weights, average=True) as run:
        for _ in range(3):
            run.step(params=weights, loss=loss)
    loss.backward()
    assert weights.tolist() == [1] * 4
    assert weights.grad.tolist() == [2] * 4


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(2, dtype=torch.complex64),
        lambda: torch.ones(2, device="meta"),
        lambda: torch.ones(500, 500, device="meta"),
        lambda: torch.nn.LazyLinear(2),
        lambda: iter(()),
    ],
)
def test_tensors_without_usable_values_get_one_clear_line(make):
    with lrpilot.start(rate=0.1) as run, pytest.raises(lrpilot.InvalidInputError) as refusal:
        run.step(params=make())
    assert "\n" not in str(refusal.value)
