"""Balances, the health of nodes and what stops a wallet from paying, as reconciliation last saw them."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from policy.address import Address
from policy.assets import network_id, network_name
from policy.freezes import frozen
from policy.model import Agent, Limits
from policy.money import UNIT, Money, format_money
from policy.window import DAY, MINUTE
from signerd.chain.batches import batched
from signerd.core import balances as seen
from signerd.core import covers, holdings
from signerd.core.balances import Obstacle, Seen
from signerd.core.holdings import Place
from signerd.core.store.entries import WalletLow
from signerd.core.store.transaction import Store, Transaction
from signerd.core.transfers import TREASURY_ALARMED
from signerd.queries.payments import paces
from signerd.text.values import counted, iso

LOW_DAYS = 3

# Adding up a week's payments takes no more than a hundredth of the time, and is done at least every ten minutes.
_PACE_REST, _LONGEST_PACE_REST = 100, 600
_CALENDAR = {"day": DAY, "month": 30 * DAY}
_GRACE = 5 * MINUTE
_SEND_MORE = "Send it more."
_SEND_NOTHING = (
    "It is under a theft alarm, so send it nothing. Give its agents new keys with `signerd agent rotate`. "
    "If the alarm was false: signerd alarm clear {wallet}"
)


class Balance(NamedTuple):
    wallet: Address
    chain_id: int
    symbol: str
    value: Money
    at: int  # when the node was asked
    warning: str | None
    days_left: float | None = None  # at its recent pace. None if it is idle, or all its agents are frozen
    spenders: Sequence[str] = ()  # the agents that may pay from it now

    @property
    def is_low(self) -> bool:
        return self.days_left is not None and self.days_left < LOW_DAYS


def balances(tx: Transaction) -> list[Balance]:
    """On networks that have a node."""
    watched = {state.chain_id for state in holdings.node_states(tx)}
    return list(assessed(tx, [each for each in seen.every(tx) if each.place.chain_id in watched]).values())


def assessed(tx: Transaction, read: Iterable[Seen]) -> dict[Place, Balance]:
    """An empty holding that no agent may spend from is left out."""
    agents: dict[Address, list[Agent]] = defaultdict(list)
    for account in tx.registry.accounts.values():
        agent = tx.unchecked_policy.agents.get(account.name)
        if agent and agent.active and account.removed_at is None and tx.now < (agent.expires or tx.now + 1):
            agents[account.wallet.address].append(agent)
    not_frozen = set(unfrozen(tx, [agent.name for listed in agents.values() for agent in listed]))
    wanted = {place: cover.wanted for place, cover in covers.every(tx).items()}
    found = {}
    for each in read:
        chain_id, _, wallet = each.place
        value = each.balance * UNIT // 10**each.decimals
        spenders = [a for a in agents[wallet] if chain_id in a.networks and each.symbol in a.assets]
        if not value and not spenders:
            continue
        # A frozen wallet may have been robbed or swept, and nobody should be told to refill it.
        free = [a for a in spenders if a.name in not_frozen]
        was_denied = wanted.get(each.place, 0) > each.balance
        days = None if not free else 0 if was_denied else value / each.pace if each.pace else None
        balance = Balance(wallet, chain_id, each.symbol, value, each.seen_at, None, days, [a.name for a in free])
        concern = _running_dry(days or 0, each.pace, was_denied) if balance.is_low else _concern(value, spenders, free)
        if wallet in tx.registry.alarmed:
            concern = concern and concern.replace(_SEND_MORE, _SEND_NOTHING.format(wallet=wallet))
        if wallet == tx.registry.treasury:
            concern = None
        elif tx.registry.successor(wallet):
            concern = "and is retired. Once its purchases have ended, this moves the rest: signerd fund --send"
        holds = f"Wallet {wallet} holds {format_money(value)} {each.symbol} on {network_name(chain_id)}"
        found[each.place] = balance._replace(warning=concern and f"{holds}, {concern}")
    return found


class LowWatch:
    """Keeps the pace of a network's wallets, and journals each one that starts to run low."""

    def __init__(self, store: Store, chain_id: int) -> None:
        self._store = store
        self._chain_id = chain_id
        self._paces: dict[Place, Money] = {}
        self._due = 0.0

    def step(self) -> None:
        with self._store.read() as tx:
            if (started := time.monotonic()) >= self._due:
                self._paces = paces(tx)
                self._due = started + min(_PACE_REST * (time.monotonic() - started), _LONGEST_PACE_REST)
            stored = seen.every(tx, self._chain_id)
            found = assessed(tx, [each._replace(pace=self._paces.get(each.place, 0)) for each in stored])
        news = [(each, self._paces.get(each.place, 0), found.get(each.place)) for each in stored]
        news = [
            (each, pace, now) for each, pace, now in news if (pace, _is_low(each, now)) != (each.pace, each.told_low)
        ]
        for batch in batched(news):
            with self._store.write(uses_policy=False) as tx:
                for each, pace, now in batch:
                    seen.set_pace(tx, each.place, pace)
                    seen.tell_low(tx, each.place, _entry(each, pace, now) if now and _is_low(each, now) else None)


def _is_low(stored: Seen, now: Balance | None) -> bool:
    """Once it has been told, it stays low until it has a day more than that, so that it does not flap."""
    return now is not None and now.days_left is not None and now.days_left < LOW_DAYS + stored.told_low


