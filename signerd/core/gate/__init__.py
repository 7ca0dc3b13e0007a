"""All that can cause a signature."""
