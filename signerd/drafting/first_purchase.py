"""Puts the first purchase of each newly pinned route to the real rules, and says what would stand in its way."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from policy.budgets import Budget, TotalKey, Usage
from policy.decide import Denied, Moment, decide, may_sign_in
from policy.model import Agent, Customer, Policy
from policy.money import UNIT, Money
from policy.order import Funds, Offer, Order, SignInFields, Unreadable
from policy.origin import Origin
from policy.quoting import listed, printable
from policy.verdict import Denial
from signerd.core import accounts
from signerd.core.gate.metering import NO_HOST, Host
from signerd.core.gate.request import moment_for
from signerd.core.store.transaction import Transaction
from signerd.drafting.payee_add import Sale
from signerd.drafting.unpaid_requests import Terms
from signerd.text.values import counted

_MAX_DECISIONS = 2000
_CUSTOMER = "(new)"
_SELLERS_FAULTS = ("offer.no_extra", "offer.checksum")


class _NoPast:
    """The history of a signer that has paid nothing."""

    def usage(self, key: TotalKey) -> Usage:
        return Usage(0, 0)

    ceiling = usage

    def adds(self, key: TotalKey, cost: Money) -> Usage:
        return Usage(cost, 1)

    def frees_at(self, budget: Budget, needed: int) -> int | None:
        return None

    def funds(self, offer: Offer) -> Funds | None:
        return None

    def metering(self, offer: Offer) -> Denial | None:
        return None

    def last_bought(self, order: Order, since: int) -> int | None:
        return None

    def earlier_costs(self, order: Order) -> Sequence[Money]:
        return ()

    def denials_since(self, agent: str, since: int, enough: int) -> int:
        return 0


def obstacles(
    policy: Policy, sales: Sequence[Sale], meant: Collection[str], tx: Transaction | None, host: Host = NO_HOST
) -> list[str]:
    """For the agents that are `meant`, or else for all that may pay those payees.

    With the signer's store, it also knows of freezes, of what has been spent, and of wallets. `host` has its nodes
    and devices.
    """
    payees = {policy.pins[sale.wanted.target.origin].name for sale in sales}
    agents = [each for each in policy.agents.values() if (each.name in meant if meant else each.payees & payees)]
    most, notes = max(_MAX_DECISIONS // max(len(sales), 1), 1), []
    if others := [agent.name for agent in agents[most:]]:
        notes.append(f"A first purchase was not tried for {listed(others)}. To try one, give --agent NAME.")
    live = {
        sale.wanted.target.origin: sale.answer
        for sale in sales
        if isinstance(sale.answer, Terms) and not sale.only_signs_in
    }
    # Those that meet the same rule are told once, in the words of the first.
    found: dict[tuple[str, str], list[tuple[str, Sale, str]]] = defaultdict(list)
    for agent in agents[:most]:
        moment = _moment(policy, agent, tx, host)
        if tx and not _has_wallet(tx, agent.name):
            notes.append(f"Agent {agent.name} has no wallet on this signer. Make one: signerd agent add {agent.name}")
        for sale in sales:
            if policy.pins[sale.wanted.target.origin].name in agent.payees:
                for outcome, tag, message in _try(moment, agent, sale, live):
                    found[outcome, tag].append((agent.name, sale, message))
    for (outcome, tag), cases in found.items():
        routes, names = {str(sale) for _, sale, _ in cases}, {name for name, _, _ in cases}
        name, sale, message = cases[0]
        first = f" For {name} at {sale}:" if len(cases) > 1 else ""
        which = listed(routes, 5) if len(routes) <= 5 else f"{counted(len(routes), 'route')} ({listed(routes, 5)})"
        notes.append(f"For {listed(names)}, {which} {outcome} ({tag}).{first} {printable(message, 400)}")
    return notes


def _has_wallet(tx: Transaction, agent: str) -> bool:
    return agent in tx.registry.accounts and not accounts.is_removed(tx, agent)


def _moment(policy: Policy, agent: Agent, tx: Transaction | None, host: Host) -> Moment:
    customer = Customer(agent.name, _CUSTOMER) if agent.customers else None
    if tx and _has_wallet(tx, agent.name):
        return moment_for(tx, agent.name, customer and customer.name, None, host=host)._replace(policy=policy)
    return Moment(policy, tx.registry.freezes if tx else (), _NoPast(), int(time.time() * 1000), customer=customer)


def _try(moment: Moment, agent: Agent, sale: Sale, live: dict[Origin, Terms]) -> Iterator[tuple[str, str, str]]:
    target = sale.wanted.target
    if sale.only_signs_in:
        fields = sale.answer.sign_in if isinstance(sale.answer, Terms) else None
        if isinstance(denial := may_sign_in(moment, agent.name, target.origin), Denial):
            yield "will be denied", denial.tag, denial.message
        elif isinstance(fields, SignInFields) and not {*fields.chain_ids} & {*agent.networks}:
            yield "will be denied", "sign_in.chain", "The seller takes no sign-in on any of the agent's `networks`."
        return
    offers = sale.answer.challenge.offers if isinstance(sale.answer, Terms) else _likely(moment.policy, sale, live)
    if not offers:
        return
    verdict = decide(moment, Order(agent.name, target, sale.wanted.probe.method), offers)
    if isinstance(verdict, Denied):
        yield "will be denied", verdict.denial.tag, verdict.denial.message
    else:
        yield from (("will wait for a person", hold.tag, hold.message) for hold in verdict.holds)
        yield from (("may fail", note.tag, note.message) for note in verdict.warnings if note.tag in _SELLERS_FAULTS)
        if isinstance(sale.answer, Terms) and "mppx" in (sale.answer.challenge.extensions or ()):
            yield "may fail", "mppx", 'Such a seller refuses signerd unless it sets x402: { routeBinding: "resource" }.'
        if sale.route and sale.route.needs_more:
            yield "may fail", "inputs", "It requires a header or an input that the catalogue cannot show to agents."


def _likely(policy: Policy, sale: Sale, live: dict[Origin, Terms]) -> Sequence[Offer | Unreadable]:
    """For a route that was not asked: its listed price, on the terms of another route, or else in any known token."""
    origin = sale.wanted.target.origin
    cost = (sale.route.stated.cost(policy) if sale.route else None) or 0
    if origin in live:
        offers = [each for each in live[origin].challenge.offers if isinstance(each, Offer)]
    else:
        offers = [
            Offer(0, *token, address, 0, scheme=min(policy.pins[origin].schemes))
            for address in sorted(policy.pins[origin].pay_to or ())[:1]
            for token in policy.assets
        ]
    known = ((offer, policy.assets.get((offer.chain_id, offer.asset))) for offer in offers)
    return [replace(offer, amount=cost * 10**asset.decimals // UNIT) for offer, asset in known if asset]
