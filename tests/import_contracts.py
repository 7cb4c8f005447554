"""Loaded by import-linter, which finds all five source folders only once lrpilot is imported."""

from importlinter.contracts.layers import LayersContract

import lrpilot

__all__ = ["LayersContract", "lrpilot"]
