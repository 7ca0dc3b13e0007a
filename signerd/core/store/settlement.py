"""Payments as reconciliation asks for them, and the chain's evidence on each."""

from collections import defaultdict

from sqlalchemy import bindparam, tuple_, update

from signerd.core.store import payments
from signerd.core.store.holdings import Place
from signerd.core.store.payments import Payment
from signerd.core.store.session import Prepared
from signerd.core.store.tables import core
from signerd.core.store.transaction import Transaction

_COLUMN, _PURCHASE = core.payments.c, core.purchases.c
_SET_EVIDENCE = Prepared(
    update(core.payments)
    .where(_COLUMN.id == bindparam("key"))
    .values(transaction=bindparam("evidence"), resolved_at=bindparam("when"))
)


def set_evidence(tx: Transaction, payment: Payment, transaction: str | None, at: int) -> None:
    tx.session.run(_SET_EVIDENCE, {"key": payment.id, "evidence": transaction, "when": at})


def overdue(tx: Transaction, chain_id: int, seconds: int, after: Payment | None, limit: int) -> list[Payment]:
    """A page of the signed payments that ran out before that time, oldest first."""
    order, last = [_COLUMN.valid_before, _COLUMN.id], (after.valid_before, after.id) if after else (0, 0)
    signed = _COLUMN.state == "signed", _COLUMN.chain_id == chain_id
    later = _COLUMN.valid_before.between(last[0], seconds - 1), tuple_(*order) > last
    return payments.find(tx, *signed, *later, limit=limit, order=order)


def largest_signed(tx: Transaction, chain_id: int, seconds: int) -> dict[Place, dict[str, int]]:
    """For each nonce with a signature that was good after that time, the largest amount. Only one can settle."""
    columns = _COLUMN.asset, _PURCHASE.wallet, _PURCHASE.nonce, _COLUMN.amount
    live = _COLUMN.state == "signed", _COLUMN.valid_before > seconds, _COLUMN.chain_id == chain_id
    found: dict[Place, dict[str, int]] = defaultdict(dict)
    for asset, wallet, nonce, amount in tx.session.execute(payments.WHOLE.with_only_columns(*columns).where(*live)):
        amounts = found[Place(chain_id, asset, wallet)]
        amounts[nonce] = max(amounts.get(nonce, 0), int(amount))
    return found
