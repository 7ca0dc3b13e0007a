"""A calendar month's statement, from the store alone. Only a wallet's balances go by the time of blocks."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import date
from typing import Any

from policy.assets import network_id
from policy.money import Money, format_money
from signerd.core.outside import tokens
from signerd.core.store import holdings, settlement
from signerd.core.store.holdings import Holding, Place
from signerd.core.store.transaction import Transaction
from signerd.queries.spending import NONE, labels_of, name_of, spending_by
from signerd.queries.sums import Sum, Sums
from signerd.text.values import iso, month_period

SECTIONS = ("team", "agent", "payee", "label")
BALANCES = ("opening", "in", "out", "unsettled", "closing")
OUTFLOWS = ("payments", "outside", "swept", "other")  # the parts of `out`

_OUTFLOW = {"payment": "payments", "outside": "outside", "sweep": "swept"}


def statement(tx: Transaction, month: date) -> dict[str, Any]:
    """As `--json` prints it, but lines come one by one. A figure that only a node could give is None without one."""
    start, end, heading = _month(tx, month)
    by, has_teams = {key: Sums() for key in SECTIONS}, False
    unsettled: Counter[Place] = Counter()
    for row in settlement.month_sums(tx, start, end):
        found, has_teams = Sum.of(row), has_teams or bool(row.team)
        for key in ("team", "agent", "payee"):
            by[key].add((name_of(tx.policy, row, key), ""), found)
        labels = [(f"{key}={value}", source or "") for key, (value, source) in labels_of(row).items()]
        for label in labels or [(NONE, "")]:
            by["label"].add(label, found)
        if row.left_later:
            unsettled[Place(row.chain_id, row.asset, row.wallet)] += row.cost
    if not has_teams:
        by["team"] = Sums()
    known = {each.place: each for each in holdings.every(tx) if each.first_at < end}
    agents = defaultdict(list)
    for account in tx.registry.accounts.values():
        agents[account.wallet.address].append(account.name)
    wallets = [
        {"wallet": place.wallet, "agents": agents[place.wallet], **figures}
        for place in {*known, *unsettled}
        if (figures := _wallet(tx, place, known.get(place), unsettled[place], start, end))
    ]
    return {
        **heading,
        "wallets": sorted(wallets, key=lambda each: (each["agents"], each["network"], each["asset"])),
        **{f"by_{key}": _lines(sums) if sums else [] for key, sums in by.items()},
    }


def statement_by(tx: Transaction, month: date, keys: Sequence[str]) -> dict[str, Any]:
    start, end, heading = _month(tx, month)
    return heading | spending_by(tx, start, end, keys)


def _month(tx: Transaction, month: date) -> tuple[int, int, dict[str, Any]]:
    """Its start, its end, and what heads its statement."""
    policy = tx.policy
    start, end = month_period(month, policy.timezone)
    heading = {"month": f"{month:%Y-%m}", "timezone": policy.timezone, "currency": policy.currency}
    return start, end, heading | {"from": iso(start), "to": iso(end)}


def _lines(sums: Sums) -> Iterator[dict[str, Any]]:
    for (name, source), found in sums:
        yield {"name": name, **found.figures(), **({"source": source} if source else {})}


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
