"""The service and its client, against a bare gRPC echo and against Optuna."""
