"""An MCP server that lets a model quote and pay x402 resources through the signer."""
