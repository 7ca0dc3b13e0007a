"""Checks policies, keys, agents, transfers, credentials, freezes, customers, tasks and approvals by the journal."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from policy.assets import network_id
from policy.order import EXACT
from policy.quoting import printable
from signerd.audit import stored_rows
from signerd.audit.hash_chain import ParsedEntry
from signerd.audit.report import AuditReport
from signerd.audit.stored_rows import Row
from signerd.core.clock import Redating, dated
from signerd.core.store.journal import canonical
from signerd.core.store.transaction import Transaction

# What one thing should be like.
Facts = dict[str, Any]

_APPROVAL_TERMS = (
    "agent",
    "nonce",
    "origin",
    "method",
    "path",
    "asset",
    "payee",
    "amount",
    "expires_at",
    "task",
    "customer",
)
_APPROVAL_STATES = {
    "approval.approved": "approved",
    "approval.withdrawn": "pending",
    "approval.denied": "denied",
    "approval.ended": "over",
}


class JournaledRegistry:
    """Is given each entry in turn. Of a task or an approval that is over, it keeps only that."""

    def __init__(self, has_archives: bool) -> None:
        self._has_archives = has_archives
        self._policies: list[Any] = []
        self._treasuries = 0
        self._issued: list[ParsedEntry] = []
        self._redatings: list[Redating] = []
        self._facts: dict[str, dict[str, Facts]] = defaultdict(dict)

    def add(self, entry: ParsedEntry) -> None:
        get, facts = entry.get, self._facts
        if self._has_archives and self._is_about_the_archived(entry):
            return
        match kind := entry["kind"]:
            case "policy.applied":
                self._policies.append(get("policy"))
            case "agent.added":
                facts["agent"][str(get("agent"))] = {"wallet": get("wallet"), "removal": False}
                self._add_wallet(entry)
            case "agent.rotated":
                facts["agent"].setdefault(str(get("agent")), {})["wallet"] = get("wallet")
                facts["rotation"][f"{get('agent')} {get('previous')}"] = {"sharing": get("shared")}
                self._add_wallet(entry)
                if get("stolen"):
                    self._note_alarm(get("previous"), True)
            case "treasury.added":
                self._treasuries += 1
                self._add_wallet(entry, self._treasuries)
            case "spending.suspected" | "alarm.cleared":
                self._note_alarm(get("wallet"), kind == "spending.suspected")
            case "sweep.signed" | "transfer.signed":
                terms = {name: get(name) for name in ("network", "asset", "wallet", "payee")}
                facts["transfer"][_transfer_name(entry)] = terms
            case "permit.signed":
                facts["permit"][_permit_name(entry)] = {}
            case "spending.forgotten":
                facts["forgotten"][_forgotten_name(entry)] = {}
            case "agent.removed":
                facts["agent"].setdefault(str(get("agent")), {})["removal"] = True
            case "credential.issued":
                terms = {"agents": json.dumps(get("agents")), "guard": get("guard"), "expiry": get("expires_at")}
                facts["credential"][str(get("credential"))] = {
                    **terms,
                    "viewer": get("viewer", False),
                    "revocation": False,
                }
                self._issued.append(entry)
            case "credential.revoked":
                facts["credential"].setdefault(str(get("credential")), {})["revocation"] = True
            case "freeze":
                held = {name: json.dumps(get(name, [])) for name in ("addresses", "agents")}
                facts["freeze"][_freeze_name(get("scope"), get("subject"))] = held
            case "unfreeze":
                facts["freeze"].pop(_freeze_name(get("scope"), get("subject")), None)
            case "customer.added" | "customer.changed":
                set_to = _terms(canonical(get("budgets", {})), get("active") is True, canonical(get("labels", {})))
                facts["customer"][f"{get('agent')}/{get('customer')}"] = set_to
            case "task.opened":
                terms = {
                    name: get(name) for name in ("agent", "customer", "parent", "name", "credential", "expires_at")
                }
                facts["task"][str(get("task"))] = terms | {
                    "terms": canonical(get("terms")),
                    "start": get("at"),
                    "end": False,
                }
            case "task.ended":
                facts["task"][str(get("task"))] = _ENDED
            case "approval.requested":
                terms = {name: get(name) for name in (*_APPROVAL_TERMS, "network", "holds")}
                facts["approval"][str(get("approval"))] = terms | {
                    "scheme": get("scheme", EXACT),
                    "state": "pending",
                    "at": get("at"),
                }
            case "clock.redated" if isinstance(now := get("at"), int):
                for asked in facts["approval"].values():
                    at, ends = asked.get("at"), asked.get("expires_at")
                    if isinstance(at, int) and isinstance(ends, int) and at > now:
                        asked.update(at=now, expires_at=ends - at + now)
                if isinstance(previous := get("previous"), int):
                    self._redate_credentials(Redating(entry["seq"], previous, now))
            case "approval.granted":
                # Its terms go on deciding after its own purchase is over.
                asked = facts["approval"].get(str(get("approval")), {})
                terms = {name: asked.get(name) for name in (*_APPROVAL_TERMS, "network", "holds", "scheme")}
                del terms["expires_at"]
                facts["grant"][str(get("approval"))] = terms | {"granted": get("task")}
            case "approval.grant_ended":
                facts["grant"].pop(str(get("approval")), None)
            case _ if (approval := get("approval")) and not get("granted"):
                state = "over" if kind == "payment.signed" else _APPROVAL_STATES.get(kind)
                if state == "over":
                    facts["approval"][str(approval)] = _OVER
                elif state:
                    facts["approval"][str(approval)] = facts["approval"].get(str(approval), {}) | {"state": state}
                if kind in ("approval.approved", "approval.withdrawn"):
                    facts["approval"][str(approval)]["under"] = get("under")

    def check(self, tx: Transaction, report: AuditReport) -> None:
        self._check_policies(tx, report)
        for what, stored in (
            ("agent", map(_agent, stored_rows.rows(tx, "agents"))),
            ("wallet", map(_wallet, stored_rows.rows(tx, "wallets"))),
            ("rotation", map(_rotation, stored_rows.rows(tx, "rotations"))),
            ("transfer", map(_transfer, stored_rows.rows(tx, "transfers"))),
            ("permit", map(_permit, stored_rows.rows(tx, "permits"))),
            ("forgotten", map(_forgotten, stored_rows.rows(tx, "forgotten"))),
            ("credential", map(_credential, stored_rows.rows(tx, "credentials"))),
            ("freeze", map(_freeze, stored_rows.rows(tx, "freezes"))),
            ("customer", map(_customer, stored_rows.rows(tx, "customers"))),
            ("task", map(_task, stored_rows.rows(tx, "tasks"))),
            ("approval", map(_approval, stored_rows.rows(tx, "approvals"))),
            ("grant", map(_approval, stored_rows.grants(tx))),
        ):
            _compare(what, self._facts[what], stored, report)

    def _is_about_the_archived(self, entry: ParsedEntry) -> bool:
        """A task's or an approval's first entry leaves the store with its row, and later ones may stay."""
        what = "task" if entry["kind"] == "task.ended" else "approval"
        is_first = entry["kind"] == "approval.requested"
        return what in entry and not is_first and str(entry[what]) not in self._facts[what]

    def _add_wallet(self, entry: ParsedEntry, treasury: int | None = None) -> None:
        facts = self._facts["wallet"].setdefault(str(entry.get("wallet")), {})
        facts.update(device=entry.get("device"), key=entry.get("key"), treasury=treasury)

    def _note_alarm(self, wallet: object, stands: bool) -> None:
        """Booking a transfer can raise it too, so one that the journal does not demand is no fault."""
        facts = self._facts["wallet"].get(str(wallet), {})
        if stands:
            facts["alarm"] = True
        else:
            facts.pop("alarm", None)

    def _redate_credentials(self, redating: Redating) -> None:
        self._redatings.append(redating)
        for issued in self._issued:
            if isinstance(at := issued.get("at"), int) and isinstance(ends := issued.get("expires_at"), int):
                moved = dated(at, issued["seq"], self._redatings) - at
                self._facts["credential"][str(issued.get("credential"))]["expiry"] = ends + moved

    def _check_policies(self, tx: Transaction, report: AuditReport) -> None:
        stored = []
        for number, stored_hash, text in stored_rows.stored_policies(tx):
            stored.append((str(number), {"hash": stored_hash}))
            if hashlib.sha256(str(text).encode()).hexdigest() != stored_hash:
                report.add("policy.edited", number, f"The text of policy {number} does not match its hash.")
        journaled = {str(number): {"hash": each} for number, each in enumerate(self._policies, 1)}
        _compare("policy", journaled, iter(stored), report)
        state = tx.state
        if (state.policy_id, [state.policy_hash]) != (len(self._policies), self._policies[-1:]):
            message = (
                f"Policy {state.policy_id} is in force, and is not the one that the journal says was applied last."
            )
            report.add("policy.replaced", state.policy_id, message)


_ENDED: Facts = {"end": True}
_OVER: Facts = {"state": "over"}


def _agent(row: Row) -> tuple[str, Facts]:
    return str(row["name"]), {"wallet": row["wallet"], "removal": row["removed_at"] is not None}


def _wallet(row: Row) -> tuple[str, Facts]:
    return str(row["address"]), {**row, "alarm": row["alarmed"]}


def _rotation(row: Row) -> tuple[str, Facts]:
    return f"{row['agent']} {row['wallet']}", {"sharing": row["shared"]}


def _transfer(row: Row) -> tuple[str, Facts]:
    return _transfer_name(row), {**row, "network": network_id(row["chain_id"])}


def _transfer_name(terms: Row) -> str:
    return " ".join(str(terms.get(name)) for name in ("nonce", "amount", "valid_before"))


def _permit(row: Row) -> tuple[str, Facts]:
    return _permit_name({**row, "network": network_id(row["chain_id"])}), {}


def _permit_name(terms: Row) -> str:
    return " ".join([*(str(terms.get(name)) for name in ("network", "asset", "wallet")), _transfer_name(terms)])


def _forgotten(row: Row) -> tuple[str, Facts]:
    return _forgotten_name({**row, "network": network_id(row["chain_id"])}), {}


def _forgotten_name(terms: Row) -> str:
    return "spending of {} to {} in {} on {}".format(*map(terms.get, ("wallet", "payee", "asset", "network")))


def _credential(row: Row) -> tuple[str, Facts]:
    facts = {"agents": row["agents"], "guard": row["guard"], "viewer": row["viewer"], "expiry": row["expires_at"]}
    return str(row["fingerprint"])[:12], facts | {"revocation": row["revoked_at"] is not None}


def _freeze(row: Row) -> tuple[str, Facts]:
    return _freeze_name(row["kind"], row["subject"]), {"addresses": row["addresses"], "agents": row["agents"]}


@lru_cache(maxsize=1024)  # millions of customers have a few sets of terms between them
def _terms(budgets: str, active: bool, labels: str) -> Facts:
    return {"budgets": budgets, "activity": active, "labels": labels}


def _customer(row: Row) -> tuple[str, Facts]:
    return f"{row['agent']}/{row['name']}", _terms(row["budgets"], row["active"], row["labels"])


def _task(row: Row) -> tuple[str, Facts]:
    facts = {
        **row,
        "parent": row["parent"] or None,
        "customer": row["customer"] or None,
        "credential": str(row["credential"])[:12],
    }
    return str(row["id"]), facts | {"start": row["opened_at"], "end": row["ended_at"] is not None}


def _approval(row: Row) -> tuple[str, Facts]:
    state = "over" if row["state"] in ("used", "expired", "uncollected") else row["state"]
    facts = {**row, "network": network_id(row["chain_id"]), "holds": parsed(row["holds"]), "state": state}
    kinds = {"approvers": list, "for_job": list, "warnings": dict}
    if not all(isinstance(parsed(row[name]), kind) for name, kind in kinds.items()):
        facts["state"] = "damaged"
    return str(row["id"]), facts


def parsed(text: str) -> Any:
    """None for a column that is no longer JSON."""
    try:
        return json.loads(text)
    except (ValueError, TypeError, RecursionError):
        return None


def _freeze_name(kind: object, subject: object) -> str:
    return f"{kind} {subject}" if subject else str(kind)


def _compare(what: str, journaled: dict[str, Facts], stored: Iterator[tuple[str, Facts]], report: AuditReport) -> None:
    def title(name: str) -> str:
        return f"{what.capitalize()} {printable(name, 300)}"

    for name, facts in stored:
        if (wanted := journaled.pop(name, None)) is None:
            report.add(f"{what}.unjournaled", name, f"{title(name)} is in the store, and the journal does not have it.")
        elif differing := [fact for fact, value in wanted.items() if facts[fact] != value]:
            report.add(f"{what}.edited", name, f"{title(name)} differs from the journal in its {', '.join(differing)}.")
    for name in sorted(journaled):
        report.add(f"{what}.removed", name, f"{title(name)} is in the journal, and is gone from the store.")
