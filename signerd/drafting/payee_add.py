"""Works out what sellers' answers add to a policy.

Of a seller's words, only addresses, prices, paths, and the names and types of inputs are written.
"""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import NamedTuple

from policy.address import Address
from policy.changes.payees import may_overlap
from policy.fields import MAX_PRICES, MAX_PROBE, MAX_ROUTE_LISTS, MAX_SKIPPED
from policy.lookalike import Pins
from policy.model import Payee, Policy, Probe
from policy.money import MAX_MONEY, Money, format_money
from policy.order import EXACT, UPTO
from policy.origin import Origin, Target
from policy.prices import SEGMENT, Price, exceeded
from policy.quoting import listed, printable
from policy.verdict import Denial
from policy.window import parse_window
from signerd.drafting.discovery.listed_routes import Route, merged, tool_route
from signerd.drafting.editing import PolicyText, free_name
from signerd.drafting.payee_text import ANY_ADDRESS_WINDOW, probe_text, write_payee
from signerd.drafting.quotes import Quote, out_of_reach, payable_by_agents, quotes_or_ceilings
from signerd.drafting.routes import Wanted, example_of, route_of, without_ids
from signerd.drafting.unpaid_requests import Answer, Failure, Terms


@dataclass(frozen=True)
class Choices:
    name: str | None = None
    agents: Sequence[str] = ()
    exact: bool = False
    keep_query: bool = False
    new_address: bool = False
    raise_price: bool = False
    any_address: Money | None = None  # the budget of a seller whose address changes
    sign_in: bool = False
    listed_max: bool = False
    upto: bool = False


class Remedy(Enum):
    """A choice that loosens a pin, and that a seller has turned out to need."""

    UPTO = auto()
    ANY_ADDRESS = auto()
    SIGN_IN = auto()
    LISTED_MAX = auto()


class Sale(NamedTuple):
    """One request to pin."""

    wanted: Wanted
    answer: Answer | None  # None if it could not be asked, and only its list says what it takes
    route: Route | None = None  # as the seller lists it

    def __str__(self) -> str:
        return self.route.pattern if self.route else str(self.wanted)

    @property
    def template(self) -> str | None:
        """Its pattern, where that is the seller's own word."""
        return self.route.pattern if self.route and not self.route.loose else None

    @property
    def only_signs_in(self) -> bool:
        if self.answer is None:
            return bool(self.route and self.route.signs_in)
        return isinstance(self.answer, Terms) and not self.answer.challenge.offers


class _Refused(Exception):
    pass


