"""Letting people into the console, and putting them out."""

import re

from policy.quoting import did_you_mean, quote
from signerd.errors import NotFound, SignerdError
from signerd.store import approvals, operators
from signerd.store.books import Books
from signerd.store.operators import Operator, Role

_NAME = re.compile(r"[a-z0-9][a-z0-9_.@+-]{0,63}")


def add(books: Books, actor: str, typed: str, role: Role) -> Operator:
    # One spelling for each name, so that Alice and alice are not two approvers.
    name = typed.strip().lower()
    if not _NAME.fullmatch(name):
        raise SignerdError(
            f"{quote(typed)} cannot be an operator's name. Use up to 64 of a-z, 0-9 and _ . @ + -, as in ana.silva."
        )
    if operators.active(books, name):
        raise SignerdError(
            f"{name} is an operator already. For a new link: signerd operator link {name}. "
            "For another role, remove them and add them again."
        )
    operator = Operator(name, role, books.now, None, 0)
    operators.save(books, operator)
    books.record("operator.added", actor, operator=name, role=role.value)
    return operator


def lookup(books: Books, typed: str) -> Operator:
    if operator := operators.active(books, typed.strip().lower()):
        return operator
    names = [each.name for each in operators.operators(books) if each.removed_at is None]
    raise NotFound(
        f"There is no operator {quote(typed)}.{did_you_mean(typed, names)} `signerd operator list` lists them."
    )


def invite(books: Books, actor: str, operator: Operator, reset: bool = False) -> str:
    """The secret of a link that enrols one passkey. With `reset`, the earlier passkeys stop working."""
    if reset:
        _lock_out(books, actor, operator)
    books.record("operator.invited", actor, operator=operator.name, reset=reset or None)
    return operators.issue(books, "link", operator.name)


def remove(books: Books, actor: str, operator: Operator) -> None:
    operators.save(books, operator._replace(removed_at=books.now))
    books.record("operator.removed", actor, operator=operator.name)
    _lock_out(books, actor, operator)


def _lock_out(books: Books, actor: str, operator: Operator) -> None:
    """Also takes back each yes of theirs that no agent has used yet."""
    operators.lock_out(books, operator.name)
    for approval in approvals.still_open(books):
        if operator.actor in approval.approvers and not approval.approvers[-1].startswith("shell:"):
            others = [each for each in approval.approvers if each != operator.actor]
            approvals.save(books, approval._replace(approvers=others, state="pending"))
            books.record(
                "approval.withdrawn",
                actor,
                agent=approval.agent,
                nonce=approval.nonce,
                approval=approval.id,
                operator=operator.name,
            )
