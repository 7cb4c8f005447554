"""Stable-Baselines3's PPO under `PilotCallback`, beside constant and adaptive-KL rates."""
