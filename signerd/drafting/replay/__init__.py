"""Putting recorded requests to a draft policy. Nothing here writes."""
