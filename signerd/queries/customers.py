"""Where a gateway's customers stand: what each has spent and has left, and who is near a limit."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import func, select

from policy.model import Customer
from policy.quoting import quote
from policy.scopes import customer_budgets
from signerd.core import accounts, customers
from signerd.core.store.tables import core
from signerd.core.store.transaction import Transaction
from signerd.errors import NotFound
from signerd.queries.search_words import Words, joined
from signerd.queries.status import Gauge, gauges, tightest, tightest_over

_COLUMN = core.customers.c
# However few of them are near their limit, one page looks at no more customers than this.
_MOST_LOOKED_AT = 5_000
_MOST_NAMESAKES = 200
_MOST_SEARCHED = 200_000  # for one page
_SPACED_LABELS = func.replace(_COLUMN.labels, '":"', '": "')  # as `Words` looks for them


class CustomerStatus(NamedTuple):
    customer: Customer
    gauges: list[Gauge]

    @property
    def used_percent(self) -> int:
        """Of its fullest budget."""
        used = (each.spent * 100 // each.budget.limit if each.left else 100 for each in self.gauges)
        return max(used, default=0)

    @property
    def state(self) -> str:
        return "frozen" if self.customer.frozen else "active" if self.customer.active else "inactive"


class Page(NamedTuple):
    found: list[CustomerStatus]
    ends_at: int | None  # the number to go on from, if there may be more


def customer_status(tx: Transaction, customer: Customer) -> CustomerStatus:
    return CustomerStatus(customer, gauges(tx, customer_budgets(tx.unchecked_policy, customer)))


def tightest_of(tx: Transaction, status: CustomerStatus) -> Gauge | None:
    """Of its own budgets and those above it."""
    return tightest([*status.gauges, *filter(None, [tightest_over(tx, status.customer.agent)])])


def find_customers(
    tx: Transaction, agent: str, before: int | None, size: int, min_percent: int = 0, words: Words | None = None
) -> Page:
    """Newest first, starting after the one whose number is `before`. For a transaction that only reads."""
    own = customers.WHOLE.where(_COLUMN.agent == agent, *([] if before is None else [_COLUMN.number < before]))
    most, oldest = _MOST_LOOKED_AT if min_percent else size, 0
    if words:
        oldest = min(before or 2**62, customers.count(tx, agent) + 1) - _MOST_SEARCHED
        own = own.where(_COLUMN.number >= oldest, words.stand_in(joined(_COLUMN.name, _SPACED_LABELS)))
    rows = tx.session.execute(own.order_by(_COLUMN.number.desc()).limit(most)).all()
    found, number = [], 0
    for row in rows:
        status = customer_status(tx, customers.from_row(row))
        for gauge in status.gauges:
            tx.totals.known_to_reader.pop(gauge.budget.key, None)
        number = status.customer.number
        if status.used_percent >= min_percent:
            found.append(status)
            if len(found) == size:
                break
    if words and len(rows) < most and len(found) < size:
        number = oldest
    return Page(found, number if number > 1 else None)


def search_customers(tx: Transaction, agent: str, words: Words, size: int) -> Page:
    """With one of that very name first, however old it is."""
    page = find_customers(tx, agent, None, size, words=words)
    names = [name for name in {words.typed, words.typed.removeprefix(f"{agent}/")} if customers.is_name(name)]
    named = [customer_status(tx, each) for name in names if (each := customers.get(tx, agent, name)).number]
    return page._replace(found=[*named, *(each for each in page.found if each.customer.name not in names)])


def gateways(tx: Transaction) -> list[str]:
    """The agents that have customers, whatever the policy says now."""
    return [agent for agent in tx.registry.accounts if customers.count(tx, agent)] if any_customers(tx) else []


def every_customer(tx: Transaction, agent: str, min_percent: int = 0) -> Iterator[CustomerStatus]:
    page = find_customers(tx, agent, None, 500, min_percent)
    yield from page.found
    while page.ends_at:
        page = find_customers(tx, agent, page.ends_at, 500, min_percent)
        yield from page.found


def agents_of(tx: Transaction, name: str) -> list[str]:
    """Those that have a customer of that name."""
    return [agent for agent in gateways(tx) if customers.is_name(name) and customers.get(tx, agent, name).number]


def any_customers(tx: Transaction) -> bool:
    return tx.session.execute(select(_COLUMN.number).limit(1)).first() is not None


def nonces_under(tx: Transaction, request_id: str) -> list[str]:
    """Of customers' purchases, whose nonces do not follow from the id alone. No index helps, so it reads them all."""
    if not (request_id.isprintable() and any_customers(tx)):
        return []
    column = core.purchases.c
    found = select(column.nonce).where(column.request_id == request_id).order_by(column.id.desc())
    return list(tx.session.execute(found.limit(_MOST_NAMESAKES)).scalars())


def frozen_customers(tx: Transaction) -> int:
    return int(tx.session.execute(select(func.count()).where(core.freezes.c.kind == "customer")).scalar_one())


def lookup(tx: Transaction, typed: str, agent: str | None = None) -> Customer:
    """By AGENT/NAME or, with an agent, by its name. A mistyped one must not pass for one that spent nothing."""
    agent, name = (agent, typed) if agent else customers.split_name(typed)
    accounts.account(tx, agent)
    for each in (name, name.removeprefix(f"{agent}/")):
        if customers.is_name(each) and (found := customers.get(tx, agent, each)).number:
            return found
    raise NotFound(f"Agent {agent} has no customer {quote(name)}. `signerd customers {agent}` lists them.")
