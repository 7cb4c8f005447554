import math

import numpy as np
import pytest

from lrpilot.core.errors import InvalidInputError
from tests.core.meta.toy import UPDATES, explored, read


@pytest.fixture
def runs():
    return [explored(seed) for seed in range(20)]


def starts(data, run):
    """The steps of this run from which a transition starts."""
    sources = data.sources()
    return data.steps[sources[data.runs[sources] == run]].tolist()


def test_a_transition_pairs_a_state_with_the_rate_applied_after_it(runs):
    data = read(runs, "poster")
    sources = data.sources()
    assert len(sources) == 20 * UPDATES
    params, gradients = data.states[:, :2], data.states[:, 2:4]
    moved = params[sources] + data.rates[sources + 1, None] * gradients[sources]
    assert params[sources + 1] == pytest.approx(moved, rel=1e-3, abs=1e-6)


def test_the_rich_observation_is_as_documented(runs):
    seen = runs[0][2]
    norm = np.linalg.norm(seen.gradient)
    expected = [seen.episode_return, math.log(norm), 3 / 9, *seen.params]
    expected += [*np.divide(seen.gradient, norm), *seen.context]
    assert read(runs).states[2] == pytest.approx(expected)


def test_long_vectors_are_summed_up_by_the_gradients_norm():
    layout = read([explored(seed, size=500) for seed in range(20)]).layout
    assert (layout.vectors, layout.size) == (("gradient", "context"), 4)


def test_no_transition_spans_a_gap(runs):
    del runs[0][4]
    assert starts(read(runs), 0) == [1, 2, 3, 6, 7, 8]


def test_no_transition_spans_a_branch_whose_steps_carry_on_from_its_parents(runs):
    runs[:1] = runs[0][:4], runs[0][4:]
    data = read(runs)
    assert (starts(data, 0), starts(data, 1)) == ([1, 2, 3], [5, 6, 7, 8])


def test_a_step_at_which_no_episode_ended_starts_and_ends_no_transition(runs):
    runs[0][4].episode_return = math.nan
    assert starts(read(runs), 0) == [1, 2, 3, 6, 7, 8]


def test_a_final_report_needs_only_its_return(runs):
    for field in ("params", "gradient", "context"):
        runs[0][-1].ClearField(field)
    assert starts(read(runs), 0) == list(range(1, UPDATES + 1))


def test_a_step_into_a_blow_up_is_kept_as_the_worst_outcome(runs):
    for seen in runs[0][3:]:
        seen.episode_return = seen.params[0] = math.nan
    data = read(runs)
    assert starts(data, 0) == [1, 2, 3]
    assert data.returns[3] == -math.inf


def test_too_few_runs_are_refused_with_the_number_needed(runs):
    with pytest.raises(
        InvalidInputError, match=r"24 transitions from 3 runs.*at least 100 from 10"
    ):
        read(runs[:3])


def test_mixed_shapes_are_refused_with_each_shape_and_a_run_that_has_it(runs):
    with pytest.raises(
        InvalidInputError, match=r"20 with 2 params.*1 with 3 params.*run20.*one shape"
    ):
        read([*runs, explored(0, size=3)])


def test_runs_that_all_drew_the_same_rates_are_refused(runs):
    for run in runs:
        for seen, model in zip(run, runs[0], strict=True):
            seen.applied_rate = model.applied_rate
    with pytest.raises(InvalidInputError, match="a seed of its own"):
        read(runs)


def test_the_posters_observation_of_a_large_model_is_refused():
    with pytest.raises(InvalidInputError, match="the rich one takes runs of any size"):
        read([explored(0, size=3000)], "poster")
