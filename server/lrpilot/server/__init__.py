"""The service: controllers, the engine that runs them, the store and the RPC layer."""
