"""The hot loop of inference and training: the value of every candidate step in every state.

Each tree is walked once with the whole interval of candidates, which divides at nodes that test
the step. It is plain Python that Numba can compile. Until the compiled form is ready, the
interpreter runs the same source with the same results, so nobody waits for the compiler.
"""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Values of a node's `feature` that are not an index into the state.
LEAF = -1
STEP = -2

SIGNATURE = "void(i2[::1], u4[::1], f8[::1], u4[::1], f8, f4[:, ::1], f8[:, ::1])"


def walk(
    feature: NDArray[np.int16],
    right: NDArray[np.uint32],
    value: NDArray[np.float64],
    roots: NDArray[np.uint32],
    pessimism: float,
    states: NDArray[np.float32],
    q: NDArray[np.float64],
) -> None:
    """Set q[row, step] to λ·min(Q₁, Q₂) + (1 − λ)·max(Q₁, Q₂), where λ is `pessimism`."""
    candidates, trees = q.shape[1], len(roots) // 2
    sums = np.empty((2, candidates))
    waiting = np.empty((candidates, 2), np.int64)
    for row in range(len(states)):
        state = states[row]
        sums[:] = 0
        for tree in range(2 * trees):
            total = sums[tree // trees]
            node, low, high, depth = np.int64(roots[tree]), 0, candidates, 0
            while True:
                tested = feature[node]
                if tested >= 0:
                    node = node + 1 if state[tested] <= value[node] else np.int64(right[node])
                elif tested == STEP:
                    cut = int(value[node]) + 1
                    if cut <= low:
                        node = np.int64(right[node])
                    else:
                        if cut < high:
                            waiting[depth, 0], waiting[depth, 1] = right[node], high
                            depth, high = depth + 1, cut
                        node += 1
                else:
                    leaf = value[node]
                    for i in range(np.uint64(low), np.uint64(high)):
                        total[i] += leaf
                    if depth == 0:
                        break
                    depth -= 1
                    node, low, high = waiting[depth, 0], high, waiting[depth, 1]
        for i in range(candidates):
            first, second = sums[0, i] / trees, sums[1, i] / trees
            q[row, i] = pessimism * min(first, second) + (1 - pessimism) * max(first, second)


class Walk:
    """`walk`, interpreted until `compile` has finished."""

    def __init__(self) -> None:
        self.run: Callable[..., Any] = walk
        self._lock = threading.Lock()
        self._started = False

    def compile(self) -> None:
        self._started = True
        with self._lock:
            if self.run is walk:
                import numba

                # No cache on disk: it would save under a second, and may not be writable.
                self.run = numba.njit(SIGNATURE, nogil=True)(walk)

    def compile_in_background(self) -> None:
        if not self._started:
            self._started = True
            # Not a daemon: LLVM can crash if the process exits under it.
            threading.Thread(target=self.compile, name="lrpilot-compile", daemon=False).start()


WALK = Walk()
