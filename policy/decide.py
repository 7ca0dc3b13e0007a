"""Every decision about a payment. The gate, `Inspect` and `policy replay` all come here.

Invariants:
1. An offer is allowed only if no rule denies it. A finding can add a warning, a hold or a denial, and lifts none.
2. The amount that is checked is the amount that is signed, and the asset comes from the policy's table.
3. A held payment has passed every other rule, so a person is never asked about one that would be denied.
4. The time is given, and nothing is changed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from policy import rules
from policy.assets import Asset
from policy.case import Case
from policy.freezes import Freeze, frozen
from policy.model import Agent, Policy
from policy.money import Money
from policy.purchase import History, Offer, Purchase, Unreadable
from policy.verdict import Code, Denial, Finding, Note

# Facilitators refuse an authorization that has fewer seconds left than this.
SETTLE_MARGIN = 6
# A seller's shorter timeout would leave no time to settle.
MIN_VALIDITY = 30


@dataclass(frozen=True, slots=True)
class Refused:
    offer: Offer | Unreadable
    denial: Denial
    passed: int = 0  # how many rules it got past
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


Verdict = Passed | Refused


class Moment(NamedTuple):
    """All that a decision depends on, apart from the request."""

    policy: Policy
    freezes: Sequence[Freeze]
    history: History
    now: int


def decide(moment: Moment, purchase: Purchase, offers: Sequence[Offer | Unreadable]) -> Verdict:
    """The first offer that is allowed outright, else the first that a person could approve, else the closest."""
    held: Passed | None = None
    refused: list[Refused] = []
    for offer in offers:
        verdict = judge(moment, purchase, offer)
        if isinstance(verdict, Refused):
            refused.append(verdict)
        elif not verdict.holds:
            return verdict
        else:
            held = held or verdict
    return held or max(refused, key=lambda verdict: verdict.passed)


def judge(moment: Moment, purchase: Purchase, offer: Offer | Unreadable, votes: Sequence[Finding] = ()) -> Verdict:
    """One offer under every rule. `votes` are reviewers' findings."""
    case = _check_terms(moment, purchase, offer)
    if isinstance(case, Refused):
        return case
    findings = [finding for rule in rules.FINDINGS if (finding := rule(case))]
    findings += votes
    holds = tuple(Note(f.tag, f.message) for f in findings if f.action == "ask")
    allowance = bool(holds and case.agent.approval.budgets)
    denial = (
        rules.agents_cap(case, approved=bool(holds))
        or rules.quote_age(case)
        or rules.budgets(case, allowance)
        or next((Denial(f.code, f.tag, f.message) for f in findings if f.action == "deny"), None)
        or (rules.rotating(case, holds[0].message) if holds else None)
    )
    if denial:
        return Refused(offer, denial, _PAST_TERMS, case.cost)
    warnings = case.offer.warnings + tuple(Note(f.tag, f.message) for f in findings if f.action == "flag")
    return Passed(case.offer, case.asset, case.cost, _valid_before(case), allowance, holds, warnings)


def recheck(moment: Moment, purchase: Purchase, offer: Offer, approved: bool) -> Asset | Denial:
    """What must still hold for a payment that is already counted: freezes, standing, pins and caps."""
    case = _check_terms(moment, purchase, offer)
    if isinstance(case, Refused):
        return case.denial
    if case.payee is None and not approved:
        # Its pin was taken away since, and nobody has been asked.
        return rules.not_pinned(case)
    return rules.agents_cap(case, approved) or case.asset


def admitted(moment: Moment, name: str) -> Agent | Denial:
    """Whether the agent may pay at all."""
    return frozen(moment.freezes, name) or rules.standing(moment.policy, name, moment.now)


def is_usable(valid_before: int, agent: Agent, now: int) -> bool:
    """Whether a signature has time left to settle, and no more than the agent's max_validity."""
    return SETTLE_MARGIN * 1000 <= valid_before * 1000 - now <= agent.max_validity


_PAST_ASSET = 3
_PAST_TERMS = _PAST_ASSET + len(rules.TERMS)


def _check_terms(moment: Moment, purchase: Purchase, offer: Offer | Unreadable) -> Case | Refused:
    policy, origin = moment.policy, purchase.target.origin
    agent = admitted(moment, purchase.agent)
    if isinstance(agent, Denial):
        return Refused(offer, agent)
    if isinstance(offer, Unreadable):
        # A malformed EVM offer says more than the Solana entry before it.
        return Refused(offer, offer.denial, 0 if offer.denial.code is Code.NETWORK_NOT_ALLOWED else 1)
    if denial := frozen(moment.freezes, agent.name, origin, offer.payee):
        return Refused(offer, denial, _PAST_TERMS + 1)
    if denial := rules.network(agent, offer):
        return Refused(offer, denial, 1)
    asset = rules.asset(policy, agent, offer)
    if isinstance(asset, Denial):
        return Refused(offer, asset, 2)
    cost = asset.cost(offer.amount)
    case = Case(policy, agent, purchase, offer, asset, cost, policy.pins.get(origin), moment.now, moment.history)
    for passed, rule in enumerate(rules.TERMS, _PAST_ASSET):
        if denial := rule(case):
            return Refused(offer, denial, passed, cost)
    return case


def _valid_before(case: Case) -> int:
    longest = case.agent.max_validity // 1000
    wanted = longest if case.offer.timeout is None else max(case.offer.timeout, MIN_VALIDITY)
    return case.now // 1000 + min(wanted, longest)
