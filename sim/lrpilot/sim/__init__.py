"""Experiments that talk to the service as any trainer does."""
