"""What may leave the store for an archive, and what stays in its place so that no promise weakens."""
