"""A calendar month's statement, from the store alone. Money moves at the time of its block."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any

from policy.assets import network_id
from policy.money import Money, format_money
from policy.window import midnight
from signerd.chain.outside import tokens
from signerd.store import holdings, settlement
from signerd.store.holdings import Holding, Place
from signerd.store.transaction import Transaction
from signerd.text.values import iso

BALANCES = ("opening", "in", "out", "unsettled", "closing")
OUTFLOWS = ("payments", "outside", "swept", "other")  # the parts of `out`
COSTS = ("settled", "unsettled", "recorded")

_OUTFLOW = {"payment": "payments", "outside": "outside", "sweep": "swept"}


@dataclass
class Spending:
    costs: Counter[str] = field(default_factory=Counter)
    payments: int = 0

    def add(self, column: str, cost: Money, payments: int) -> None:
        self.costs[column] += cost
        self.payments += payments


def statement(tx: Transaction, month: date) -> dict[str, Any]:
    """As `--json` prints it. A figure that only a node could give is None without one."""
    policy = tx.policy
    start = midnight(month, policy.timezone)
    end = midnight((month + timedelta(days=31)).replace(day=1), policy.timezone)
    by: dict[str, dict[str, Spending]] = {key: defaultdict(Spending) for key in ("agent", "payee", "label")}
    unsettled: Counter[Place] = Counter()
    for row in settlement.month_sums(tx, start, end):
        pinned, labels = policy.pins.get(row.origin), json.loads(row.labels)
        names = {
            "agent": [f"(outside) {row.agent}" if row.agent == row.wallet else row.agent],
            "payee": [pinned.name if pinned else row.origin or row.payee or "(none)"],
            "label": [f"{key}={value}" for key, value in labels.items()] or ["(none)"],
        }
        for key, each in names.items():
            for name in each:
                by[key][name].add(row.column, row.cost, row.payments)
        if row.column == "unsettled":
            unsettled[Place(row.chain_id, row.asset, row.wallet)] += row.cost
    known = {each.place: each for each in holdings.every(tx) if each.first_at < end}
    wallets = [_wallet(tx, place, known.get(place), unsettled[place], start, end) for place in {*known, *unsettled}]
    return {
        "month": f"{month:%Y-%m}",
        "timezone": policy.timezone,
        "currency": policy.currency,
        "from": iso(start),
        "to": iso(end),
        "wallets": sorted(filter(None, wallets), key=lambda each: (each["agents"], each["network"], each["asset"])),
        **{f"by_{key}": [_line(name, found[name]) for name in sorted(found)] for key, found in by.items()},
    }


def _line(name: str, spending: Spending) -> dict[str, Any]:
    return {"name": name, "payments": spending.payments, **{key: format_money(spending.costs[key]) for key in COSTS}}


def _wallet(
    tx: Transaction, place: Place, holding: Holding | None, unsettled: Money, start: int, end: int
) -> dict[str, Any] | None:
    """None for one that held and did nothing."""
    asset = holding or tx.policy.assets.get((place.chain_id, place.asset))
    figures: dict[str, str | None] = dict.fromkeys((*BALANCES, *OUTFLOWS))
    note = "No node has read this month, so what was signed is shown as unsettled."
    if holding and holding.checked_balance is not None:
        sums = _sums(tx, holding, int(holding.checked_balance), start, end)
        if not unsettled and not any(sums.values()):
            return None
        figures = {key: tokens(sums[key], holding.decimals) for key in figures}
        notes = []
        # A new key has no past to miss. One that opens with money, or was read late, has.
        if holding.first_at > start and (sums["opening"] or holding.first_at > tx.registry.wallets[place.wallet].at):
            notes.append(f"Opens at {iso(holding.first_at)}, where its history starts.")
        if holding.checked_at < end:
            notes.append(f"Agrees with the chain up to {iso(holding.checked_at)}.")
        note = " ".join(notes)
    elif not unsettled:
        return None
    return {
        "wallet": place.wallet,
        "agents": [each.name for each in tx.registry.accounts.values() if each.wallet.address == place.wallet],
        "network": network_id(place.chain_id),
        "asset": asset.symbol if asset else place.asset,
        **figures,
        "unsettled": format_money(unsettled),
        "note": note or None,
    }


def _sums(tx: Transaction, holding: Holding, checked_balance: int, start: int, end: int) -> Counter[str]:
    """Works from the last balance that the node confirmed."""
    sums = Counter(opening=checked_balance)
    for each in holdings.movements_since(tx, holding, start):
        sums["opening"] += each.change * ((each.at < start) - (each.block <= holding.checked_block))
        if start <= each.at < end:
            for key in ["in"] if each.incoming else ["out", _OUTFLOW.get(each.kind, "other")]:
                sums[key] += int(each.amount)
    sums["closing"] = sums["opening"] + sums["in"] - sums["out"]
    return sums
