"""The steps of format 2, by area."""