def _entry(stored: Seen, pace: Money, now: Balance) -> WalletLow:
    where = {"wallet": now.wallet, "network": network_id(now.chain_id), "asset": stored.place.asset}
    return WalletLow(**where, agents=list(now.spenders), balance=now.value, pace=pace, message=now.warning or "")


def _running_dry(days: float, pace: Money, was_denied: bool) -> str:
    if was_denied:
        return f"and a payment was denied because that is too little. {_SEND_MORE}"
    lasts = "less than a day" if days < 1 else f"about {counted(round(days), 'day')}"
    return f"which lasts {lasts} at its recent pace of {format_money(pace)} a day. {_SEND_MORE}"


def unfrozen(tx: Transaction, agents: Iterable[str]) -> list[str]:
    named = {each.subject for each in tx.registry.freezes if each.kind == "agent"}
    wider = [each for each in tx.registry.freezes if each.kind not in ("agent", "payee")]
    return [name for name in agents if name not in named and not frozen(wider, name)]


def chain_warnings(tx: Transaction) -> list[str]:
    warnings = []
    for state in holdings.node_states(tx):
        name = network_name(state.chain_id)
        warnings += [f"{name}: {problem}" for problem in state.problems]
        if tx.wall - state.tried_at > 3 * state.poll + _GRACE:
            warnings.append(
                f"{name}: Nothing has been reconciled since {iso(state.tried_at)}. "
                "Start the daemon, or run: signerd reconcile"
            )
    watched = {state.chain_id for state in holdings.node_states(tx)}
    in_use = {each.wallet.address for each in tx.registry.accounts.values() if each.removed_at is None}
    for each in seen.every(tx):
        chain_id, _, wallet = each.place
        if chain_id in watched and (each.balance or wallet in in_use):
            warnings += [f"{network_name(chain_id)}: {advice(which, wallet, each.symbol)}" for which in each.obstacles]
    warnings += _metering_warnings(tx, watched)
    if tx.registry.treasury in tx.registry.alarmed:  # no agent's freeze shows this one
        warnings.append(TREASURY_ALARMED)
    return list(dict.fromkeys(warnings))


def _metering_warnings(tx: Transaction, watched: Collection[int]) -> Iterator[str]:
    """A shared wallet's metered payments stop when its standing allowance has been used up."""
    policy = tx.counting_policy
    if not (policy and policy.metered):
        return
    for place, cover in covers.every(tx).items():
        users = [policy.agents[each.name] for each in tx.registry.users(place.wallet) if each.name in policy.agents]
        asset, is_shared = policy.assets.get(place[:2]), len(users) > 1 or any(each.customers for each in users)
        if asset and is_shared and cover.allowance and place.chain_id in watched:
            left, largest = asset.cost(cover.allowance.amount), max(each.max_payment for each in users)
            if left < largest:
                yield (
                    f"{network_name(place.chain_id)}: Shared wallet {place.wallet} has an allowance of "
                    f"{format_money(left)} {asset.symbol}, so a metered payment above that is denied. "
                    f"To raise it: signerd permit {users[0].name} --amount AMOUNT"
                )


def lag(tx: Transaction) -> dict[int, int]:
    """Seconds since the last block at which all of a network's wallets agreed with the books."""
    watched = {state.chain_id for state in holdings.node_states(tx)}
    found: dict[int, int] = {}
    for each in holdings.every(tx):
        if each.chain_id in watched:
            found[each.chain_id] = max(found.get(each.chain_id, 0), (tx.wall - each.checked_at) // 1000)
    return found


def _concern(value: Money, spenders: list[Agent], free: list[Agent]) -> str | None:
    if not spenders:
        return "which no agent may spend. To move it: signerd sweep AGENT"
    needed = sum(allowed_in(agent.budgets, 30) + allowed_in(agent.approval.budgets, 30) for agent in spenders)
    # A wallet that is filled once a month needs some room above that month's budget.
    if value > max(needed, 2 * sum(min(agent.budgets.values()) for agent in spenders)):
        return f"far more than the {format_money(needed)} that its budgets allow in 30 days. A stolen key takes it all."
    largest = max((min(agent.max_payment, *agent.budgets.values()) for agent in free), default=0)
    if value < largest:
        return f"too little for a payment of {format_money(largest)}, which the policy allows. {_SEND_MORE}"
    return None


def allowed_in(limits: Limits, days: int) -> Money:
    """A window that is longer than that time may still be used up within it."""
    each = (limit * -(-days * DAY // (window.length or _CALENDAR[window.calendar])) for window, limit in limits.items())
    return min(each, default=0)


_ADVICE: dict[Obstacle, str] = {
    "paused": (
        "{symbol} is paused by its issuer, so no payment, cancellation or sweep can be mined. Freezing still works, "
        "and signatures still run out. Cancel or sweep again once the pause ends."
    ),
    "blacklisted": (
        "Wallet {wallet} is blacklisted by the issuer of {symbol}, so no payment or sweep from it can be mined, and "
        "only the issuer can change that. Cancelling still works. Give its agents new keys: signerd agent rotate"
    ),
    "code": (
        "Wallet {wallet} has code, as after an EIP-7702 delegation, which signerd never signs. That code now judges "
        "the wallet's signatures, so payments, cancellations and sweeps may revert. Unless you put it there, the key "
        "is out: freeze its agents, send it no more money, and try a sweep."
    ),
}


def advice(obstacle: Obstacle, wallet: Address, symbol: str) -> str:
    return _ADVICE[obstacle].format(wallet=wallet, symbol=symbol)
