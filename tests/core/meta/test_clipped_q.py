import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import ExtraTreesRegressor

from lrpilot.core.meta.clipped_q import ClippedQ
from lrpilot.core.meta.forest import Forests
from lrpilot.core.meta.walk import WALK, Walk

CANDIDATES = 21


@pytest.fixture(scope="module", autouse=True)
def compiled():
    WALK.compile()


def fitted(seed, leaf, tied=False):
    rng = np.random.default_rng(seed)
    inputs = np.column_stack([rng.normal(size=(300, 3)), rng.uniform(0, CANDIDATES - 1, 300)])
    targets = -((inputs[:, 3] / 10 - 1 - inputs[:, 0] / 3) ** 2) + rng.normal(0, 0.1, 300)
    targets = np.round(targets) if tied else targets
    return [
        ExtraTreesRegressor(4, min_samples_leaf=leaf, random_state=seed).fit(
            inputs[half::2], targets[half::2]
        )
        for half in (0, 1)
    ]


def predicted(regressors, state, pessimism):
    inputs = [[*state, place] for place in range(CANDIDATES)]
    both = [regressor.predict(inputs) for regressor in regressors]
    return pessimism * np.minimum(*both) + (1 - pessimism) * np.maximum(*both)


@settings(max_examples=25)
@given(st.integers(0, 1000), st.sampled_from([1, 5, 200]), st.booleans(), st.floats(0, 1))
def test_every_value_is_scikit_learns_to_the_last_bit(seed, leaf, tied, pessimism):
    regressors = fitted(seed, leaf, tied)
    states = np.random.default_rng(seed + 1).normal(size=(5, 3)).astype(np.float32)
    ours = ClippedQ(Forests.from_sklearn(regressors), CANDIDATES, pessimism)(states)
    assert ours.tolist() == [predicted(regressors, s, pessimism).tolist() for s in states]


def test_states_on_either_side_of_a_threshold_go_where_scikit_learn_sends_them():
    regressors = fitted(0, leaf=20)
    forests = Forests.from_sklearn(regressors)
    for tree in regressors[0].estimators_:
        for feature, threshold in zip(tree.tree_.feature, tree.tree_.threshold, strict=True):
            nearest = np.float32(threshold)
            for value in (np.nextafter(nearest, -np.inf), nearest, np.nextafter(nearest, np.inf)):
                state = np.where(np.arange(3) == feature, value, 0).astype(np.float32)
                ours = ClippedQ(forests, CANDIDATES, 0.75)(state[None])[0]
                assert ours.tolist() == predicted(regressors, state, 0.75).tolist()


def test_the_interpreter_gives_the_compiled_results(monkeypatch):
    forests = Forests.from_sklearn(fitted(0, leaf=2))
    states = np.random.default_rng(1).normal(size=(20, 3)).astype(np.float32)
    compiled = ClippedQ(forests, CANDIDATES, 0.75)(states)
    monkeypatch.setattr("lrpilot.core.meta.clipped_q.WALK", Walk())
    assert ClippedQ(forests, CANDIDATES, 0.75)(states).tolist() == compiled.tolist()
