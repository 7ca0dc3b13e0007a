"""The reviewers that signerd.toml asks for."""

from signerd.gate.gate import Gate, Reviewer
from signerd.home import Home


def reviewer_for(home: Home, gate: Gate) -> Reviewer | None:
    return None
