"""Prometheus metrics. Decisions only bump counters; a scrape does the rest."""

from lrpilot.server.metrics.service import STATUS_CODES, Metrics

__all__ = ["STATUS_CODES", "Metrics"]
