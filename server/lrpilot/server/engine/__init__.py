"""Runs, their order of steps and their limits."""
