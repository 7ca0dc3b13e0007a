"""Every decision about a payment. The gate, `Inspect` and `policy replay` all come here.

Invariants:
1. An offer is allowed only if no rule denies it. A finding can add a warning, a hold or a denial, and lifts none.
2. The amount that is checked is the amount that is signed, and the asset comes from the policy's table.
3. A held payment has passed every other rule, so a person is never asked about one that would be denied.
4. A scope only narrows: adding one never makes a verdict milder. But each customer has a past of its own, and a
   job's duplicates leave out what other jobs have got.
5. The time is given, and nothing is changed.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from policy import rules
from policy.assets import Asset
from policy.budgets import ScopeKey
from policy.case import Case
from policy.freezes import Freeze, frozen
from policy.model import Agent, Customer, Policy, Task
from policy.money import Money
from policy.order import UPTO, History, Offer, Order, Unreadable
from policy.origin import Origin
from policy.scope import Spending
from policy.scopes import scope_keys, scopes_over
from policy.verdict import PASSING, Action, Code, Denial, Finding, Note

# Facilitators refuse an authorization that has fewer seconds left than this.
SETTLE_MARGIN = 6
# A seller's shorter timeout would leave no time to settle.
MIN_VALIDITY = 30


@dataclass(frozen=True, slots=True)
class Denied:
    offer: Offer | Unreadable
    denial: Denial
    passed: int = 0  # how far it got, to choose among a challenge's offers the one whose denial says most
    cost: Money | None = None


@dataclass(frozen=True, slots=True)
class Passed:
    """May be signed: at once if there are no holds, else when a person has approved them."""

    offer: Offer
    asset: Asset
    cost: Money
    valid_before: int  # Unix seconds
    allowance: bool
    holds: tuple[Note, ...]
    warnings: tuple[Note, ...]
    scopes: frozenset[ScopeKey]  # those that the payment records


Verdict = Passed | Denied


class Moment(NamedTuple):
    """All that a decision depends on, apart from the request."""

    policy: Policy
    freezes: Sequence[Freeze]
    history: History
    now: int
    tasks: tuple[Task, ...] = ()  # the caller's and those above it, the outermost first
    customer: Customer | None = None


def decide(moment: Moment, order: Order, offers: Sequence[Offer | Unreadable]) -> Verdict:
    """The best offer that is allowed outright, else the best that a person could approve, else the closest.

    The best is the cheapest, and of equals the first in the agent's networks. A ceiling counts as a price, and
    wins a tie that is left, since it may cost less.
    """
    verdicts = [judge(moment, order, offer) for offer in offers]
    passed = [verdict for verdict in verdicts if isinstance(verdict, Passed)]
    if not passed:
        denied = [each for each in verdicts if isinstance(each, Denied)]
        if busy := [each for each in denied if each.denial.tag in PASSING]:
            return busy[0]
        if unfunded := [each for each in denied if each.denial.code is Code.WALLET]:
            return min(unfunded, key=lambda verdict: (verdict.denial.tag != "wallet.empty", verdict.cost))
        return max(denied, key=lambda verdict: verdict.passed)
    if len(passed) == 1:
        return passed[0]
    networks = moment.policy.agents[order.agent].networks

    def rank(verdict: Passed) -> tuple[bool, Money, int, bool]:
        return bool(verdict.holds), verdict.cost, networks.index(verdict.offer.chain_id), verdict.offer.scheme != UPTO

    return min(passed, key=rank)


def judge(moment: Moment, order: Order, offer: Offer | Unreadable, votes: Sequence[Finding] = ()) -> Verdict:
    """One offer under every rule and every scope over it. `votes` are reviewers' findings."""
    case = _case(moment, order, offer, votes)
    if isinstance(case, Denied):
        return case
    for passed, rule in enumerate(rules.RULES, _PAST_ASSET):
        if isinstance(said := rule.check(case), Denial):
            return Denied(offer, said, min(passed, _PAST_PINS), case.cost)
        if said:
            _note(case, said)
    holds, flags = _notes(case, "ask"), _notes(case, "flag")
    allowance = case.spending.approved and bool(case.agent.approval.budgets)
    warnings, scopes = case.offer.warnings + flags, scope_keys(case.spending)
    return Passed(case.offer, case.asset, case.cost, _valid_before(case), allowance, holds, warnings, scopes)


