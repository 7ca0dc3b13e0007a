"""Telling people and machines what the journal says."""
