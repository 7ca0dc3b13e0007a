"""The daemon and its gRPC service, which translates, and calls the gate."""
