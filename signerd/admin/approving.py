"""A person's yes, which is refused if the gate would not sign the payment anyway."""

from collections.abc import Callable

from signerd.core import approvals, grants, operators
from signerd.core.actors import Actor
from signerd.core.approvals import Approval
from signerd.core.operators import Assertion
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError
from signerd.queries.approval_outlook import outlook


class Unsignable(SignerdError):
    pass


def at_shell(tx: Transaction, actor: Actor, approval_id: str, for_job: bool = False) -> Approval:
    approval = (grants.approve if for_job else approvals.approve)(tx, actor, approval_id)
    _require_signable(tx, approval)
    return approval


def at_console(
    tx: Transaction,
    actor: Actor,
    approval_id: str,
    check: Callable[[Transaction, Actor, Approval], Assertion],
    for_job: bool,
) -> None:
    is_second_tap = actor in approvals.lookup(tx, approval_id).approvers
    operators.approve(tx, actor, approval_id, check, for_job)
    if not is_second_tap:
        _require_signable(tx, approvals.lookup(tx, approval_id))


def _require_signable(tx: Transaction, approval: Approval) -> None:
    """Raising takes the yes back with its transaction."""
    if (ahead := outlook(tx, approval)).prospect == "never":
        raise Unsignable(
            f"Nothing was approved, because it can no longer be signed. {ahead.cause} "
            f"To take it off the list: signerd deny {approval.id}"
        )
