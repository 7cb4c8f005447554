import tracemalloc
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lrpilot
from lrpilot.sampling import EXACT_UP_TO, Sampler

SHAPES = ((600, 500), (500,), (), (0, 4), (20, 30, 40))


def model(seed=0, shapes=SHAPES):
    rng = np.random.default_rng(seed)
    return [np.asarray(rng.normal(size=shape), np.float32) for shape in shapes]


def norm(arrays):
    return np.sqrt(sum(np.sum(np.square(array, dtype=float)) for array in arrays))


def sampled_norm(arrays):
    return np.linalg.norm(Sampler(tuple(array.shape for array in arrays)).take(arrays))


def test_a_small_model_is_taken_whole():
    values = np.arange(float(EXACT_UP_TO))
    assert np.array_equal(Sampler((values.shape,)).take([values]), values)


@settings(max_examples=15)
@given(st.integers(0, 99), st.lists(st.floats(1e-3, 1e3), min_size=5, max_size=5))
def test_a_sample_has_the_norm_of_the_whole_however_the_layers_are_scaled(seed, scales):
    arrays = [array * np.float32(scale) for array, scale in zip(model(seed), scales, strict=True)]
    assert sampled_norm(arrays) == pytest.approx(norm(arrays), rel=0.1)


def test_a_small_head_on_a_frozen_table_is_measured_exactly():
    arrays = [np.zeros((2000, 500)), np.arange(10.0)]
    assert sampled_norm(arrays) == pytest.approx(norm(arrays))


def test_a_move_of_one_column_is_not_missed_by_a_regular_stride():
    table = np.zeros((8192, 32))
    table[:, 5] = 1
    assert sampled_norm([table]) == pytest.approx(norm([table]), rel=0.15)


def test_the_order_in_memory_does_not_change_the_sample():
    sampler, arrays = Sampler(SHAPES), model()
    reordered = [array.copy(order="F") for array in arrays]
    assert np.array_equal(sampler.take(arrays), sampler.take(reordered))


def test_the_positions_are_those_that_stored_checkpoints_used():
    sampler = Sampler(SHAPES)
    indices = [np.arange(np.prod(shape), dtype=float).reshape(shape) for shape in SHAPES]
    positions = sampler.take(indices) / sampler.take([np.ones(shape) for shape in SHAPES])
    assert zlib.crc32(positions.round().astype("<i8").tobytes()) == 643167084


def test_a_hundred_million_parameters_are_not_copied_nor_saved():
    huge = np.broadcast_to(np.float32(1), (10_000, 10_000))
    with lrpilot.start(rate=0.1) as run:
        tracemalloc.start()
        run.step(params=huge)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2e6
        assert len(str(run.state_dict())) < 300_000
