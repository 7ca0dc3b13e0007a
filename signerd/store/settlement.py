"""Payments as reconciliation asks for them, and the chain's evidence on each."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import bindparam, case, func, select, tuple_, update

from policy.address import Address
from policy.money import Money
from policy.origin import Origin
from signerd.store import payments
from signerd.store.holdings import Place
from signerd.store.pages import PAGE
from signerd.store.payments import Payment
from signerd.store.session import Prepared
from signerd.store.tables import core
from signerd.store.transaction import Transaction

_COLUMN = core.payments.c
_SET_EVIDENCE = Prepared(
    update(core.payments)
    .where(_COLUMN.id == bindparam("key"))
    .values(transaction=bindparam("evidence"), resolved_at=bindparam("when"))
)


class MonthSum(NamedTuple):
    """Payments that are alike in all that a statement shows."""

    agent: str
    wallet: Address
    chain_id: int
    asset: Address
    origin: Origin
    payee: Address
    labels: str
    label_sources: str
    team: str | None
    task: str | None
    payee_name: str | None
    column: str  # settled, unsettled or recorded
    cost: Money
    payments: int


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
    columns = _COLUMN.asset, _COLUMN.wallet, _COLUMN.nonce, _COLUMN.amount
    live = _COLUMN.state == "signed", _COLUMN.valid_before > seconds, _COLUMN.chain_id == chain_id
    found: dict[Place, dict[str, int]] = defaultdict(dict)
    for asset, wallet, nonce, amount in tx.session.execute(select(*columns).where(*live)):
        amounts = found[Place(chain_id, asset, wallet)]
        amounts[nonce] = max(amounts.get(nonce, 0), int(amount))
    return found


def month_sums(tx: Transaction, start: int, end: int) -> Iterator[MonthSum]:
    """What settled in the month, and what was signed or entered in it and had not settled by its end."""
    made, resolved = _COLUMN.at.between(start, end - 1), _COLUMN.resolved_at.between(start, end - 1)
    # Of a signature and its requotes only one can settle, so only one is shown as unsettled.
    other = core.payments.alias().c
    first = func.coalesce(other.requote_of, other.id) == func.coalesce(_COLUMN.requote_of, _COLUMN.id)
    stands_for_it = (other.state == "settled") | ((other.id > _COLUMN.id) & (other.state != "voided"))
    replaced = select(other.id).where(other.nonce == _COLUMN.nonce, first, stands_for_it).exists()
    resolved_later = (_COLUMN.resolved_at >= end) & ((_COLUMN.state == "settled") | ~replaced)
    charge = func.coalesce(_COLUMN.charge, _COLUMN.cost)
    column = case(
        ((_COLUMN.state == "settled") & resolved, "settled"),
        (made & _COLUMN.outside & _COLUMN.resolved_at.is_(None), "recorded"),
        (made & (((_COLUMN.state == "signed") & _COLUMN.charge.is_distinct_from(0)) | resolved_later), "unsettled"),
    ).label("column")
    names = MonthSum._fields[:-2]
    rows = (
        select(*(_COLUMN[name] for name in names[:-1]), column, charge.label("cost")).where(made | resolved).subquery()
    )
    groups = [rows.c[name] for name in names]
    sums = select(*groups, func.sum(rows.c.cost), func.count()).where(rows.c.column.is_not(None)).group_by(*groups)
    for row in tx.session.execute(sums.execution_options(yield_per=PAGE)):
        found = MonthSum(*row)
        yield found._replace(cost=int(found.cost))
