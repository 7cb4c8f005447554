"""The `lrpilot` command."""
