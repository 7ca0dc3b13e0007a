"""The database under the core. Every change is one transaction under one write lock."""
