"""Works out what sellers' live quotes add to a policy. Of a seller's words, only addresses and prices are written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from policy.address import Address
from policy.changes.payees import may_overlap
from policy.fields import MAX_PRICES, MAX_PROBE
from policy.lookalike import Pins
from policy.model import Payee, Policy, Probe
from policy.money import MAX_MONEY, Money, format_money
from policy.origin import Origin
from policy.prices import SEGMENT, Price
from policy.quoting import listed
from signerd.drafting.editing import PolicyText, free_name, set_prices
from signerd.drafting.quotes import Failure, out_of_reach, payable_by_agents, quotes_of
from signerd.drafting.routes import Wanted, route_of, without_ids
from signerd.x402.challenge import Challenge


@dataclass(frozen=True)
class Choices:
    name: str | None = None
    agents: Sequence[str] = ()
    exact: bool = False
    keep_query: bool = False
    new_address: bool = False
    raise_price: bool = False


class _Refused(Exception):
    pass


@dataclass
class Additions:
    """Each request is taken whole, or refused and leaves nothing behind."""

    policy: Policy
    choices: Choices
    payees: dict[Origin, Payee] = field(default_factory=dict)  # those that were asked about, as they would be
    refusals: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._payable = payable_by_agents(self.policy)
        self._names = set(self.policy.payees)
        caps = (max(agent.max_payment, agent.approval.max_payment or 0) for agent in self.policy.agents.values())
        self._highest_cap = max(caps, default=MAX_MONEY)

    def take_all(self, answers: Mapping[Wanted, Challenge | Failure]) -> None:
        """Of each seller, paths with fewer ids first: a dear /items/premium must not raise a new /items/{id}."""
        sellers = {origin: n for n, origin in enumerate(dict.fromkeys(each.target.origin for each in answers))}

        def turn(wanted: Wanted) -> tuple[int, int]:
            return sellers[wanted.target.origin], without_ids(wanted.target.path).count(SEGMENT)

        for wanted in sorted(answers, key=turn):
            self.take(wanted, answers[wanted])

    def take(self, wanted: Wanted, answer: Challenge | Failure) -> None:
        origin = wanted.target.origin
        payee = self.payees.get(origin) or self.policy.pins.get(origin) or self._new_payee(origin)
        try:
            if origin not in self.policy.pins and origin not in self.payees:
                self._refuse_like_origin(origin)
            pinned = payee.pay_to or ()
            quotes = answer if isinstance(answer, Failure) else quotes_of(answer, self.policy, self._payable, pinned)
            if isinstance(quotes, Failure):
                raise _Refused(quotes.message)
            payee = self._with_addresses(payee, frozenset(quote.address for quote in quotes))
            payee = self._with_price(payee, wanted, cost := max(quote.cost for quote in quotes))
            self.payees[origin] = self._with_probe(payee, wanted)
        except _Refused as refusal:
            self.refusals.append(f"{wanted}: {refusal}")
            return
        self._names.add(payee.name)
        if unreachable := out_of_reach(quotes, self._payable):
            self.notes.append(f"{origin}: {unreachable}")
        if cost > self._highest_cap:
            self.notes.append(
                f"{wanted} costs {format_money(cost)} {self.policy.currency}, which is above every agent's "
                "max_payment. Make sure that the seller means it."
            )
        if payee.unlisted == "allow":
            self.notes.append(f'Payee {payee.name} still pays any route. Set unlisted = "deny" once all are listed.')

    def text(self) -> str:
        text = PolicyText(self.policy)
        for origin, payee in self.payees.items():
            if old := self.policy.pins.get(origin):
                _write_changes(text, old, payee)
            else:
                text.add_payee(payee.name, _keys(payee))
        for agent in map(self.policy.agents.__getitem__, self.choices.agents):
            if names := [payee.name for payee in self.payees.values() if payee.name not in agent.payees]:
                text.grant(agent.name, agent.team, names)
        return text.text()

    def _new_payee(self, origin: Origin) -> Payee:
        name = self.choices.name or free_name(origin, self._names)
        return Payee(name, origin, frozenset(), None, None, {}, (), "deny")

    def _pins(self) -> tuple[Pins, Pins]:
        return Pins.of(self.policy), Pins(self.payees.values())

    def _refuse_like_origin(self, origin: Origin) -> None:
        for pins in self._pins():
            if likeness := pins.like_origin(origin):
                other = likeness.payees[0]
                raise _Refused(
                    f"It is a look-alike of payee {other.name} ({other.origin}): {likeness.how}. If it is another "
                    "seller that you trust, write its [payees.NAME] by hand."
                )

    def _with_addresses(self, payee: Payee, asked: frozenset[Address]) -> Payee:
        if payee.pay_to is None or not (new := asked - payee.pay_to):
            return payee
        for address in sorted(new):
            if alike := next(filter(None, (pins.like_address(address) for pins in self._pins())), None):
                raise _Refused(
                    f"Its address {address} is a look-alike of one of payee {alike[0].name}: the same first and last "
                    "digits."
                )
        if payee.pay_to and not self.choices.new_address:
            raise _Refused(
                f"It asks to be paid at {listed(new)}, but payee {payee.name} is paid at {listed(payee.pay_to)}. Ask "
                "the seller by another way whether that address is its own. If it is, add --new-address."
            )
        return replace(payee, pay_to=payee.pay_to | new)

    def _with_price(self, payee: Payee, wanted: Wanted, cost: Money) -> Payee:
        method, target = wanted.probe.method, wanted.target
        caps = {price.pattern: price.cap for price in payee.prices}
        too_low = [price for price in payee.prices if price.cap < cost and price.caps(method, target)]
        # A price that this same run has added is not pinned yet, so the dearer of two ids may raise it.
        old = self.policy.pins.get(payee.origin)
        limits = [(f"the price of {price.pattern}", price.cap) for price in too_low if old and price in old.prices]
        if payee.max_payment is not None and payee.max_payment < cost:
            limits.append(("its max_payment", payee.max_payment))
            payee = replace(payee, max_payment=cost)
        if limits and not self.choices.raise_price:
            what, cap = limits[0]
            raise _Refused(
                f"It costs {format_money(cost)} {self.policy.currency}, and payee {payee.name} has {what} at "
                f"{format_money(cap)}. To accept that, add --raise-price."
            )
        caps |= {price.pattern: cost for price in too_low}
        if not any(price.lists(method, target) for price in payee.prices):
            pattern = route_of(method, target, self.choices.exact)
            # The lowest cap holds, so with {id} it would shut a dearer route beside it.
            if any(price.cap > cost and may_overlap(pattern, price.pattern) for price in payee.prices):
                pattern = route_of(method, target, exact=True)
            caps[pattern] = cost
        if len(caps) > MAX_PRICES:
            raise _Refused(f"Payee {payee.name} has {MAX_PRICES} prices already, which is the limit.")
        return replace(payee, prices=tuple(Price(*each) for each in caps.items()))

    def _with_probe(self, payee: Payee, wanted: Wanted) -> Payee:
        probe = wanted.probe if self.choices.keep_query else replace(wanted.probe, path=wanted.target.path)
        if probe in payee.probes:
            return payee
        if len(_probe_text(probe)) > MAX_PROBE or len(payee.probes) >= MAX_PRICES:
            self.notes.append(f"{wanted} gets no probe: it is too long, or the payee has too many.")
            return payee
        if probe != wanted.probe:
            self.notes.append(
                f"The probe for {wanted} leaves out the query, which can hold a secret. If the seller needs it to "
                "quote this price, `payee check` will fail: add --keep-query."
            )
        return replace(payee, probes=(*payee.probes, probe))


def _keys(payee: Payee) -> dict[str, Any]:
    return {
        "origin": payee.origin,
        "pay_to": sorted(payee.pay_to or ()),
        "unlisted": payee.unlisted,
        "probes": [_probe_text(probe) for probe in payee.probes],
        "prices": {price.pattern: format_money(price.cap) for price in payee.prices},
    }


def _write_changes(text: PolicyText, old: Payee, new: Payee) -> None:
    key = ("payees", old.name)
    if new.pay_to and old.pay_to and (addresses := new.pay_to - old.pay_to):
        text.add_to_list((*key, "pay_to"), sorted(addresses))
    if new.max_payment is not None and new.max_payment != old.max_payment:
        text.set((*key, "max_payment"), format_money(new.max_payment))
    if probes := new.probes[len(old.probes) :]:
        text.add_to_list((*key, "probes"), [_probe_text(probe) for probe in probes])
    set_prices(text, old.name, {price.pattern: price.cap for price in new.prices if price not in old.prices})


def _probe_text(probe: Probe) -> str:
    return f"{probe.method} {probe.path} {probe.body}".rstrip()
