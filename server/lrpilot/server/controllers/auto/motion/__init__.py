"""Steering a linear learner by how its parameters move."""
