"""signerd.toml: its sections, and `main` for the whole."""
