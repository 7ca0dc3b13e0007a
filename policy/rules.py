"""The rules, one function each. `decide.py` runs them in the order in which they are listed at the end."""

from collections.abc import Callable

from policy import risk
from policy.address import ZERO_ADDRESS
from policy.assets import Asset, network_name
from policy.budgets import Budget, covering
from policy.case import Case
from policy.model import Agent, Policy
from policy.money import Money
from policy.origin import is_secure
from policy.purchase import Offer
from policy.verdict import Code, Denial, Finding
from policy.window import format_duration

TWO_APPROVERS = "approval.two_people"


def standing(policy: Policy, name: str, now: int) -> Agent | Denial:
    agent = policy.agents.get(name)
    if agent is None:
        return Denial(Code.POLICY_INACTIVE, "agent.not_in_policy", f"The policy in force has no [agents.{name}].")
    if not agent.active:
        return Denial(Code.POLICY_INACTIVE, "agent.inactive", f"The policy sets agent {name} to active = false.")
    if agent.expires is not None and now >= agent.expires:
        return Denial(Code.POLICY_INACTIVE, "agent.expired", f"The policy for agent {name} has expired.")
    return agent


def network(agent: Agent, offer: Offer) -> Denial | None:
    if offer.chain_id in agent.networks:
        return None
    allowed = ", ".join(sorted(map(network_name, agent.networks))) or "none"
    message = f"The offer is on {network_name(offer.chain_id)}; agent {agent.name} may pay on: {allowed}."
    return Denial(Code.NETWORK_NOT_ALLOWED, "network.not_allowed", message)


def asset(policy: Policy, agent: Agent, offer: Offer) -> Asset | Denial:
    known = policy.assets.get((offer.chain_id, offer.asset))
    if known is None:
        message = f"{offer.asset} is not a token that this signer knows on {network_name(offer.chain_id)}."
        return Denial(Code.ASSET_NOT_ALLOWED, "asset.unknown", message)
    if known.symbol not in agent.assets or known.currency != policy.currency:
        return Denial(Code.ASSET_NOT_ALLOWED, "asset.not_allowed", f"Agent {agent.name} may not pay in {known.symbol}.")
    return known


def domain(case: Case) -> Denial | None:
    offer, known = case.offer, case.asset
    for part, claimed, real in (
        ("name", offer.domain_name, known.eip712_name),
        ("version", offer.domain_version, known.eip712_version),
    ):
        if claimed is not None and claimed != real:
            message = (
                f"The offer gives the token's EIP-712 {part} as {claimed[:64]!a}, but on "
                f"{network_name(offer.chain_id)} it is {real!a}, so the payment could never settle."
            )
            return Denial(Code.CHALLENGE_INVALID, "asset.domain", message)
    return None


def pinned(case: Case) -> Denial | None:
    origin, address, payee = case.purchase.target.origin, case.offer.payee, case.payee
    if payee is None:
        return _unpinned(case) or _lost(case)
    if payee.name not in case.agent.payees:
        message = f"{origin} is not among the payees of agent {case.agent.name}."
        return Denial(Code.PAYEE_NOT_ALLOWED, "payee.not_for_agent", message)
    if payee.pay_to is None:
        return _lost(case)
    if address not in payee.pay_to:
        message = f"{origin} asks to be paid at {address}, but is pinned to {', '.join(sorted(payee.pay_to))}."
        return Denial(Code.PAYEE_NOT_ALLOWED, "payee.changed", message)
    return None


def _unpinned(case: Case) -> Denial | None:
    origin, asks = case.purchase.target.origin, case.agent.unknown_payee == "ask"
    if (alike := risk.lookalike(case)) and (alike.action == "deny" or not asks):
        return Denial(Code.PAYEE_NOT_ALLOWED, alike.tag, alike.message)
    if not asks:
        return not_pinned(case)
    if not is_secure(origin):
        message = f"{origin} is not pinned, and without HTTPS anyone on the way could have written its challenge."
        return Denial(Code.PAYEE_NOT_ALLOWED, "payee.insecure", message)
    return None


def not_pinned(case: Case) -> Denial:
    message = f"{case.purchase.target.origin} is not pinned in the policy."
    return Denial(Code.PAYEE_NOT_ALLOWED, "payee.unknown", message)


def _lost(case: Case) -> Denial | None:
    if case.offer.payee not in (ZERO_ADDRESS, case.offer.asset):
        return None
    message = f"Money sent to {case.offer.payee} is lost: it is the zero address or the token's own contract."
    return Denial(Code.PAYEE_NOT_ALLOWED, "payee.unspendable", message)


def callers_cap(case: Case) -> Denial | None:
    return _over(case, case.purchase.max_amount, "cap.caller", "the caller's own maximum")


def payees_cap(case: Case) -> Denial | None:
    return _over(case, case.payee.max_payment, "cap.payee", "this payee's max_payment") if case.payee else None


