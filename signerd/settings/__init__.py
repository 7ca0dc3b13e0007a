"""signerd.toml: one module for each of its sections, and `main` for the whole."""
