"""Keys that sign EIP-3009 messages, in an HSM or a Ledger. Knows nothing of policy."""
