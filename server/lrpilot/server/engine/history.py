"""A run's history with the steps that it inherited, read a few steps at a time."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lrpilot.core.lineage import ancestors
from lrpilot.server.engine.cache import load_run
from lrpilot.server.store import excerpts
from lrpilot.server.store.base import Store
from lrpilot.server.store.excerpts import Span
from lrpilot.server.store.records import StoredRun
from lrpilot.v1 import service_pb2 as pb

FIRST_READ_STEPS = 17  # Small, because a step with vectors can weigh 400 kB.
READ_STEPS, READ_BYTES = 100, 2**20
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


class _Link(NamedTuple):
    run_id: str
    parent_id: str
    parent_step: int
    key: int
    step: int


class History:
    def __init__(self, store: Store, run_id: str) -> None:
        stored = load_run(store, run_id)
        own = _link(stored)
        line = ancestors(own, lambda parent_id: (run := store.load(parent_id)) and _link(run))
        spans = [
            Span(link.key, link.parent_step, min(link.step, last_step))
            for link, last_step in [*reversed(line), (own, own.step)]
        ]
        self._store = store
        self._spans = [span for span in spans if span.through > span.after]  # Oldest first.
        self._read_steps = FIRST_READ_STEPS
        self.run_id = run_id
        self.spec = pb.RunSpec.FromString(stored.origin.spec)
        self.first = self._spans[0].after + 1 if self._spans else 1
        self.last = self._spans[-1].through if self._spans else 0

    def __len__(self) -> int:
        """Skipped steps count too."""
        return self.last + 1 - self.first

    def backward(self, after: int, through: int) -> Iterator[pb.Observation]:
        for span in reversed(self._spans):
            span = Span(span.key, max(span.after, after), min(span.through, through))
            while span.through > span.after and (
                rows := excerpts.latest_observations(self._store, span, self._read_steps)
            ):
                self._size_reads(max(len(observation) for _, observation in rows))
                span = span._replace(through=rows[-1][0] - 1)
                yield from (pb.Observation.FromString(observation) for _, observation in rows)

    def at(
        self, targets: Sequence[int], *, observations: bool = True
    ) -> Iterator[tuple[pb.Decision, pb.Observation]]:
        """The steps at or before some rising targets, each once, oldest first."""
        previous = 0
        for span in self._spans:
            inside = [target for target in targets if span.after < target <= span.through]
            while batch := inside[: self._read_steps]:
                del inside[: len(batch)]
                rows = excerpts.nearest(self._store, span, batch, observations=observations)
                self._size_reads(max((len(observation) for _, observation in rows), default=0))
                steps = [(pb.Decision.FromString(decision), seen) for decision, seen in rows]
                for decision, observation in sorted(steps, key=lambda step: step[0].step):
                    if decision.step > previous:
                        previous = decision.step
                        yield decision, pb.Observation.FromString(observation)

    def spread(self, count: int) -> Sequence[int]:
        """Every step, or about `count` with both ends. They fall in with no period in a signal."""
        if count >= len(self):
            return range(self.first, self.last + 1)
        shares = (index * GOLDEN_RATIO % 1 for index in range(count))
        return sorted({self.last, *(self.first + int(share * len(self)) for share in shares)})

    def _size_reads(self, step_bytes: int) -> None:
        self._read_steps = min(READ_BYTES // (step_bytes + 1) + 1, READ_STEPS)


def _link(run: StoredRun) -> _Link:
    origin, head = run.origin, run.head
    return _Link(origin.id, origin.parent_id, origin.parent_step, head.key, head.step)
