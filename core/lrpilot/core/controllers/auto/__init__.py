"""The default controller. docs/auto.md gives the rule and what it achieves."""

from lrpilot.core.controllers.auto.controller import Auto

__all__ = ["Auto"]
