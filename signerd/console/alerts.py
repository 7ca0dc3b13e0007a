"""What is wrong: the trouble that every page shows, and the lesser warnings of the overview."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from policy.money import format_money
from policy.quoting import listed
from policy.window import DAY, Window
from signerd.chain.balances import Balance, chain_warnings
from signerd.core import clock, daemons, outside
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.notify import destinations
from signerd.notify.checks import mistake_in, mistyped_kinds
from signerd.queries import journal
from signerd.queries.customers import frozen_customers
from signerd.queries.journal import Recorded
from signerd.queries.payments import Query, find_payments, total
from signerd.queries.status import widest_first
from signerd.text.values import counted

_RECENT = Window(7 * DAY)
_FREEZES_NAMED = 3
_NAMED_FROM = 100  # a warning names the agents of this many of its newest cases, and links to all


class Alert(NamedTuple):
    level: Literal["bad", "warn"]
    text: str
    link: str = ""
    stays_in_view: bool = False  # however many others there are


def trouble(home: Home, tx: Transaction) -> Iterator[Alert]:
    """It must not need the policy. A phone has room for few, so outages come before what can stand for days."""
    running = daemons.running(tx)
    if bypassed := tx.store.bypassed():
        yield Alert("bad", bypassed)
    elif not running:
        yield Alert("bad", "No daemon is running, so nothing is signed.")
    for daemon in running:
        for name, (ok, detail) in daemon.devices.items():
            if not ok:
                yield Alert("bad", f"Device {name} is down on {daemon.name}: {detail}")
        yield from (Alert("bad", text) for text in daemon.job_troubles())
    if fault := tx.state.clock_fault:
        yield Alert("bad", f"Clock fault. {fault} Nothing is signed until someone runs: signerd clock accept")
    if isinstance(fault_of_policy := tx.store.checked_policy(tx), str):
        why = " ".join(fault_of_policy.splitlines())
        yield Alert("bad", f"The policy in force cannot be used, so nothing is signed. {why}")
    if lost := outside.unexplained(tx, _RECENT.start(tx.now)):
        sums = _sums(tx, len(lost), sum(each.cost for each in lost))
        text = f"In the last 7 days, {sums} left a wallet without signerd's authorization."
        link = f"/payments?state=unexplained&span={_RECENT}&total=all"
        yield Alert("bad", _about(tx, (each.wallet for each in lost), text), link)
    if alarms := _recent(tx, "spending.suspected"):
        text = _about(tx, (each["wallet"] for each in alarms), "The theft alarm went off in the last 7 days.")
        yield Alert("bad", text, f"/journal?kind=spending.suspected&span={_RECENT}")
    if not isinstance(fault_of_policy, str) and home.drift(tx):
        yield Alert("warn", "policy.toml is not the policy in force.", "/policy")
    yield from _frozen(tx)


def _frozen(tx: Transaction) -> Iterator[Alert]:
    names = list(dict.fromkeys(map(str, widest_first(tx.registry.freezes))))
    shown = names[:_FREEZES_NAMED]
    customers = frozen_customers(tx)
    if more := len(names) - len(shown):
        shown[-1] += f" and {more + customers:,} more"
    elif customers:
        shown.append(counted(customers, "customer"))
    if shown:
        yield Alert("bad" if names else "warn", f"Frozen: {', '.join(shown)}.", "/freezes", stays_in_view=True)


def warnings(home: Home, tx: Transaction, balances: list[Balance]) -> Iterator[Alert]:
    query = Query(disputed=True, since=_RECENT.start(tx.now))
    if newest := find_payments(tx, query, None, _NAMED_FROM):
        disputed = total(tx, query)
        sums = _sums(tx, disputed.payments, disputed.spent)
        text = f"In the last 7 days, {sums} settled although the seller reported failure."
        link = f"/payments?state=disputed&span={_RECENT}&total=all"
        yield Alert("warn", _about(tx, (each.agent for each in newest), text), link)
    if rises := _recent(tx, "price.rose"):
        text = _about(tx, (each["agent"] for each in rises), "A seller quoted a higher price in the last 7 days.")
        yield Alert("warn", text, f"/journal?kind=price.rose&span={_RECENT}")
    with suppress(SignerdError):
        yield from _channels(home, tx)
    yield from (Alert("warn", warning) for warning in chain_warnings(tx))
    for balance in balances:
        if balance.warning:
            yield Alert("warn", _about(tx, [balance.wallet], balance.warning))


def _channels(home: Home, tx: Transaction) -> Iterator[Alert]:
    failing = destinations.failing(home.settings(), tx)
    for each in destinations.listed(home.settings()):
        if mistake := mistake_in(each):
            yield Alert("warn", f"Nothing is sent to {each.name} of signerd.toml. {mistake}")
        elif each in failing:
            yield Alert("warn", f"Notifications to {each.name} are failing, and will be tried again.")
        if mistyped := mistyped_kinds(each):
            yield Alert("warn", mistyped)


def _recent(tx: Transaction, kind: str) -> list[Recorded]:
    newest = journal.latest(tx, [kind], tx.journal.head.seq + 1, _NAMED_FROM)
    redatings = clock.redatings(tx) if newest else []
    return [each for each in newest if clock.dated(each["at"], each["seq"], redatings) >= _RECENT.start(tx.now)]


def _about(tx: Transaction, agents_or_wallets: Iterable[str], text: str) -> str:
    names = {name for each in set(agents_or_wallets) for name in tx.registry.answerable(each)}
    return f"{listed(names, 3)}: {text}"


def _sums(tx: Transaction, count: int, cost: int) -> str:
    return f"{counted(count, 'payment')} ({format_money(cost)} {tx.stored_policy().currency})"
