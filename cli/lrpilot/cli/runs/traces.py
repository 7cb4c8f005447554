"""A run's history as arrays, and the events in it that a plot marks."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lrpilot.admin import Admin
from lrpilot.cli.runs.describe import advice_record
from lrpilot.cli.runs.text import json_text
from lrpilot.core.signals import REPORTED
from lrpilot.v1 import service_pb2 as pb

SERIES = (
    *("step", "rate", "pinned", "anchor", "diverging", "diagnostic", "threshold", "advice"),
    *REPORTED,
)
ROW = np.dtype([(name, float) for name in SERIES])  # NaN where a step lacks the value.
LEAST_FALL = -math.log(0.9)
ABRUPT = 5  # Times the previous step's fall. A linear decay's falls never even double.
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Trace:
    run: pb.RunInfo
    rows: NDArray[np.void]

    def cuts(self) -> NDArray[np.void]:
        """Steps at which the rate fell abruptly, or on divergence, or from a level to a new anchor.

        A smooth decay is no cut, and nor is the start or end of a pin.
        """
        rows = self.rows
        start = self.run.spec.rate if rows["step"][0] == 1 else rows["rate"][0]
        fall = -np.diff(np.log(np.concatenate([[start], rows["rate"]])))
        previous = np.concatenate([[np.inf], fall[:-1]])
        abrupt = (fall > LEAST_FALL) & (fall > ABRUPT * previous)
        abrupt &= rows["step"] != self.run.spec.horizon  # Where a decay reaches its floor.
        pinned = rows["pinned"] > 0
        free = ~pinned & ~np.concatenate([[False], pinned[:-1]])
        anchored = (np.diff(rows["anchor"], prepend=rows["anchor"][0]) > 0) & (previous == 0)
        called = anchored | (rows["diverging"] > 0)
        cuts: NDArray[np.void] = rows[free & (fall > 0) & (abrupt | called)]
        return cuts

    def pins(self) -> list[tuple[int, int, float]]:
        """The first step, last step and rate of each pinned stretch."""
        pin = np.concatenate([[0], self.rows["rate"] * self.rows["pinned"], [0]])
        edges, steps = np.flatnonzero(np.diff(pin)), self.rows["step"]
        return [
            (int(steps[start]), int(steps[stop - 1]), float(pin[stop]))
            for start, stop in itertools.pairwise(edges)
            if pin[stop]
        ]

    def record(self) -> dict[str, Any]:
        return {
            "id": self.run.run_id,
            "name": json_text(self.run.spec.name),
            "advice_summary": advice_record(self.run),
            "steps": len(self.rows),
            "cuts": self.cuts()["step"].astype(int).tolist(),
            "pins": [{"first": first, "last": last, "rate": r} for first, last, r in self.pins()],
        }


def read_traces(admin: Admin, runs: Sequence[pb.RunInfo]) -> list[Trace]:
    """One for each run that has a step, inherited ones included."""
    return [
        Trace(run, np.concatenate([_rows(chunk) for _, chunk in chunks]))
        for run, chunks in itertools.groupby(admin.steps(runs), key=lambda pair: pair[0])
    ]


def thin(x: Floats, y: Floats, stretches: int) -> tuple[Floats, Floats]:
    """The finite points, or of very many, the ends and each stretch's lowest and highest."""
    finite = np.isfinite(y)
    x, y = x[finite], y[finite]
    size = -(-len(y) // stretches)
    if size <= 2:
        return x, y
    blocks = np.pad(y, (0, -len(y) % size), mode="edge").reshape(-1, size)
    starts = np.arange(0, len(y), size)
    extremes = [starts + blocks.argmin(axis=1), starts + blocks.argmax(axis=1)]
    kept = np.unique(np.concatenate([[0, len(y) - 1], *extremes]))
    return x[kept], y[kept]


def thin_with_gaps(x: Floats, y: Floats, stretches: int) -> tuple[Floats, Floats]:
    """As `thin`, but a line through the points breaks where a stretch or more has no value."""
    kept_x, kept_y = thin(x, y, stretches)
    missing = np.cumsum(np.isnan(y))[np.searchsorted(x, kept_x)]
    gaps = np.flatnonzero(np.diff(missing) >= len(y) / stretches) + 1
    return np.insert(kept_x, gaps, np.nan), np.insert(kept_y, gaps, np.nan)


def _rows(chunk: pb.ReadHistoryResponse) -> NDArray[np.void]:
    nan, rows = math.nan, []
    for step in chunk.steps:
        observation, decision = step.observation, step.decision
        reported, decided = observation.HasField, decision.HasField
        rows.append(
            (
                decision.step,
                decision.rate,
                decision.pinned,
                decision.anchor,
                decision.phase == pb.PHASE_DIVERGING,
                decision.diagnostic if decided("diagnostic") else nan,
                decision.threshold if decided("threshold") else nan,
                decision.advice if decided("advice") else nan,
                *[getattr(observation, name) if reported(name) else nan for name in REPORTED],
            )
        )
    return np.array(rows, ROW)
