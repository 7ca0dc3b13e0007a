"""The journal's entries as events for machines: their fields, which are the same for all, and their kinds."""

from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from policy.money import format_money
from policy.quoting import did_you_mean, quote
from signerd.core import approvals, payments, tasks
from signerd.core.gate.request import exported_id
from signerd.core.mandates import in_force
from signerd.core.store.entries import Entry
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError
from signerd.queries import journal
from signerd.queries.journal import Recorded
from signerd.text.values import iso

Event = dict[str, Any]

PAGE = 500
_OF_THE_REQUEST = "agent", "team", "customer", "task", "origin", "payee", "request_id", "cost"

# Of the policy last asked about. Entries come in order, so one is enough.
_last_teams: tuple[str, dict[str, str | None]] = "", {}


def after(tx: Transaction, seq: int, kinds: Sequence[str] = ("*",)) -> tuple[list[Event], int]:
    """Those of the next page of the journal whose kind matches a pattern, and where that page ends."""
    entries, currency = journal.entries_after(tx, seq, PAGE), tx.stored_policy().currency
    wanted = [entry for entry in entries if any(fnmatchcase(entry["kind"], pattern) for pattern in kinds)]
    return [event(tx, entry, currency) for entry in wanted], entries[-1]["seq"] if entries else seq


def event(tx: Transaction, entry: Recorded, currency: str) -> Event:
    facts = {**_request(tx, entry), **entry}
    if entry.get("scope") == "team":
        facts["team"] = entry.get("subject")
    elif "agent" in facts and "team" not in facts and "request_id" not in facts:  # a request recorded its own
        facts["team"] = _teams(tx, entry.get("policy", "")).get(facts["agent"])
    cost = entry.get("now") if entry["kind"] == "price.rose" else facts.get("cost")
    return {
        # Unlike its number, an entry's hash is not used again after a restore.
        "id": f"evt_{entry['hash'][:32]}",
        "seq": entry["seq"],
        "at": iso(entry["at"]),
        "signer": tx.state.signer_id,
        **{name: facts.get(name) for name in ("kind", "actor", "agent", "team", "customer", "task")},
        "tag": entry.get("tag") or next(iter(entry.get("holds", ())), None),
        "amount": format_money(cost) if isinstance(cost, int) else None,
        "currency": currency,
        **{name: facts.get(name) for name in ("origin", "payee", "request_id", "payment", "approval")},
        "entry": entry,
    }


def _request(tx: Transaction, entry: Recorded) -> dict[str, Any]:
    """For an entry that only names a payment or an approval, the facts that were recorded with that."""
    if "request_id" in entry and "origin" in entry:
        return {}
    if "payment" in entry and (payment := payments.get(tx, entry["payment"])):
        shown = payment._replace(request_id=exported_id(payment.request_id, payment.nonce))
        return {name: getattr(shown, name) for name in _OF_THE_REQUEST}
    if "approval" in entry and (approval := approvals.get(tx, entry["approval"])):
        asked = journal.entry(tx, approval.seq) or {}
        return {name: asked.get(name) for name in _OF_THE_REQUEST}
    if "task" in entry and (task := tasks.get(tx, entry["task"])):
        return {"customer": task.customer}
    return {}


def _teams(tx: Transaction, policy_hash: str) -> dict[str, str | None]:
    """By agent. Today's policy would change an event that is sent again."""
    global _last_teams
    known, teams = _last_teams
    if known != policy_hash:
        try:
            policy = in_force.parse(journal.policy_text(tx, policy_hash) or "", "an earlier policy")
            teams = {name: agent.team for name, agent in policy.agents.items()}
        except SignerdError:
            teams = {}
        _last_teams = policy_hash, teams
    return teams


def unmatched_kind(patterns: Iterable[str]) -> str | None:
    """A warning of the first pattern that can match no event, so that a mistyped one is not met with silence."""
    for pattern in patterns:
        if not any(fnmatchcase(kind, pattern) for kind in _every_kind()):
            families = (f"{kind.partition('.')[0]}.*" for kind in _every_kind() if "." in kind)
            return f"No kind of event matches {quote(pattern)}.{did_you_mean(pattern, [*_every_kind(), *families])}"
    return None


@cache
def _every_kind() -> frozenset[str]:
    return frozenset(_below(Entry)) - {""}


def _below(entry: type[Entry]) -> Iterator[str]:
    for each in entry.__subclasses__():
        yield each.KIND
        yield from _below(each)
