"""The gRPC layer: it translates and delegates, and holds no rule and no SQL."""
