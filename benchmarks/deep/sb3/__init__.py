"""Checks on Stable-Baselines3 itself."""