@dataclass
class Additions:
    """Each request is taken whole, or refused and leaves nothing behind."""

    policy: Policy
    choices: Choices
    payees: dict[Origin, Payee] = field(default_factory=dict)  # those that were asked about, as they would be
    taken: list[Sale] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    remedies: dict[Remedy, set[Origin]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._payable = payable_by_agents(self.policy)
        self._names = set(self.policy.payees)
        caps = (max(agent.max_payment, agent.approval.max_payment or 0) for agent in self.policy.agents.values())
        self._highest_cap = max(caps, default=MAX_MONEY)

    def take_all(self, sales: Sequence[Sale]) -> None:
        sellers = {origin: n for n, origin in enumerate(dict.fromkeys(each.wanted.target.origin for each in sales))}

        def turn(sale: Sale) -> tuple[int, bool, bool, int]:
            """Those that bring an address come first, and the seller's own templates before their parts.

            A guessed /items/{id} comes last, so that a dear /items/premium does not raise it.
            """
            target = sale.wanted.target
            ids = -sale.template.count(SEGMENT) if sale.template else without_ids(target.path).count(SEGMENT)
            return sellers[target.origin], sale.only_signs_in, sale.answer is None, ids

        for sale in sorted(sales, key=turn):
            self.take(sale)
        for origin, payee in self.payees.items():
            if origin not in self.policy.pins and len(payee.pay_to or ()) > 1:
                self.notes.append(f"{origin} names several addresses. Each of them may be paid for any of its routes.")
            if UPTO in payee.schemes and payee.name not in self.policy.metered:
                self.notes.append(
                    f"{origin} charges by use, so its prices are ceilings. Paying it takes a node, and a key that is "
                    "not on a Ledger. Parallel calls and shared wallets also need: signerd permit AGENT --amount AMOUNT"
                )
            elif self.choices.upto and UPTO not in payee.schemes:
                self.notes.append(f'{origin} can be paid by "{EXACT}", so --upto was not needed.')
            if self.choices.any_address is not None and payee.pay_to is not None:
                self.notes.append(f"{origin} named the same address each time, so --any-address was not needed.")

    def take(self, sale: Sale) -> None:
        origin = sale.wanted.target.origin
        payee = self.payees.get(origin) or self.policy.pins.get(origin) or self._new_payee(origin)
        try:
            if origin not in self.policy.pins and origin not in self.payees:
                self._refuse_like_origin(origin)
            if sale.only_signs_in:
                payee = self._with_sign_in(payee, sale)
            elif sale.answer is None:
                payee = self._as_listed(payee, sale)
            else:
                payee = self._as_quoted(payee, sale, sale.answer)
        except _Refused as refusal:
            self.refusals.append(f"{sale}: {refusal}")
            return
        self.payees[origin] = _described(payee, sale)
        self.taken.append(sale)
        self._names.add(payee.name)
        if payee.unlisted == "allow":
            self.notes.append(f'Payee {payee.name} still pays any route. Set unlisted = "deny" once all are listed.')

    def remember(self, origin: Origin, lists: Iterable[str], declined: Sequence[str]) -> None:
        """For `payee check`: where the seller lists its routes, and which of them are not wanted."""
        if not (payee := self.payees.get(origin) or self.policy.pins.get(origin)):
            return
        lists = [path for path in lists if "?" not in path or self._keeps_query(f"The list at {origin}")]
        taken = {sale.route.pattern for sale in self.taken if sale.route}
        taken |= {f"{sale.wanted.probe.method} {sale.wanted.target.path}" for sale in self.taken}
        still = [each for each in payee.skipped if each not in taken]
        if covered := [each for each in declined if any(p.lists(*example_of(each, origin)) for p in payee.prices)]:
            self.notes.append(f"A wider pattern still lets agents buy {listed(covered)}, up to that pattern's price.")
        self.payees[origin] = replace(
            payee,
            route_lists=tuple(dict.fromkeys([*payee.route_lists, *lists]))[:MAX_ROUTE_LISTS],
            skipped=tuple(dict.fromkeys([*still, *declined]))[:MAX_SKIPPED],
        )

    def text(self) -> str:
        text = PolicyText(self.policy)
        for origin, payee in self.payees.items():
            write_payee(text, self.policy.pins.get(origin), payee)
        for agent in map(self.policy.agents.__getitem__, self.choices.agents):
            if names := [payee.name for payee in self.payees.values() if payee.name not in agent.payees]:
                text.grant(agent.name, agent.team, names)
        return text.text()

    def _new_payee(self, origin: Origin) -> Payee:
        name = self.choices.name or free_name(origin, self._names)
        return Payee(name, origin, frozenset(), None, None, {}, (), "deny")

    def _pins(self) -> tuple[Pins, Pins]:
        return Pins.of(self.policy), Pins(self.payees.values())

    def _money(self, cost: Money) -> str:
        return f"{format_money(cost)} {self.policy.currency}"

    def _needs(self, remedy: Remedy, payee: Payee) -> None:
        self.remedies.setdefault(remedy, set()).add(payee.origin)

    def _refuse_like_origin(self, origin: Origin) -> None:
        for pins in self._pins():
            if likeness := pins.like_origin(origin):
                other = likeness.payees[0]
                raise _Refused(
                    f"It is a look-alike of payee {other.name} ({other.origin}): {likeness.how}. If it is another "
                    "seller that you trust, write its [payees.NAME] by hand."
                )

    def _as_quoted(self, payee: Payee, sale: Sale, answer: Answer) -> Payee:
        def read(answer: Answer) -> list[Quote] | Failure:
            return quotes_or_ceilings(answer, self.policy, self._payable, payee.pay_to or (), payee.schemes)

        if isinstance(quotes := read(answer), Failure):
            raise _Refused(quotes.message)
        assert isinstance(answer, Terms)
        if UPTO not in payee.schemes and any(quote.is_ceiling for quote in quotes):
            payee = self._with_upto(payee)
        again = second if answer.again and isinstance(second := read(Terms(answer.again)), list) else quotes
        payee = self._with_addresses(payee, {each.address for each in quotes}, {each.address for each in again})
        cost = live = max(quote.cost for quote in (*quotes, *again))
        stated = sale.route.stated.cost(self.policy) if sale.route else None
        varies = bool(sale.route and sale.route.stated.varies)
        most = stated if varies else None
        if most is not None and live < most <= MAX_MONEY and self.choices.listed_max:
            cost = most
        payee = self._with_probe(self._with_price(payee, sale, cost), sale)
        if varies and (most is None or _cap(payee, sale) < most):
            self._note_varying_price(payee, sale, most)
        if not varies and stated is not None and 0 < stated < live:
            self.notes.append(
                f"{sale} is listed at {self._money(stated)}, but {sale.wanted} asks {format_money(live)}."
            )
        if unreachable := out_of_reach(quotes, self._payable):
            self.notes.append(f"{payee.origin}: {unreachable}")
        if live > self._highest_cap:
            self.notes.append(
                f"{sale} costs {self._money(live)}, which is above every agent's max_payment. Make sure that the "
                "seller means it."
            )
        if answer.sign_in and not payee.sign_in and not self.choices.sign_in:
            self.notes.append(
                f"{payee.origin} offers a sign-in. If a job's result or a second reading needs one, add --sign-in."
            )
        return replace(payee, sign_in=payee.sign_in or self.choices.sign_in)

    def _with_upto(self, payee: Payee) -> Payee:
        if not self.choices.upto:
            self._needs(Remedy.UPTO, payee)
            raise _Refused(
                'It charges by use, in the scheme "upto": signerd signs a ceiling, and the seller takes any amount up '
                "to that. To allow it, add --upto."
            )
        return replace(payee, schemes=payee.schemes | {UPTO})

    def _note_varying_price(self, payee: Payee, sale: Sale, most: Money | None) -> None:
        fix = "Raise it by hand if you need more."
        if most is not None:
            self._needs(Remedy.LISTED_MAX, payee)
            fix = f"The seller lists up to {format_money(most)}. To allow that, add --listed-max."
        cap = self._money(_cap(payee, sale))
        self.notes.append(f"The price of {sale} varies, and a request above {cap} will be denied. {fix}")

    def _as_listed(self, payee: Payee, sale: Sale) -> Payee:
        assert sale.route
        if payee.pay_to == frozenset():
            raise _Refused("It was not asked, and no other route of this seller has given an address to pin.")
        if any(price.pattern == sale.route.pattern for price in payee.prices):
            return payee
        cost = sale.route.stated.cost(self.policy)
        assert cost is not None
        return self._with_price(payee, sale, cost)

    def _with_sign_in(self, payee: Payee, sale: Sale) -> Payee:
        if isinstance(sale.answer, Terms) and isinstance(denial := sale.answer.sign_in, Denial):
            raise _Refused(f"It asks for a sign-in that signerd would not sign. {printable(denial.message, 400)}")
        if payee.pay_to == frozenset():
            raise _Refused(
                "It only asks for a sign-in, so it names no address. Give a paid URL of this seller with it."
            )
        if not payee.sign_in and not self.choices.sign_in:
            self._needs(Remedy.SIGN_IN, payee)
            raise _Refused(
                "It only asks agents to sign in, as the result of a paid job may. Without that, they could pay and "
                "not get the result. To set sign_in = true, add --sign-in."
            )
        # A sign-in needs no listed route. The price of 0 only shows it in the agents' catalogue.
        with suppress(_Refused):
            payee = self._with_price(payee, sale, 0)
        return replace(payee, sign_in=True)

    def _with_addresses(self, payee: Payee, first: Collection[Address], second: Collection[Address]) -> Payee:
        """`first` and `second` are from two answers to one request."""
        if payee.pay_to is None or not (new := {*first, *second} - payee.pay_to):
            return payee
        was_pinned, rotates = payee.origin in self.policy.pins, first != second
        if (rotates or was_pinned) and (budget := self.choices.any_address) is not None:
            window = parse_window(ANY_ADDRESS_WINDOW, self.policy.timezone)
            return replace(payee, pay_to=None, budgets={**payee.budgets, window: budget})
        if rotates:
            # For a pinned seller this may be a break-in, so there it takes the flag and not just a yes.
            if not was_pinned:
                self._needs(Remedy.ANY_ADDRESS, payee)
            raise _Refused(
                "It named another address when it was asked again, so a pinned one would never be paid. To set "
                f'pay_to = "any" with a budget for {ANY_ADDRESS_WINDOW}, add --any-address AMOUNT. A hijacked agent '
                "could send that budget anywhere."
            )
        for address in sorted(new):
            if alike := next(filter(None, (pins.like_address(address) for pins in self._pins())), None):
                raise _Refused(
                    f"Its address {address} is a look-alike of one of payee {alike[0].name}: the same first and last "
                    "digits."
                )
        if was_pinned and not self.choices.new_address:
            raise _Refused(
                f"It asks to be paid at {listed(new)}, but payee {payee.name} is paid at {listed(payee.pay_to)}. Ask "
                "the seller by another way whether that address is its own. If it is, add --new-address."
            )
        return replace(payee, pay_to=payee.pay_to | new)

    def _with_price(self, payee: Payee, sale: Sale, cost: Money) -> Payee:
        if not _lists(payee.prices, sale):
            payee, cost = self._with_route(payee, sale, cost)
        too_low = exceeded(payee.prices, sale.wanted.probe.method, sale.wanted.target, cost)
        prices = {price.pattern: price for price in payee.prices}
        own = Price(self._own_pattern(sale), cost, overrides=True)
        old = self.policy.pins.get(payee.origin)
        pinned, limits = {price.pattern for price in old.prices} if old else set(), []
        for price in too_low:
            if is_wider := own.pattern != price.pattern and bool(own.pattern) and own.is_part_of(price):
                prices[own.pattern] = replace(own, cap=max(cost, prices.get(own.pattern, own).cap))
            else:
                prices[price.pattern] = replace(prices[price.pattern], cap=cost)
            # A price that this same run has added is not pinned yet, so the dearer of two ids may raise it.
            if price.pattern in pinned or (sale.route and not is_wider and price.pattern != sale.route.pattern):
                limits.append((f"the price of {price.pattern}", price.cap))
        if payee.max_payment is not None and payee.max_payment < cost:
            limits.append(("its max_payment", payee.max_payment))
            payee = replace(payee, max_payment=cost)
        if limits and not self.choices.raise_price:
            what, cap = limits[0]
            raise _Refused(
                f"It costs {self._money(cost)}, and payee {payee.name} has {what} at {format_money(cap)}. To accept "
                "that, add --raise-price."
            )
        if len(prices) > MAX_PRICES:
            raise _Refused(f"Payee {payee.name} has {MAX_PRICES} prices already, which is the limit.")
        return replace(payee, prices=tuple(prices.values()))

    def _own_pattern(self, sale: Sale) -> str:
        """Empty for a URL of the operator's, which may stand for all of a pattern that lists it."""
        if sale.route and not (sale.route.own and sale.route.loose):
            return sale.route.pattern
        return route_of(sale.wanted.probe.method, sale.wanted.target, exact=True) if self.choices.exact else ""

    def _with_route(self, payee: Payee, sale: Sale, cost: Money) -> tuple[Payee, Money]:
        """Lists it so that it shuts no dearer route. That may take a higher price than `cost`."""
        method, target = sale.wanted.probe.method, sale.wanted.target
        new = Price(sale.template or route_of(method, target, self.choices.exact), cost)
        dearer = [price for price in payee.prices if price.cap > cost]
        parts = [price for price in dearer if sale.route and price.is_part_of(new)]
        # One that an older price caps already would be freed from that too.
        parts = [p for p in parts if p.overrides or not exceeded(payee.prices, *_example(payee, p.pattern), p.cap)]
        overriding = {price.pattern: replace(price, overrides=True) for price in parts}
        others = [price for price in dearer if price.pattern not in overriding]
        if not sale.template and any(may_overlap(new.pattern, price.pattern) for price in others):
            new, overriding, others = Price(route_of(method, target, exact=True), cost), {}, dearer
        if shut := [price for price in others if new.caps(*_example(payee, price.pattern))]:
            dearest = max(shut, key=lambda price: price.cap)
            if not self.choices.raise_price or sale.only_signs_in:
                raise _Refused(
                    f"Its price, {self._money(cost)}, would also cap {dearest.pattern}, which is pinned at "
                    f"{format_money(dearest.cap)}. To pin both at the higher price, add --raise-price."
                )
            new = replace(new, cap=dearest.cap)
        prices = [overriding.get(price.pattern, price) for price in payee.prices if price.pattern != new.pattern]
        return replace(payee, prices=(*prices, new)), new.cap

    def _with_probe(self, payee: Payee, sale: Sale) -> Payee:
        wanted, route = sale.wanted, sale.route
        # `payee check` sends a probe unasked, and a policy keeps none of a seller's examples. It reads the list anew.
        is_from_list = route and not route.own
        if wanted.target.tool or (is_from_list and wanted.probe != Probe("GET", wanted.target.path)):
            return payee
        probe = wanted.probe if self.choices.keep_query else replace(wanted.probe, path=wanted.target.path)
        if probe in payee.probes or (route and route.filled):
            return payee
        if len(probe_text(probe)) > MAX_PROBE or len(payee.probes) >= MAX_PRICES:
            self.notes.append(f"{wanted} gets no probe: it is too long, or the payee has too many.")
            return payee
        if probe != wanted.probe:
            self.notes.append(
                f"The probe for {wanted} leaves out the query, which can hold a secret. If the seller needs it to "
                "quote this price, `payee check` will fail: add --keep-query."
            )
        return replace(payee, probes=(*payee.probes, probe))

    def _keeps_query(self, what: str) -> bool:
        if not self.choices.keep_query:
            self.notes.append(
                f"{what} has a query, which can hold a secret. For `payee check` to read it, add --keep-query."
            )
        return self.choices.keep_query


def _lists(prices: Sequence[Price], sale: Sale) -> bool:
    """Whether they list its request and, if it has a template, all of that."""
    method, target = sale.wanted.probe.method, sale.wanted.target
    whole = example_of(sale.template, target.origin, target.url_path)[1] if sale.template else target
    return any(price.lists(method, whole) for price in prices)


def _cap(payee: Payee, sale: Sale) -> Money:
    return exceeded(payee.prices, sale.wanted.probe.method, sale.wanted.target, MAX_MONEY + 1)[0].cap


def _example(payee: Payee, pattern: str) -> tuple[str, Target]:
    server = payee.routes[pattern].endpoint if pattern in payee.routes else ""
    return example_of(pattern, payee.origin, server or "/mcp")


def _described(payee: Payee, sale: Sale) -> Payee:
    """What the policy says of a route stays, since the operator may have written it."""
    route = sale.route or (tool_route(sale.wanted) if sale.wanted.target.tool else None)
    if not route or not (route.description.inputs or route.description.endpoint):
        return payee
    had = payee.routes.get(route.pattern)
    if all(price.pattern != route.pattern for price in payee.prices) or (not had and len(payee.routes) >= MAX_PRICES):
        return payee
    description = merged(had, route.description) if had else route.description
    return replace(payee, routes={**payee.routes, route.pattern: description})
