"""The agents' gRPC port. It translates, and calls the gate."""
