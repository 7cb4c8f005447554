"""The format of `Run.state_dict()`. Users store it, so a change needs a new version."""

import base64
import zlib
from collections.abc import Mapping
from typing import Any

import msgspec

from lrpilot.averaging import Average
from lrpilot.core.errors import CheckpointError
from lrpilot.gradients import GradientState
from lrpilot.tracking import TrackerState

FORMAT_VERSION = 1


class Checkpoint(msgspec.Struct):
    run: bytes  # The OpenRunRequest that opens the run as it stood.
    step: int
    horizon: int
    vectors: tuple[str, ...]
    tracker: TrackerState | None
    average: Average | None
    gradients: GradientState | None = None

    def to_dict(self) -> dict[str, Any]:
        """Only an int and strings, which JSON and `torch.load(weights_only=True)` accept."""
        data = msgspec.msgpack.encode(self)
        return {
            "format_version": FORMAT_VERSION,
            "data": base64.b64encode(data).decode(),
            "crc32": f"{zlib.crc32(data):08x}",
        }

    @staticmethod
    def from_dict(state: Mapping[str, Any]) -> "Checkpoint":
        version = state.get("format_version") if isinstance(state, Mapping) else None
        if not isinstance(version, int) or version < 1:
            raise CheckpointError("the state is damaged, or did not come from Run.state_dict()")
        if version > FORMAT_VERSION:
            raise CheckpointError(
                f"the state has format version {version}, from a newer lrpilot; upgrade this one"
            )
        try:
            data = base64.b64decode(state["data"], validate=True)
            if state["crc32"] != f"{zlib.crc32(data):08x}":
                raise ValueError("its checksum does not match")
            return msgspec.msgpack.decode(data, type=Checkpoint)
        except KeyError as error:
            raise CheckpointError(f"the state is damaged: it lacks {error}") from None
        except (TypeError, ValueError, msgspec.DecodeError) as error:
            raise CheckpointError(f"the state is damaged: {error}") from None
