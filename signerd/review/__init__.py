"""Optional reviewers, which may hold or deny a payment and can never allow one."""
