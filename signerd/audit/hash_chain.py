"""Follows the journal's hash chain, from the store or from an export, and names the entries that break it."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from signerd.audit.report import AuditReport
from signerd.core.store.journal import Head, link

ParsedEntry = dict[str, Any]

_SURROGATE = re.compile(r"\\ud[89a-f]")

_LINE = re.compile(r'\{"hash":"([0-9a-f]{64})","entry":(.*)\}')


def entry_line(row: Mapping[str, Any]) -> str:
    """As exports and archives have it, with the entry byte for byte as it was hashed."""
    return f'{{"hash":"{row["hash"]}","entry":{row["entry"]}}}\n'


def split_line(line: str) -> tuple[str, str] | None:
    """Its hash and its entry."""
    return (match[1], match[2]) if (match := _LINE.fullmatch(line)) else None


def parse_entry(text: str) -> ParsedEntry | None:
    """None if it is not one."""
    with suppress(ValueError, TypeError):
        # pydantic's parser bounds nesting, but refuses the lone surrogate that a shell's stray byte becomes.
        plain = _SURROGATE.sub(r"\\u00", text)
        entry = from_json(plain)
        if isinstance(entry, dict) and (type(entry.get("seq")), type(entry.get("kind"))) == (int, str):
            return entry if plain == text else dict(json.loads(text))
    return None


class Chain:
    """Is given each entry after the report's head in turn. It goes on past a break, so that one cannot hide another."""

    def __init__(self, report: AuditReport, saved: Head | None) -> None:
        self._findings = report
        self._saved = saved
        self._highest = report.head.seq
        self._skipped: dict[int, int] = {}  # from the first of each run of absent entries to its last
        self._trusts_head = True

    def add(self, stored_hash: str, text: str) -> ParsedEntry | None:
        """Returns the entry, if it can be read."""
        report, entry = self._findings, parse_entry(text)
        expected = report.head.seq + 1
        follows = link(report.head.hash, text) == stored_hash
        seq = entry["seq"] if entry else expected
        if seq > self._highest + 1:
            self._skipped[self._highest + 1] = seq - 1
        elif seq <= self._highest:
            self._came_late(seq)
        elif entry is None or (seq == expected and self._trusts_head and not follows):
            message = f"Entry {seq} was edited, or the one before it was replaced together with its hash."
            report.add("entry.edited", seq, message)
        report.head, self._highest, self._trusts_head = Head(seq, stored_hash), max(seq, self._highest), True
        if self._saved and self._saved.seq == seq and self._saved.hash != stored_hash:
            self._rolled_back(seq)
        return entry

    def add_unreadable(self, message: str) -> None:
        """Something that stands in an entry's place, and has no hash to go on from."""
        seq = self._highest = self._highest + 1
        self._findings.add("entry.edited", seq, message)
        self._findings.head, self._trusts_head = self._findings.head._replace(seq=seq), False

    def end(self) -> None:
        for first, last in self._skipped.items():
            which = f"Entry {first} was" if first == last else f"Entries {first} to {last} were"
            self._findings.add("entry.removed", first, f"{which} removed.")
        if self._saved and self._saved.seq > self._highest:
            self._findings.add(
                "journal.cut_short",
                self._highest,
                f"The journal was cut short or rolled back: it ends at entry {self._highest}, "
                f"and the head given is of entry {self._saved.seq}.",
            )

    def _came_late(self, seq: int) -> None:
        first = max((first for first in self._skipped if first <= seq), default=None)
        if first is None or self._skipped[first] < seq:
            self._findings.add("entry.repeated", seq, f"Entry {seq} comes again, after entry {self._highest}.")
            return
        last = self._skipped.pop(first)
        self._skipped.update({start: end for start, end in ((first, seq - 1), (seq + 1, last)) if start <= end})
        if seq != self._findings.head.seq + 1:  # a run that follows an entry moved forward is named once
            message = f"Entries were reordered: entry {seq} comes after entry {self._findings.head.seq}."
            self._findings.add("entry.reordered", seq, message)

    def _rolled_back(self, seq: int) -> None:
        self._findings.add(
            "journal.rewritten",
            seq,
            f"Entry {seq} is not the one that the head names. The journal was rolled back or rewritten at or before "
            "it, or the head is another signer's.",
        )
