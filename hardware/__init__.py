"""Keys that sign typed messages, in an HSM, a Ledger or AWS KMS. Knows nothing of policy."""
