"""The gRPC surface: one thin servicer for each service."""
