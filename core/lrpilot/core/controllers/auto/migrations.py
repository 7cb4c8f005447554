"""Brings every earlier release's state up to date. Its rate then comes from `Auto.follow`."""

from typing import Any

STATE_VERSION = 4
RULES = {"kl": "OnPolicy", "motion": "Linear", "loss": "Rule"}  # The first that was set steered.


def migrate(state: dict[str, Any], version: int) -> None:
    old = state.copy()
    state.clear()
    state["cooldown"] = old.get("cooldown") or old.get("kl") or {}
    if steered := next((name for name in RULES if old.get(name)), None):
        fields = old[steered] | {"memory": old[steered].get("search", {}).get("memory", 0)}
        state["rule"] = fields | {"type": RULES[steered], "level": fields.get("rate", old["rate"])}
