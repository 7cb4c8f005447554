"""How straight the parameters' path has been since the anchor.

R = D² / Σs² compares the distance D from the anchor with the moves s that led there. It has no
units. It is n after n equal moves in a line, about 1 for a random walk, and falls towards 0
once a restoring force holds the parameters in place.
"""

import msgspec

from lrpilot.v1.service_pb2 import Observation

FIRST_CHECK = 4  # Moves. Each later check comes after twice as many.


class Stretch(msgspec.Struct):
    anchor: int
    began: int  # The step before its first move.
    moves: int = 0
    next_check: int = FIRST_CHECK
    path: float = 0.0  # Σs²
    # Sums since the last check. Their ratio is a steadier R than that of any one step.
    distances: float = 0.0
    paths: float = 0.0

    def covers(self, observation: Observation) -> bool:
        """Whether its distance was measured from this stretch's anchor."""
        if observation.anchor == self.anchor:
            return True
        return observation.step > self.began and not observation.HasField("anchor")

    def add(self, moved: float, distance: float) -> float | None:
        """R, if this move completes a check."""
        self.moves += 1
        self.path += moved * moved
        self.paths += self.path
        self.distances += distance * distance
        if self.moves < self.next_check:
            return None
        distances, paths = self.distances, self.paths
        self.distances = self.paths = 0.0
        self.next_check *= 2
        # Squares can overflow or vanish. R = 1 is evidence of nothing.
        return min(distances / paths, self.moves) if 0 < paths < 1e300 else 1.0

    def following(self, step: int) -> "Stretch":
        return Stretch(self.anchor + 1, step)
