"""How straight the parameters' path has been since the anchor.

R = D² / Σs² compares the distance D from the anchor with the moves s that led there. It has no
units. It is n after n equal moves in a line, about 1 for a random walk, and falls towards 0
once a restoring force holds the parameters in place.
"""

import math

import msgspec

from lrpilot.v1.service_pb2 import Observation

FIRST_CHECK = 4  # Moves. Each later check comes after twice as many.
# A path is smooth, as under momentum, if R stays over SMOOTH a move for SMOOTH_MOVES.
SMOOTH, SMOOTH_MOVES = 0.4, 16
MOMENTUM = 20.0  # Momentum of 0.9 alone gives an R of up to 19.
LINE = 0.71  # R for each move made. Equal moves in a line give 0.75 or more.


class Stretch(msgspec.Struct):
    anchor: int
    began: int  # The step before its first move.
    ratio: float = 1.0  # R at the latest check, of this stretch or an earlier one.
    earlier: tuple[float, float] = (1.0, 1.0)  # R at the two checks before that, oldest first.
    lowest: float = math.inf  # Of R, at this stretch's checks.
    directness: float = 0.0  # D / Σs. Unlike R, it is high if a few rare moves all go one way.
    top_speed: float = 0.0  # A speed is a move for each unit of rate.
    speeds: float = 0.0  # Σ of their squares.
    smooth: bool = True
    moves: int = 0
    next_check: int = FIRST_CHECK
    length: float = 0.0  # Σs
    path: float = 0.0  # Σs²
    # Sums since the last check. Their ratio is a steadier R than that of any one step.
    distances: float = 0.0
    paths: float = 0.0

    def add(self, observation: Observation) -> bool:
        """True if this observation completes a check."""
        moved = observation.moved
        if not moved:  # As before a first, rare reward.
            return False
        if observation.anchor != self.anchor and (
            observation.HasField("anchor") or observation.step == self.began
        ):
            # Steps replayed from another release may have used more anchors than this one does.
            self.anchor = max(self.anchor, min(observation.anchor + 1, observation.step))
            return False
        distance = observation.distance
        self.moves = moves = self.moves + 1
        speed = moved / observation.applied_rate if observation.applied_rate else 0.0
        if speed > self.top_speed:
            self.top_speed = speed
        self.speeds += speed * speed
        self.length += moved
        self.path += moved * moved
        self.paths += self.path
        self.distances += distance * distance
        if moves < self.next_check:
            return False
        self.earlier = (self.earlier[1], self.ratio)
        # Squares can overflow or vanish. R = 1 is evidence of nothing.
        self.ratio = min(self.distances / self.paths, moves) if 0 < self.paths < 1e300 else 1.0
        self.lowest = min(self.lowest, self.ratio)
        self.directness = distance / self.length
        if moves <= SMOOTH_MOVES and self.ratio <= SMOOTH * moves:
            self.smooth = False
        self.distances = self.paths = 0.0
        self.next_check *= 2
        return True

    def is_line(self) -> bool:
        return self.ratio > LINE * self.moves

    def has_levelled(self) -> bool:
        """At rest, R falls fourfold in two checks. Ever slower directions can keep it up."""
        return self.ratio > self.earlier[0] / 2

    def drifts(self, level: float) -> bool:
        """Whether R is over `level`, and not merely through momentum."""
        return self.ratio > (MOMENTUM if self.smooth else level)

    def following(self, step: int) -> "Stretch":
        return Stretch(self.anchor + 1, step, self.ratio)
