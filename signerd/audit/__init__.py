"""Checking the journal, and the books against it."""