def recheck(moment: Moment, order: Order, offer: Offer, approved: Collection[str] = ()) -> Asset | Denial:
    """What must still hold for a payment that is already counted. `approved` are the holds that a person lifted."""
    case = _case(moment, order, offer, ())
    if isinstance(case, Denied):
        return case.denial
    _note(case, [rules.recorded_hold(tag) for tag in approved])
    for rule in rules.RULES:
        if isinstance(said := rule.check(case) if rule.always else None, Denial):
            return said
        for hold in [said] if isinstance(said, Finding) else said or ():
            if hold.tag not in approved:
                # Its pin or its route was taken away since, and nobody has been asked.
                return Denial(hold.code, hold.tag, hold.message)
    return case.asset


def admitted(moment: Moment, name: str) -> Agent | Denial:
    """Whether the agent, in the caller's task and for its customer, may pay at all."""
    agent = frozen(moment.freezes, name) or rules.standing(moment.policy, name, moment.now)
    if isinstance(agent, Agent):
        if denial := rules.for_customer(agent, moment.customer):
            return denial
        for scope in scopes_over(Spending(moment.policy, name, tasks=moment.tasks)):
            if scope.ends is not None and moment.now >= scope.ends:
                return Denial(Code.POLICY_INACTIVE, f"{scope.kind}.ended", f"The {scope.title} has ended.")
    return agent


def may_sign_in(moment: Moment, name: str, origin: Origin) -> Agent | Denial:
    """Only at a payee that allows it, and that the agent could pay without a person."""
    agent, pin = admitted(moment, name), moment.policy.pins.get(origin)
    if isinstance(agent, Denial):
        return agent
    for address in (None, *(pin.pay_to or () if pin else ())):
        if denial := frozen(moment.freezes, name, origin, address):
            return denial
    if pin is None or pin.name not in agent.payees or not pin.sign_in:
        message = f"{origin} is not a payee of agent {name} with sign_in = true."
        return Denial(Code.PAYEE_NOT_ALLOWED, "sign_in.not_allowed", message)
    for scope in scopes_over(Spending(moment.policy, name, origin, tasks=moment.tasks)):
        if scope.payees is not None and pin.name not in scope.payees:
            message = f"{origin} is not among the payees of {scope.title}."
            return Denial(Code.PAYEE_NOT_ALLOWED, f"payee.not_for_{scope.kind}", message)
    return agent


def is_usable(valid_before: int, agent: Agent, now: int) -> bool:
    """Whether a signature has time left to settle, and no more than the agent's max_validity."""
    return SETTLE_MARGIN * 1000 <= valid_before * 1000 - now <= agent.max_validity


_PAST_ASSET = 3
_PAST_PINS = _PAST_ASSET + [rule.check for rule in rules.RULES].index(rules.caps)


def _case(moment: Moment, order: Order, offer: Offer | Unreadable, votes: Sequence[Finding]) -> Case | Denied:
    """Finds the agent and the token, without which there is no cost for a rule to look at."""
    policy, origin = moment.policy, order.target.origin
    agent = admitted(moment, order.agent)
    if isinstance(agent, Denial):
        return Denied(offer, agent)
    if isinstance(offer, Unreadable):
        # A malformed EVM offer says more than the Solana entry before it.
        return Denied(offer, offer.denial, 0 if offer.denial.code is Code.NETWORK_NOT_ALLOWED else 1)
    if denial := frozen(moment.freezes, agent.name, origin, offer.payee):
        return Denied(offer, denial, _PAST_PINS + 1)
    if denial := rules.network(agent, offer):
        return Denied(offer, denial, 1)
    asset = rules.asset(policy, agent, offer)
    if isinstance(asset, Denial):
        return Denied(offer, asset, 2)
    cost, spending = (
        asset.cost(offer.amount),
        Spending(policy, agent.name, origin, tasks=moment.tasks, customer=moment.customer),
    )
    pin = policy.pins.get(origin)
    return Case(spending, agent, order, offer, asset, cost, pin, moment.now, moment.history, votes, [])


def _note(case: Case, said: Finding | Sequence[Finding]) -> None:
    """A hold gives the payment the agent's terms for approved ones. A scope's hold must not: it would widen."""
    for finding in [said] if isinstance(said, Finding) else said:
        case.findings.append(finding)
        if finding.action == "ask" and not finding.of_scope:
            case.spending = case.spending._replace(approved=True)


def _notes(case: Case, action: Action) -> tuple[Note, ...]:
    """Each tag once, since a renewal's approved holds may be found again."""
    notes: dict[str, Note] = {}
    for finding in case.findings:
        if finding.action == action:
            notes.setdefault(finding.tag, Note(finding.tag, finding.message))
    return tuple(notes.values())


def _valid_before(case: Case) -> int:
    longest = case.agent.max_validity // 1000
    wanted = longest if case.offer.timeout is None else max(case.offer.timeout, MIN_VALIDITY)
    return case.now // 1000 + min(wanted, longest)
