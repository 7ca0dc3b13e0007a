"""The agents' port: TLS, HTTP/2, gRPC and the throttle. It knows who calls, and nothing of payments."""
