"""Adapters for training frameworks. Each imports its framework; `lrpilot` itself does not."""
