"""Budgets' totals, remembered from one look to the next.

The store has a total only while payments use it, and a reader saves none. Without this, every look at an idle or
frozen agent would add up its whole window again.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from policy.budgets import TotalKey
from signerd.core import payments
from signerd.core.store.totals import Total
from signerd.core.store.transaction import Store, Transaction
from signerd.queries import following
from signerd.queries.following import Mark


class RememberedTotals:
    """For one thread at a time."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[TotalKey, Total | None] = {}
        self._mark: Mark | None = None
        self._basis, self._now = (0, 0), 0

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        """Like `store.read`."""
        with self._store.read() as tx:
            basis = tx.state.policy_id, len(tx.registry.accounts)
            same = basis == self._basis and tx.now >= self._now and tx.counting_policy
            changed = following.changed_payments(tx, self._mark) if same else None
            # What left a wallet counts for all of its agents.
            if changed is None or any(payment.outside for payment in changed):
                self._known.clear()
            else:
                alike = {(each.agent, each.origin, each.allowance, each.scopes, each.task): each for each in changed}
                for key in {key for payment in alike.values() for key in payments.total_keys(tx, payment)}:
                    self._known.pop(key, None)
            self._mark, self._basis, self._now = Mark.of(tx), basis, tx.now
            tx.totals.known = self._known
            yield tx
