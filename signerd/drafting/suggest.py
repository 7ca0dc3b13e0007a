"""Drafts the tightest policy that would have allowed the past. Every edit narrows, and a replay checks the result."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from policy import scopes
from policy.budgets import Budget, for_each_window
from policy.changes.payees import is_needed_as_cap
from policy.document import Key
from policy.fields import MAX_PRICES
from policy.model import Agent, Payee, Policy
from policy.money import Money, format_money
from policy.order import EXACT, UPTO, History
from policy.prices import Price, check_listable
from policy.quoting import listed, printable
from policy.window import DAY, Window, parse_window
from signerd.audit.hash_chain import ParsedEntry
from signerd.core.mandates import in_force
from signerd.core.store.pages import Progress, unwatched
from signerd.core.store.transaction import Transaction
from signerd.drafting.editing import PolicyText, set_prices
from signerd.drafting.replay.report import Outcome
from signerd.drafting.replay.run import replay
from signerd.drafting.usage import Dearest, Needs, Route
from signerd.errors import SignerdError
from signerd.text.values import counted, iso

_CALENDAR = {"day": DAY, "month": 28 * DAY}
_MOST_LISTED = 100
_WIDE = 5  # a price that has room for this many times its route's cheapest payment is pointed out


class Terms(NamedTuple):
    since: int
    price_headroom: int = 25  # in percent
    budget_headroom: int = 100
    unlisted: Literal["ask", "deny"] = "deny"


class Suggestion(NamedTuple):
    policy: Policy
    notes: list[str]


def suggest(tx: Transaction, policy: Policy, terms: Terms, progress: Progress = unwatched) -> Suggestion:
    needs = Needs(policy)
    replay(tx, policy, terms.since, 0, progress, needs)
    if not needs.payments:
        raise SignerdError(
            f"Nothing that the policy in force allows was signed since {iso(terms.since)}, so there is nothing to "
            "learn from. Look further back with --since."
        )
    # A request that was denied then may pass in the replay and use up a tightened budget, so that is tried out.
    for with_budgets in (True, False):
        draft = _Draft(needs, terms, tx.now - terms.since if with_budgets else 0)
        new = in_force.parse(draft.text(), "the suggested policy")
        if not (lost := _lost(tx, new, needs, terms.since, progress)):
            break
    notes = [*_notes(needs, terms, with_budgets), *dict.fromkeys(draft.notes)]
    if unproven := [str(window) for window in draft.lowered if _shortest(window) > tx.now - needs.first_at]:
        notes.append(
            f"The first payment was at {iso(needs.first_at)}, so budgets per {listed(unproven)} were cut to fit less "
            "than one whole window. Raise them if the work goes on at this pace."
        )
    if lost:
        notes.append(f"Its replay also stops {counted(len(lost), 'other payment')}, by {listed(set(lost))}.")
    return Suggestion(new, notes)


def _lost(tx: Transaction, draft: Policy, needs: Needs, since: int, progress: Progress) -> list[str]:
    """The rule that stops each payment that should pass."""
    tags = []

    def observe(entry: ParsedEntry, now: Outcome | None, _: History) -> None:
        if now and now.result != "signed" and entry["seq"] in needs.signed:
            tags.append(now.tag)

    replay(tx, draft, since, 0, progress, observe)
    return tags


def _notes(needs: Needs, terms: Terms, with_budgets: bool) -> Iterator[str]:
    yield f"Drafted from {counted(needs.payments, 'signed payment')} since {iso(terms.since)}."
    yield f"Prices and max_payment have {terms.price_headroom}% of headroom over the dearest payment."
    if with_budgets:
        yield f"Budgets have {terms.budget_headroom}% of headroom over their busiest window."
    else:
        yield "Budgets are as they were, since the replay stopped signed payments under tighter ones."
    yield "If an agent was hijacked in that time, this draft allows what it bought. Read every route first."
    if gateways := [name for name, agent in needs.policy.agents.items() if agent.customers]:
        yield f"The customers' budgets of {listed(gateways)} are as they were, since those are what it has sold."
    if needs.metered:
        yield f"Payments to {listed(needs.metered)} were metered, so prices and budgets have room for their ceilings."
    if needs.left_out:
        yield f"Left out: {counted(needs.left_out, 'signed payment')} that the policy in force would deny."
    if idle := [name for name, agent in needs.policy.agents.items() if agent.payees and name not in needs.dearest]:
        yield f"Paid nothing, and so may pay no payee: {listed(idle)}."
    for (request, why), count in needs.unlistable.most_common(_MOST_LISTED):
        yield f"Not listed, since {why}: {printable(request, 300)} ({counted(count, 'payment')})."
    if (more := len(needs.unlistable) - _MOST_LISTED) > 0:
        yield f"And {counted(more, 'more such path')}. `signerd policy replay --limit` shows them all."


class _Draft:
    def __init__(self, needs: Needs, terms: Terms, period: int) -> None:
        self.notes: list[str] = []
        self.lowered: set[Window] = set()  # the windows of the budgets that were cut
        self._needs = needs
        self._terms = terms
        self._period = period  # no budget with a longer window is touched
        self._text = PolicyText(needs.policy)

    def text(self) -> str:
        """A payee that nobody paid stays pinned: without its pin, it could be put up for approval at any address."""
        policy = self._needs.policy
        self._budgets((), scopes.shared_budgets(policy))
        for team in policy.teams.values():
            self._budgets(("teams", team.name), scopes.team_budgets(team))
        for agent in policy.agents.values():
            self._agent(agent)
        for name, routes in self._needs.routes.items():
            payee = policy.payees[name]
            self._budgets(("payees", name), for_each_window("", "", payee.budgets, origin=payee.origin))
            self._payee(payee, routes)
            if payee.schemes == {EXACT, UPTO} and name not in self._needs.metered:
                self._text.set(("payees", name, "schemes"), [EXACT])
        return self._text.text()

    def _agent(self, agent: Agent) -> None:
        key, needs = ("agents", agent.name), self._needs
        if (used := needs.payees.get(agent.name, set())) != agent.payees or self._has_groups(agent):
            self._text.set_list((*key, "payees"), sorted(used))
        if agent.unknown_payee == "ask" and self._terms.unlisted == "deny" and agent.name not in needs.askers:
            self._text.set((*key, "unknown_payee"), "deny")
        if agent.name in needs.dearest and (cap := self._cap(needs.dearest[agent.name])) < agent.max_payment:
            self._text.set((*key, "max_payment"), format_money(cap))
        self._budgets(key, scopes.own_budgets(agent))

    def _has_groups(self, agent: Agent) -> bool:
        """Such as "*" or a category, which would also admit the next payee that is pinned."""
        return not agent.payees.issuperset(self._text.payees_of(agent.name, agent.team))

    def _budgets(self, owner: Key, budgets: Iterable[Budget]) -> None:
        limits, lowered = {}, {}
        for budget in budgets:
            window, peak = budget.key.window, self._needs.peaks[budget.key]
            limits[window] = budget.limit
            limit = _with_headroom(peak, self._terms.budget_headroom)
            if 0 < limit < budget.limit and self._is_covered(window):
                lowered[window] = limit
        if not lowered:
            return
        self.lowered.update(lowered)
        key, timezone = (*owner, "budgets"), self._needs.policy.timezone
        spelled = {parse_window(each, timezone): each for each in self._text.get(*key) or ()}
        # An agent's own table replaces the default's whole, so a new one has every window.
        entries = lowered if spelled else limits | lowered
        self._text.set_entries(key, {spelled.get(w, str(w)): format_money(most) for w, most in entries.items()}, True)

    def _is_covered(self, window: Window) -> bool:
        if not (covered := _shortest(window) <= self._period) and self._period:
            self.notes.append(f"Budgets per {window} are as they were, since the period is shorter.")
        return covered

    def _payee(self, payee: Payee, routes: Mapping[Route, Dearest]) -> None:
        old = {price.pattern: price.cap for price in payee.prices}
        if payee.unlisted == "allow":
            unlisted, patterns = self._terms.unlisted, {route.pattern for route in routes if route.pattern}
        else:
            # Listing a route that a person let through would loosen, and denying it would deny the past.
            asks = payee.unlisted == "ask" and (self._terms.unlisted == "ask" or not all(r.listed_by for r in routes))
            unlisted, patterns = "ask" if asks else "deny", {each for route in routes for each in route.listed_by}
        if len(patterns | old.keys()) > MAX_PRICES:
            self.notes.append(f"Payee {payee.name} is as it was: it has over {MAX_PRICES} routes. List them with a *.")
            return
        caps = {pattern: self._price(pattern, routes, old) for pattern in sorted(patterns)}
        needed = {each for route in routes for each in route.listed_by} - patterns
        caps |= {p.pattern: p.cap for p in payee.prices if p.overrides and p.pattern in needed}
        # An old price goes only if that shuts its routes, and leaves none of them to a higher cap.
        for price in sorted(payee.prices, key=lambda price: -price.cap):
            others = (Price(*each) for each in caps.items())
            if price.pattern not in caps and (unlisted == "ask" or is_needed_as_cap(price, others)):
                caps[price.pattern] = price.cap
        if odd := [each for each in caps if not _is_listable(each)]:
            self.notes.append(f"Payee {payee.name} is as it was: its price for {odd[0]} cannot be part of a list.")
            return
        if unlisted != payee.unlisted:
            self._text.set(("payees", payee.name, "unlisted"), unlisted)
        edits = {pattern: caps.get(pattern) for pattern in (*caps, *old) if caps.get(pattern) != old.get(pattern)}
        set_prices(self._text, payee.name, edits)
        self._note_wide(payee.name, routes, caps)

    def _note_wide(self, payee: str, routes: Iterable[Route], caps: Mapping[str, Money]) -> None:
        """One dear payment sets a price, so a rise that nobody noticed would be pinned."""
        paid = [
            (self._needs.cheapest[payee, route], route) for route in routes if (payee, route) in self._needs.cheapest
        ]
        for pattern, cap in caps.items():
            low = min((cost for cost, route in paid if pattern in (route.pattern, *route.listed_by)), default=0)
            if low and cap >= _WIDE * self._cap(low):
                self.notes.append(
                    f"{pattern} at {payee} may cost {format_money(cap)}, but was also bought for {format_money(low)}. "
                    "Its price varies or rose, or it covers a dearer route."
                )

    def _price(self, pattern: str, routes: Mapping[Route, Dearest], old: Mapping[str, Money]) -> Money:
        """The lowest cap that matches holds, so each must have room for all that it matches."""
        price = Price(pattern, 0)
        cost = max(each.cost for each in routes.values() if price.caps(each.method, each.target))
        own = [old[each] for route in routes if route.pattern == pattern for each in route.capped_by]
        ceilings = [old[pattern]] if pattern in old else [cap for cap in own if cap >= cost]
        return min([self._cap(cost), *ceilings])

    def _cap(self, cost: Money) -> Money:
        return _with_headroom(cost, self._terms.price_headroom)


def _shortest(window: Window) -> int:
    return _CALENDAR.get(window.calendar, window.length)


def _is_listable(pattern: str) -> bool:
    try:
        check_listable(pattern)
    except ValueError:
        return False
    return True


def _with_headroom(amount: Money, percent: int) -> Money:
    return -(-amount * (100 + percent) // 100)
