"""Stored explore runs as the transitions (x, h, x′) of the meta-MDP."""

import math
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lrpilot.core.errors import InvalidInputError
from lrpilot.core.meta.features import MAX_FEATURES, Kind, Layout, shape_of
from lrpilot.core.signals import VECTORS, Observation
from lrpilot.v1.service_pb2 import ReadHistoryResponse, RunInfo

MIN_RUNS = 10
MIN_TRANSITIONS = 100


@dataclass(frozen=True)
class Dataset:
    """One row for each stored step. A transition leads from a row to the next."""

    layout: Layout
    states: NDArray[np.float32]  # Not finite where the step lacked something, or had diverged.
    returns: NDArray[np.float64]  # NaN if no episode ended; −inf once the run has blown up.
    rates: NDArray[np.float64]  # The rate really applied on the way to this row.
    steps: NDArray[np.int64]
    runs: NDArray[np.int64]  # A branch is a run of its own.
    last: NDArray[np.bool_]  # The run has reached its horizon.

    def sources(self) -> NDArray[np.int64]:
        """The rows from which a transition starts. None spans a gap or two runs."""
        follows = (np.diff(self.runs) == 0) & (np.diff(self.steps) == 1)
        known = np.isfinite(self.states).all(axis=1) & np.isfinite(self.returns)
        return np.flatnonzero(follows & known[:-1] & (self.returns[1:] < math.inf))

    def check_enough(self, sources: NDArray[np.int64]) -> None:
        runs = len(np.unique(self.runs[sources]))
        if runs < MIN_RUNS or len(sources) < MIN_TRANSITIONS:
            raise InvalidInputError(
                f"too few runs: there are {len(sources)} transitions from {runs} runs, and training"
                f" needs at least {MIN_TRANSITIONS} from {MIN_RUNS}, better some thousands. A"
                " transition is two steps in a row, with a finite gradient and episode_return"
            )
        if (self.returns[sources] == self.returns[sources + 1]).all():
            raise InvalidInputError(
                "episode_return never changes, so no step is better than another"
            )
        # As complex numbers, the pairs sort far faster than as rows.
        choices = np.unique(self.steps[sources] + 1j * self.rates[sources + 1])
        if len(choices) == len(np.unique(self.steps[sources])):
            raise InvalidInputError(
                "every run applied the same rates, so there is nothing to compare: give each"
                " explore run a seed of its own, or none, and update by the rate that it returns"
            )


def read(runs: Sequence[RunInfo], history: Iterable[ReadHistoryResponse], kind: Kind) -> Dataset:
    """Turn the runs' steps into rows as they stream in."""
    numbers = {run.run_id: number for number, run in enumerate(runs)}
    horizons = [run.spec.horizon for run in runs]
    longest = max(run.spec.horizon or run.latest.decision.step for run in runs)
    shapes: dict[int, tuple[int, ...]] = {}
    layout = None
    states, columns = array("f"), array("d")
    for chunk in history:
        number = numbers[chunk.run_id]
        for step in chunk.steps:
            seen = Observation.from_wire(step.observation)
            if step.observation.HasField("horizon"):
                horizons[number] = step.observation.horizon
            if number not in shapes:
                if not seen.gradient:
                    continue
                shapes[number] = shape_of(seen)
                layout = layout or _layout(seen, kind, max(longest, 1))
            assert layout
            states.extend(_state(layout, seen, horizons[number]))
            last = seen.step >= (horizons[number] or longest)
            columns.extend((_return(seen), seen.applied_rate, seen.step, number, last))
    _check_one_shape(shapes, runs)
    layout = layout or Layout(kind, 0, 1, 0, 1)
    returns, rates, steps, run_numbers, lasts = np.reshape(columns, (-1, 5)).T
    dataset = Dataset(
        layout,
        np.reshape(states, (-1, layout.size)),
        returns,
        rates,
        steps.astype(np.int64),
        run_numbers.astype(np.int64),
        lasts.astype(np.bool_),
    )
    dataset.check_enough(dataset.sources())
    return dataset


def _layout(observation: Observation, kind: Kind, horizon: int) -> Layout:
    layout = Layout.like(observation, kind, horizon)
    if layout.size > MAX_FEATURES:
        raise InvalidInputError(
            f"the poster's observation of these runs has {layout.size} values, and the most is"
            f" {MAX_FEATURES}; the rich one takes runs of any size"
        )
    return layout


def _state(layout: Layout, observation: Observation, horizon: int) -> list[float]:
    try:
        return layout.observe(observation, horizon)
    except InvalidInputError:  # A final report, or a step without one of its vectors.
        return [math.nan] * layout.size


def _return(observation: Observation) -> float:
    value = observation.episode_return or 0.0
    blown_up = math.isnan(value) and not all(map(math.isfinite, observation.params or ()))
    return -math.inf if blown_up else value


def _check_one_shape(shapes: dict[int, tuple[int, ...]], runs: Sequence[RunInfo]) -> None:
    counts = Counter(shapes.values())
    if len(counts) > 1:
        example = {shape: runs[number].run_id for number, shape in shapes.items()}
        groups = "; ".join(
            f"{count} with {', '.join(f'{n} {v}' for n, v in zip(shape, VECTORS, strict=True))}"
            f" (such as run {example[shape]})"
            for shape, count in counts.most_common(4)
        )
        raise InvalidInputError(
            f"the runs have mixed shapes: {groups}. A policy needs runs of one shape: give each"
            " family of tasks a name of its own, or delete the odd runs"
        )
