"""Brings the states that earlier releases stored up to date. New fields just take defaults."""

from typing import Any

import msgspec

from lrpilot.server.controllers.auto.cooldown import Cooldown
from lrpilot.server.controllers.auto.loss.brake import SLOW_RELEASE, Brake

STATE_VERSION = 3


class _FlatBrake(msgspec.Struct):
    brake: float
    release: float = SLOW_RELEASE
    spiked_at: int = 0


class _Before3(msgspec.Struct):
    """The fields that version 3 keeps elsewhere."""

    kl: Cooldown | None = None
    loss: _FlatBrake | None = None


def migrate(state: dict[str, Any], version: int) -> None:
    if version < 3:
        old = msgspec.convert(state, _Before3)
        state["cooldown"] = old.kl or Cooldown()
        if old.loss:
            state["loss"]["brake"] = Brake(old.loss.brake, old.loss.release, old.loss.spiked_at)
