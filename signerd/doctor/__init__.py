"""Checks of what goes wrong on a first day. None of them changes the store or disturbs a review."""
