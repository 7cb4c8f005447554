"""Runs, their order of steps and their limits. `pilot` alone serves the in-process mode."""
