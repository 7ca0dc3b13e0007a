"""Each customer's budgets as its gateway had set them, at any moment of the past."""

import json
from bisect import bisect_right
from collections import defaultdict
from itertools import chain

from policy.model import Customer
from policy.money import Money
from signerd.core.store.entries import CustomerAdded, CustomerChanged
from signerd.core.store.transaction import Transaction
from signerd.queries import replay

_Budgets = tuple[tuple[str, Money], ...]


class PastCustomers:
    """Stops and freezes are left out, since a replay keeps the denials that they caused."""

    def __init__(self, tx: Transaction) -> None:
        self._changes: dict[tuple[str, str], list[tuple[int, _Budgets]]] = defaultdict(list)
        self.windows: set[str] = set()  # every one that a gateway has named
        for at, text in chain(*(replay.of_kind(tx, each.KIND) for each in (CustomerAdded, CustomerChanged))):
            entry = json.loads(text)
            who, budgets = (entry["agent"], entry["customer"]), entry.get("budgets", {})
            if budgets or who in self._changes:
                self._changes[who].append((at, tuple(budgets.items())))
                self.windows.update(budgets)

    def at(self, agent: str, name: str | None, moment: int) -> Customer | None:
        if name is None:
            return None
        changes = self._changes.get((agent, name), [])
        count = bisect_right(changes, moment, key=lambda change: change[0])
        return Customer(agent, name, changes[count - 1][1] if count else ())

    def ever(self, agent: str, name: str | None) -> Customer | None:
        """With every window that it has had, since a payment also counts in those that come later."""
        if name is None:
            return None
        windows = {window: most for _, budgets in self._changes.get((agent, name), ()) for window, most in budgets}
        return Customer(agent, name, tuple(windows.items()))
