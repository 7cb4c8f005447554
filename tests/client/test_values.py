"""`Run.step` takes numbers, arrays and tensors as they come. Each framework's are tested apart."""

import collections
import fractions
import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import lrpilot
from lrpilot.values import arrays_of, flatten, scalar

Pair = collections.namedtuple("Pair", "weight bias")


def read(value, name="params"):
    return flatten(arrays_of(value, name)[0]).tolist()


@pytest.mark.parametrize(
    "number",
    [2, 2.0, fractions.Fraction(2), np.float16(2), np.longdouble(2), np.int8(2), np.array([2.0])],
)
def test_any_kind_of_number_is_a_float(number):
    assert isinstance(scalar(number, "loss"), float)
    assert scalar(number, "loss") == 2.0


@pytest.mark.parametrize(
    "value", ["2", b"2", np.array("2"), 2j, np.complex64(2), np.ones(2), [], 10**400, object()]
)
def test_what_is_not_one_real_number_is_refused_by_name(value):
    with pytest.raises(lrpilot.InvalidInputError, match="loss must be one real number"):
        scalar(value, "loss")


@pytest.mark.parametrize(
    "make",
    [
        lambda: [1, 2, 3, 4],
        lambda: [[1.0, 2.0], [3.0, 4.0]],
        lambda: range(1, 5),
        lambda: np.array([1, 2, 3, 4], np.uint8),
        lambda: np.array([1, 2, 3, 4], np.float16),
        lambda: np.array([1, 2, 3, 4], np.longdouble),
        lambda: np.array([1, 2, 3, 4], ">f4"),
        lambda: np.array([[1.0, 3.0], [2.0, 4.0]]).T,
        lambda: np.arange(4.0, 0.0, -1.0)[::-1],
        lambda: np.ma.array([1.0, 2.0, 3.0, 4.0]),
        lambda: (np.array([1.0, 2.0]), None, np.float32(3), 4, np.empty((0, 3))),
        lambda: (np.array([x]) for x in (1.0, 2.0, 3.0, 4.0)),
        lambda: {"b": np.array([3.0, 4.0]), "a": {"y": 2.0, "x": np.array(1.0)}},
        lambda: {"b": np.array([3.0, 4.0]), "a": np.array([1.0, 2.0])}.items(),
        lambda: {"a": np.array([1.0, 2.0]), "b": np.array([3.0, 4.0])}.values(),
        lambda: Pair(np.array([1.0, 2.0, 3.0]), 4.0),
        lambda: {"count": np.array(99), "mask": np.ones(2, bool), "w": np.arange(1.0, 5.0)},
    ],
)
def test_every_nesting_and_type_gives_the_same_values(make):
    assert read(make()) == [1.0, 2.0, 3.0, 4.0]


def test_integers_in_a_context_count():
    assert read([np.array([1, 2]), np.array([0.5])], "context") == [1.0, 2.0, 0.5]


def cyclic():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    "value",
    ["abc", ["a"], {1.0, 2.0}, object(), np.ones(2, complex), np.array([None]), 10**400, cyclic()],
    ids=lambda value: type(value).__name__,
)
def test_unusable_params_are_refused_by_name_and_cost_no_step(value):
    with lrpilot.start(rate=0.1) as run:
        with pytest.raises(lrpilot.InvalidInputError, match="params"):
            run.step(params=value)
        run.step(params=[1.0])
        assert run.decision.step == 1


def test_an_average_has_a_gap_where_params_had_no_floats():
    with lrpilot.start(rate=0.1, average=True) as run:
        run.step(params={"count": np.array(7), "layers": [None, np.array([1.5])]})
        state = run.state_dict()
    with lrpilot.start(rate=0.1, resume=state) as run:
        assert run.average == {"count": None, "layers": [None, [1.5]]}


leaves = arrays.arrays(
    arrays.floating_dtypes(),
    arrays.array_shapes(min_dims=0, min_side=0, max_side=3),
    elements={"allow_nan": False},
)


@given(st.lists(leaves, max_size=4))
def test_flattening_keeps_every_value_in_order_and_shares_no_memory(parts):
    values = flatten(arrays_of(parts, "params")[0])
    assert values.tolist() == [float(x) for part in parts for x in part.flat]
    assert not any(np.shares_memory(values, part) for part in parts)


def test_a_nan_is_passed_on_for_the_controller_to_judge():
    assert math.isnan(scalar(np.float32("nan"), "loss"))


def test_importing_and_stepping_load_no_framework():
    program = (
        "import sys, lrpilot, lrpilot.integrations;"
        "lrpilot.start(rate=0.1).step(params={'w': [[1.0], [2.0]]}, loss=1);"
        "print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "numpy" in loaded
    assert not loaded & {"torch", "jax", "stable_baselines3", "gymnasium", "sklearn", "numba"}
