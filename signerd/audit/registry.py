"""Checks policies, agents, credentials and freezes against what the journal says of them."""

import hashlib
import json
from typing import Any

from sqlalchemy import select

from policy.quoting import printable
from signerd.audit.chain import ParsedEntry
from signerd.audit.report import AuditReport
from signerd.store.tables.core import agents, credentials, freezes, policies
from signerd.store.transaction import Transaction

# By its name, what each thing should be like.
Facts = dict[str, dict[str, Any]]


class JournaledRegistry:
    """Is given each entry in turn."""

    def __init__(self) -> None:
        self._policies: list[Any] = []
        self._agents: Facts = {}
        self._credentials: Facts = {}
        self._freezes: Facts = {}

    def add(self, entry: ParsedEntry) -> None:
        get = entry.get
        match entry["kind"]:
            case "policy.applied":
                self._policies.append(get("policy"))
            case "agent.added":
                self._agents[str(get("agent"))] = {"wallet": get("wallet"), "removal": False}
            case "agent.removed":
                self._agents.setdefault(str(get("agent")), {})["removal"] = True
            case "credential.issued":
                facts = {"agents": json.dumps(get("agents")), "guard": get("guard"), "expiry": get("expires_at")}
                self._credentials[str(get("credential"))] = {**facts, "revocation": False}
            case "credential.revoked":
                self._credentials.setdefault(str(get("credential")), {})["revocation"] = True
            case "freeze":
                self._freezes[_scope(get("scope"), get("subject"))] = {"addresses": json.dumps(get("addresses", []))}
            case "unfreeze":
                self._freezes.pop(_scope(get("scope"), get("subject")), None)

    def check(self, tx: Transaction, report: AuditReport) -> None:
        read = tx.session.execute
        self._check_policies(tx, report)
        stored: Facts = {
            row.name: {"wallet": row.wallet, "removal": row.removed_at is not None} for row in read(select(agents))
        }
        _compare("agent", self._agents, stored, report)
        stored = {
            row.fingerprint[:12]: {
                "agents": row.agents,
                "guard": row.guard,
                "expiry": row.expires_at,
                "revocation": row.revoked_at is not None,
            }
            for row in read(select(credentials))
        }
        _compare("credential", self._credentials, stored, report)
        stored = {_scope(row.kind, row.subject): {"addresses": row.addresses} for row in read(select(freezes))}
        _compare("freeze", self._freezes, stored, report)

    def _check_policies(self, tx: Transaction, report: AuditReport) -> None:
        stored: Facts = {}
        for number, stored_hash in tx.session.execute(select(policies.c.id, policies.c.hash)).all():
            stored[str(number)] = {"hash": stored_hash}
            # One at a time, since each can be megabytes long.
            text = tx.session.execute(select(policies.c.text).where(policies.c.id == number)).scalar_one()
            if hashlib.sha256(str(text).encode()).hexdigest() != stored_hash:
                report.add("policy.edited", number, f"The text of policy {number} does not match its hash.")
        journaled = {str(number): {"hash": each} for number, each in enumerate(self._policies, 1)}
        _compare("policy", journaled, stored, report)
        state = tx.state
        if (state.policy_id, [state.policy_hash]) != (len(self._policies), self._policies[-1:]):
            message = (
                f"Policy {state.policy_id} is in force, and is not the one that the journal says was applied last."
            )
            report.add("policy.replaced", state.policy_id, message)


def _scope(kind: object, subject: object) -> str:
    return f"{kind} {subject or ''}".strip()


def _compare(what: str, journaled: Facts, stored: Facts, report: AuditReport) -> None:
    for name in sorted({*journaled, *stored}):
        title = f"{what.capitalize()} {printable(name, 300)}"
        if name not in stored:
            report.add(f"{what}.removed", name, f"{title} is in the journal, and is gone from the store.")
        elif name not in journaled:
            report.add(f"{what}.unjournaled", name, f"{title} is in the store, and the journal does not have it.")
        elif differing := [fact for fact, value in stored[name].items() if journaled[name].get(fact) != value]:
            report.add(f"{what}.edited", name, f"{title} differs from the journal in its {', '.join(differing)}.")
