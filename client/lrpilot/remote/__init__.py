"""Reaching a service: its address and credentials, channel, streams and deadlines."""
