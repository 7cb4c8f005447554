"""How resumed runs descend from one another. Clients choose the ids, so parents may form a ring."""

from collections.abc import Callable, Mapping
from typing import Protocol, TypeVar


class Branch(Protocol):
    @property
    def run_id(self) -> str: ...
    @property
    def parent_id(self) -> str: ...
    @property
    def parent_step(self) -> int: ...


BranchT = TypeVar("BranchT", bound=Branch)


def ancestors(run: BranchT, find: Callable[[str], BranchT | None]) -> list[tuple[BranchT, int]]:
    """Each ancestor that `find` knows, and the last step that `run` has from it, nearest first."""
    found, seen, last_step = [], {"", run.run_id}, run.parent_step
    while run.parent_id not in seen and (parent := find(run.parent_id)) is not None:
        last_step = min(last_step, run.parent_step)
        found.append((parent, last_step))
        seen.add(parent.run_id)
        run = parent
    return found


def roots(parents: Mapping[str, str]) -> dict[str, str]:
    """The id of the start that each run grew from, given each one's parent's id or ""."""
    found: dict[str, str] = {}
    for run_id in parents:
        line = set()
        while run_id not in found and run_id not in line and parents.get(run_id):
            line.add(run_id)
            run_id = parents[run_id]
        found |= dict.fromkeys({run_id, *line}, found.get(run_id, run_id))
    return found
