"""Advice against swept rates."""
