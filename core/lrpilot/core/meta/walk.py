"""The hot loop of inference and training: the value of every candidate step in every state.

Each tree is walked once for all candidates: a node that tests the step leads to both children,
and each leaf answers for an interval of candidates. The trees advance together, a level at a time
and without branching, because a processor cannot predict their tests.

It is plain Python that Numba can compile. Until the compiled form is ready, the interpreter runs
the same source with the same results, so nobody waits for the compiler.
"""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

# `next` holds the child for a feature up to the threshold, then the one for a feature above it.
# `fan` is how many to visit. It is 0 at a leaf, whose `next` holds its range of slots instead:
# a slot is one tree's answer for one candidate.
NODE = np.dtype([("threshold", "f4"), ("feature", "u2"), ("fan", "u2"), ("next", "u4", 2)])


def walk(
    nodes: NDArray[Any],
    value: NDArray[np.float64],
    roots: NDArray[np.uint32],
    pessimism: float,
    states: NDArray[np.float32],
    q: NDArray[np.float64],
) -> None:
    """Set q[row, step] to λ·min(Q₁, Q₂) + (1 − λ)·max(Q₁, Q₂), where λ is `pessimism`."""
    candidates, trees = q.shape[1], len(roots) // 2
    slots = np.empty(len(roots) * candidates)
    # No two nodes in a list share a slot. Entries are written ahead, and kept by counting them.
    level = np.empty(len(slots) + 2, np.uint32)
    below, leaves = np.empty_like(level), np.empty_like(level)
    sums = np.empty((2, candidates))
    for row in range(len(states)):
        state = states[row]
        for tree in range(len(roots)):
            level[tree] = roots[tree]
        count, found = len(roots), 0
        while count:
            kept = 0
            for i in range(count):
                node = nodes[level[i]]
                children, fan = node["next"], int(node["fan"])
                below[kept] = children[int(state[node["feature"]] > node["threshold"])]
                below[kept + 1] = children[1]
                kept += fan
                leaves[found] = level[i]
                found += fan == 0
            level, below, count = below, level, kept
        for i in range(found):
            span, answer = nodes[leaves[i]]["next"], value[leaves[i]]
            slots[span[0] : span[1]] = answer
        # Trees are added in scikit-learn's order, so that sums and ties are exactly its own.
        for forest in range(2):
            total = sums[forest]
            total[:] = 0
            for tree in range(forest * trees, (forest + 1) * trees):
                total += slots[tree * candidates : (tree + 1) * candidates]
        for step in range(candidates):
            first, second = sums[0, step] / trees, sums[1, step] / trees
            q[row, step] = pessimism * min(first, second) + (1 - pessimism) * max(first, second)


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
                from numba import f4, f8, u4

                nodes = numba.from_dtype(NODE)[::1]
                signature = (nodes, f8[::1], u4[::1], f8, f4[:, ::1], f8[:, ::1])
                # No cache on disk: it would save under a second, and may not be writable.
                self.run = numba.njit([signature], nogil=True, error_model="numpy")(walk)

    def compile_in_background(self) -> None:
        if not self._started:
            self._started = True
            # Not a daemon: LLVM can crash if the process exits under it.
            threading.Thread(target=self.compile, name="lrpilot-compile", daemon=False).start()


WALK = Walk()
