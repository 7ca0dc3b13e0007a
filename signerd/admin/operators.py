"""Letting people into the console, and putting them out."""

import re

from policy.quoting import did_you_mean, quote
from signerd.core.gate.approvals import named
from signerd.core.store import approvals, operators
from signerd.core.store.entries.operators import ApprovalWithdrawn, OperatorAdded, OperatorInvited, OperatorRemoved
from signerd.core.store.operators import Operator, Role
from signerd.core.store.transaction import Transaction
from signerd.errors import NotFound, SignerdError

_NAME = re.compile(r"[a-z0-9][a-z0-9_.@+-]{0,63}")


def add(tx: Transaction, actor: str, typed: str, role: Role) -> Operator:
    # One spelling for each name, so that Alice and alice are not two approvers.
    name = typed.strip().lower()
    if not _NAME.fullmatch(name):
        raise SignerdError(
            f"{quote(typed)} cannot be an operator's name. Use up to 64 of a-z, 0-9 and _ . @ + -, as in ana.silva."
        )
    if operators.active(tx, name):
        raise SignerdError(
            f"{name} is an operator already. For a new link: signerd operator link {name}. "
            "For another role, remove them and add them again."
        )
    operator = Operator(name, role, tx.now, None, 0)
    operators.save(tx, operator)
    tx.record(actor, OperatorAdded(operator=name, role=role.value))
    return operator


def lookup(tx: Transaction, typed: str) -> Operator:
    if operator := operators.active(tx, typed.strip().lower()):
        return operator
    names = [each.name for each in operators.operators(tx) if each.removed_at is None]
    raise NotFound(
        f"There is no operator {quote(typed)}.{did_you_mean(typed, names)} `signerd operator list` lists them."
    )


def invite(tx: Transaction, actor: str, operator: Operator, reset: bool = False) -> str:
    """The secret of a link that enrols one passkey. With `reset`, the earlier passkeys stop working."""
    if reset:
        _lock_out(tx, actor, operator)
    tx.record(actor, OperatorInvited(operator=operator.name, reset=reset or None))
    return operators.issue(tx, "link", operator.name)


def remove(tx: Transaction, actor: str, operator: Operator) -> None:
    operators.save(tx, operator._replace(removed_at=tx.now))
    tx.record(actor, OperatorRemoved(operator=operator.name))
    _lock_out(tx, actor, operator)


def _lock_out(tx: Transaction, actor: str, operator: Operator) -> None:
    """Also takes back each yes of theirs that no agent has used yet."""
    operators.lock_out(tx, operator.name)
    for approval in approvals.still_open(tx):
        if operator.actor in approval.approvers and not approval.approvers[-1].startswith("shell:"):
            others = [each for each in approval.approvers if each != operator.actor]
            approvals.save(tx, approval._replace(approvers=others, state="pending"))
            tx.record(actor, ApprovalWithdrawn(**named(approval), operator=operator.name))