def price(case: Case) -> Denial | None:
    if not (case.payee and case.payee.prices):
        return None
    method, path = case.purchase.method, case.purchase.target.path
    lowest = min((p for p in case.payee.prices if p.matches(method, path)), key=lambda p: p.cap, default=None)
    return _over(case, lowest.cap, "cap.price", f"the price set for {lowest.pattern}") if lowest else None


def agents_cap(case: Case, approved: bool) -> Denial | None:
    if approved and case.agent.approval.max_payment is not None:
        return _over(case, case.agent.approval.max_payment, "cap.approved", "the max_payment for approved payments")
    return _over(case, case.agent.max_payment, "cap.agent", "the agent's max_payment")


def _over(case: Case, cap: Money | None, tag: str, what: str) -> Denial | None:
    if cap is None or case.cost <= cap:
        return None
    return Denial(Code.OVER_REQUEST_CAP, tag, f"{case.money(case.cost)} is above {what}, {case.money(cap)}.")


def quote_age(case: Case) -> Denial | None:
    limit = min(case.agent.max_quote_age, (case.offer.timeout or 0) * 1000 or case.agent.max_quote_age)
    if case.purchase.quote_age <= limit:
        return None
    message = (
        f"The challenge is {case.purchase.quote_age / 1000:.1f}s old, and the limit is {format_duration(limit)}. "
        "Fetch it again and keep the request id."
    )
    return Denial(Code.QUOTE_EXPIRED, "quote.expired", message)


def budgets(case: Case, allowance: bool) -> Denial | None:
    """Of the budgets and the rate that this payment would overrun, the one that stays in the way longest."""
    denials = []
    for budget in covering(case.policy, case.agent.name, case.purchase.target.origin, allowance):
        room = budget.limit - (1 if budget.is_rate else case.cost)
        if budget.used(case.history.ceiling(budget.tally)) <= room:
            continue
        if (used := budget.used(case.history.usage(budget.tally))) > room:
            retry_at = case.history.frees_at(budget, used - room) if room >= 0 else None
            denials.append(_overrun(case, budget, used, retry_at))
    return max(denials, key=lambda denial: denial.retry_at or float("inf"), default=None)


def _overrun(case: Case, budget: Budget, used: int, retry_at: int | None) -> Denial:
    window = budget.tally.window
    if budget.is_rate:
        message = f"Agent {case.agent.name} has made {used} payments in {window}, and its rate is {budget.limit}."
        return Denial(Code.RATE_LIMITED, "rate.exceeded", message, retry_at)
    # What is left of a shared budget would tell one agent what the others spend.
    left = "too little" if budget.is_shared else case.money(max(budget.limit - used, 0))
    message = (
        f"The {window} budget for {budget.scope} is {case.money(budget.limit)} and has {left} left; "
        f"this costs {case.money(case.cost)}."
    )
    return Denial(Code.OVER_BUDGET, budget.tag, message, retry_at)


def unknown_payee(case: Case) -> Finding | None:
    return None if case.payee else Finding("ask", "payee.unknown", not_pinned(case).message)


def lookalike(case: Case) -> Finding | None:
    return None if case.payee else risk.lookalike(case)


def threshold(case: Case) -> Finding | None:
    at = case.agent.approval.at
    if at is None or case.cost < at:
        return None
    return Finding("ask", "approval.threshold", f"{case.money(case.cost)} is at or above {case.money(at)}.")


def two_approvers(case: Case) -> Finding | None:
    above = case.agent.approval.two_approvers_above
    if above is None or case.cost <= above:
        return None
    return Finding("ask", TWO_APPROVERS, f"Above {case.money(above)}, two people must approve.")


def duplicate(case: Case) -> Finding | None:
    last = case.history.last_bought(case.purchase)
    if last is None or case.now - last >= case.agent.duplicates_within:
        return None
    message = f"The agent paid for the same request {max(case.now - last, 0) // 1000}s ago, under another request id."
    return Finding(case.agent.duplicates, "purchase.duplicate", message, Code.REPLAY_DETECTED)


def rotating(case: Case, why: str) -> Denial | None:
    """A person shown an address that changes with each request has nothing to check it against."""
    if case.payee is None or case.payee.pay_to is not None:
        return None
    message = f'{why} That needs a person, and a payee with pay_to = "any" is never put up for approval.'
    return Denial(Code.PAYEE_NOT_ALLOWED, "payee.rotating", message)


# These hold for every signature that is made or served again.
TERMS: tuple[Callable[[Case], Denial | None], ...] = (domain, pinned, callers_cap, payees_cap, price)

# These flag, ask or deny, and only when a payment is first decided.
FINDINGS: tuple[Callable[[Case], Finding | None], ...] = (
    unknown_payee,
    lookalike,
    threshold,
    two_approvers,
    duplicate,
    *risk.RULES,
)
