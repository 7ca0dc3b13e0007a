"""What a policy changes, as text, Markdown and JSON."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from policy.changes import Change
from policy.model import Policy
from signerd.cli.output import say

_HEADINGS = {"looser": "Looser", "tighter": "Tighter", "neutral": "Also"}
_NOTHING = "No rule changes."


def print_changes(found: Sequence[Change]) -> None:
    if not found:
        say(_NOTHING)
    for heading, lines in _sections(found):
        say("\n".join([f"{heading}:", *(f"  {line}" for line in lines)]))


def print_cautions(found: Iterable[str]) -> None:
    for caution in found:
        say(f"Caution: {caution}")


def print_markdown(found: Sequence[Change], cautions: Sequence[str]) -> None:
    sections = [*_sections(found), *([("Cautions", cautions)] if cautions else [])]
    parts = ["\n".join([f"### {heading}\n", *(f"- {_as_code(line)}" for line in lines)]) for heading, lines in sections]
    say("\n\n".join(parts if found else [_NOTHING, *parts]))


def changes_json(old: Policy, new: Policy, found: Sequence[Change], cautions: Sequence[str]) -> dict[str, Any]:
    return {
        "old_hash": old.hash,
        "new_hash": new.hash,
        "looser": any(change.direction == "looser" for change in found),
        "changes": [{"direction": each.direction, "text": each.text, "names": each.names} for each in found],
        "cautions": cautions,
    }


def _sections(found: Sequence[Change]) -> Iterator[tuple[str, Sequence[str]]]:
    for direction, heading in _HEADINGS.items():
        if lines := [change.text for change in found if change.direction == direction]:
            yield heading, lines


def _as_code(line: str) -> str:
    """Only in a code span does a forge make no link, image or mention of what a policy file says."""
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line else f"`{line}`"
