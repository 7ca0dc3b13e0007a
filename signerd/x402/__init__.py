"""The x402 wire formats: challenges in, payments out. Pure."""
