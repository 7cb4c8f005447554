"""An integration's state inside its framework's checkpoints."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import msgspec

from lrpilot.core.errors import CheckpointError

S = TypeVar("S", bound=msgspec.Struct)


class LiveState:
    """For an attribute that a framework pickles when it likes.

    It pickles as a dict of the state at that moment, which loads without lrpilot too.
    `torch.load(weights_only=True)` accepts that only if `kind` is OrderedDict.
    """

    __slots__ = ("_kind", "_save")

    def __init__(self, save: Callable[[], msgspec.Struct], kind: type[dict[str, Any]]) -> None:
        self._save, self._kind = save, kind

    def now(self) -> dict[str, Any]:
        state: dict[str, Any] = msgspec.to_builtins(self._save())
        return state

    def __reduce__(self) -> Any:
        return self._kind, (), None, None, iter(self.now().items())


def parse(state: Any, kind: type[S], newest_version: int, owner: str) -> S:
    version = state.get("format_version") if isinstance(state, Mapping) else None
    if isinstance(version, int) and version > newest_version:
        raise CheckpointError(f"{owner}'s state is from a newer lrpilot; upgrade this one")
    try:
        return msgspec.convert(state, kind)
    except msgspec.ValidationError as error:
        raise CheckpointError(f"the state is damaged, or not {owner}'s: {error}") from None
