"""Keys in a Ledger, through its Ethereum app."""
