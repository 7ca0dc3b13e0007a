"""Copying the whole store: backup, restore, and the move into PostgreSQL."""
