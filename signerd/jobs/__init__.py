"""A daemon's background jobs, and the one supervisor that notices when any of them stops."""
