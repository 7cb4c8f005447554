"""A run's reasons in a few stretches."""

import itertools
from collections import Counter
from collections.abc import Sequence

from lrpilot.v1.service_pb2 import Stretch

MOST_STRETCHES = 12
MOST_REASONS = 32  # More than any controller has; a client can store its own.


def timeline(steps: Sequence[tuple[int, str]]) -> list[Stretch]:
    """From steps and their reasons, oldest first. Reasons that take turns share a stretch."""
    reasons = [reason for _, reason in steps]
    lengths = (len(list(same)) for _, same in itertools.groupby(reasons))
    edges = [0, *itertools.accumulate(lengths)]
    if len(edges) > MOST_STRETCHES + 1:
        edges = _landmarks(reasons, edges)
    while len(edges) > MOST_STRETCHES + 1:  # Join the two neighbours that are shortest together.
        del edges[min(range(1, len(edges) - 1), key=lambda at: edges[at + 1] - edges[at - 1])]
    return [
        Stretch(
            first_step=steps[start][0],
            last_step=steps[stop - 1][0],
            reasons=dict(Counter(reasons[start:stop]).most_common(MOST_REASONS)),
        )
        for start, stop in itertools.pairwise(edges)
    ]


def _landmarks(reasons: Sequence[str], edges: list[int]) -> list[int]:
    """The edges at which a reason first comes, last goes, or holds for long."""
    spells = list(itertools.pairwise(edges))
    firsts = {reasons[start]: start for start, _ in reversed(spells)}
    lasts = {reasons[start]: stop for start, stop in spells}
    landmarks = {0, len(reasons)}
    for reason, _ in Counter(reasons).most_common(MOST_REASONS):
        landmarks |= {firsts[reason], lasts[reason]}
    for start, stop in spells:
        if (stop - start) * MOST_STRETCHES >= len(reasons):
            landmarks |= {start, stop}
    return sorted(landmarks)
