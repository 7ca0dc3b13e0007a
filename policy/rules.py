"""The rules, one function each. `decide.py` runs them in the order of the list at the end."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from policy import risk
from policy.address import ZERO_ADDRESS
from policy.assets import Asset, network_name
from policy.budgets import Budget, Usage
from policy.case import Case
from policy.model import Agent, Customer, Policy
from policy.money import Money, format_money
from policy.order import EXACT, UPTO, Offer
from policy.origin import is_secure
from policy.prices import exceeded, is_ambiguous
from policy.quoting import printable
from policy.scopes import budgets_over, task_key
from policy.verdict import TWO_APPROVERS, Code, Denial, Finding
from policy.window import format_duration

UNLISTED = "route.unlisted"
# From this percentage of a budget on, a customer's payments carry a warning.
NEAR_LIMIT = 80


def standing(policy: Policy, name: str, now: int) -> Agent | Denial:
    agent = policy.agents.get(name)
    if agent is None:
        return Denial(Code.POLICY_INACTIVE, "agent.not_in_policy", f"The policy in force has no [agents.{name}].")
    if not agent.active:
        return Denial(Code.POLICY_INACTIVE, "agent.inactive", f"The policy sets agent {name} to active = false.")
    if agent.expires is not None and now >= agent.expires:
        return Denial(Code.POLICY_INACTIVE, "agent.expired", f"The policy for agent {name} has expired.")
    return agent


def for_customer(agent: Agent, customer: Customer | None) -> Denial | None:
    if customer is None:
        message = f"Agent {agent.name} pays only for a customer, and none was named."
        return Denial(Code.POLICY_INACTIVE, "customer.missing", message) if agent.customers else None
    if customer.frozen:
        message = f"Customer {customer.name} is frozen until an operator lifts the freeze."
        return Denial(Code.FROZEN, "frozen.customer", message)
    if agent.customers is None:
        message = f"A customer was named, but the policy has no [agents.{agent.name}.customers]."
        return Denial(Code.POLICY_INACTIVE, "customer.not_allowed", message)
    if not customer.active:
        return Denial(Code.POLICY_INACTIVE, "customer.inactive", f"The gateway has stopped customer {customer.name}.")
    return None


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


def scheme(case: Case) -> Denial | None:
    if (name := case.offer.scheme) in (case.payee.schemes if case.payee else (EXACT,)):
        return None
    if case.payee:
        wanted = ", ".join(f'"{each}"' for each in sorted({name, *case.payee.schemes}))
        why = f"payee {case.payee.name} does not allow. Its owner can set schemes = [{wanted}] for it."
    else:
        why = f"only a pinned payee can allow, and {case.order.target.origin} is not pinned."
    return Denial(Code.SCHEME_NOT_SUPPORTED, "offer.scheme", f'The offer\'s scheme is "{name}", which {why}')


def domain(case: Case) -> Denial | None:
    offer, known = case.offer, case.asset
    for part, claimed, real in (
        ("name", offer.domain_name, known.eip712_name),
        ("version", offer.domain_version, known.eip712_version),
    ):
        if claimed is not None and claimed != real:
            shown = "something else" if offer.domain_is_secret else ascii(claimed[:64])
            message = (
                f"The offer gives the token's EIP-712 {part} as {shown}, but on "
                f"{network_name(offer.chain_id)} it is {real!a}, so the payment could never settle."
            )
            return Denial(Code.CHALLENGE_INVALID, "asset.domain", message)
    return None


def pinned(case: Case) -> Denial | None:
    origin, address, payee = case.order.target.origin, case.offer.payee, case.payee
    if payee is None:
        return _unpinned(case) or _lost(case)
    if payee.name not in case.agent.payees:
        within = f", within those of team {case.agent.team}" if case.agent.team else ""
        message = f"{origin} is not among the payees of agent {case.agent.name}{within}."
        return Denial(Code.PAYEE_NOT_ALLOWED, "payee.not_for_agent", message)
    if payee.pay_to is None:
        return _lost(case)
    if address not in payee.pay_to:
        message = f"{origin} asks to be paid at {address}, but is pinned to {', '.join(sorted(payee.pay_to))}."
        return Denial(Code.PAYEE_NOT_ALLOWED, "payee.changed", message)
    return None


def _unpinned(case: Case) -> Denial | None:
    origin, asks = case.order.target.origin, case.agent.unknown_payee == "ask"
    if (alike := risk.lookalike(case)) and (alike.action == "deny" or not asks):
        return Denial(Code.PAYEE_NOT_ALLOWED, alike.tag, alike.message)
    if not asks:
        return not_pinned(case)
    if not is_secure(origin):
        message = f"{origin} is not pinned, and without HTTPS anyone on the way could have written its challenge."
        return Denial(Code.PAYEE_NOT_ALLOWED, "payee.insecure", message)
    return None


def not_pinned(case: Case) -> Denial:
    message = f"{case.order.target.origin} is not pinned in the policy."
    return Denial(Code.PAYEE_NOT_ALLOWED, "payee.unknown", message)


def _lost(case: Case) -> Denial | None:
    if case.offer.payee not in (ZERO_ADDRESS, case.offer.asset):
        return None
    message = f"Money sent to {case.offer.payee} is lost: it is the zero address or the token's own contract."
    return Denial(Code.PAYEE_NOT_ALLOWED, "payee.unspendable", message)


def listed(case: Case) -> Denial | list[Finding]:
    """The payees and routes of each scope that lists them."""
    method, target, holds = case.order.method, case.order.target, {}
    for scope in case.scopes:
        if scope.payees is not None and not (case.payee and case.payee.name in scope.payees):
            tag, message = f"payee.not_for_{scope.kind}", f"{target.origin} is not among the payees of {scope.title}."
        elif scope.prices is None or scope.unlisted == "allow" or any(p.lists(method, target) for p in scope.prices):
            continue
        else:
            tag, route = UNLISTED, printable(f"{method} {target.spelled or target.path}", 200)
            why = "is a path that servers read in different ways, so it is" if is_ambiguous(target) else "is"
            message = f"{route} {why} not among the routes that are listed for {scope.title}."
        if scope.unlisted != "ask" or case.payee is None:
            return Denial(Code.PAYEE_NOT_ALLOWED, tag, message)
        holds[tag] = Finding("ask", tag, message, Code.PAYEE_NOT_ALLOWED, of_scope=True)
    return list(holds.values())


def recorded_hold(tag: str, message: str = "") -> Finding:
    """A hold as an approval or the journal has it, where only its tag is kept."""
    return Finding("ask", tag, message, of_scope=tag == UNLISTED or tag.startswith("payee.not_for_"))


def callers_cap(case: Case) -> Denial | None:
    return _over(case, case.order.max_amount, "cap.caller", "the caller's own maximum")


def caps(case: Case) -> Denial | None:
    for scope in case.scopes:
        if denial := _over(case, scope.cap, f"cap.{scope.kind}", f"the max_payment of {scope.title}"):
            return denial
        if scope.prices and (lower := exceeded(scope.prices, case.order.method, case.order.target, case.cost)):
            tag, whose = ("cap.price", "") if scope.kind == "payee" else (f"cap.{scope.kind}", f" by {scope.title}")
            return _over(case, lower[0].cap, tag, f"the price set{whose} for {lower[0].pattern}")
    return None


def _over(case: Case, cap: Money | None, tag: str, what: str) -> Denial | None:
    if cap is None or case.cost <= cap:
        return None
    return Denial(Code.OVER_REQUEST_CAP, tag, f"{case.money(case.cost)} is above {what}, {case.money(cap)}.")


def quote_age(case: Case) -> Denial | None:
    limit = min(case.agent.max_quote_age, (case.offer.timeout or 0) * 1000 or case.agent.max_quote_age)
    if case.order.quote_age <= limit:
        return None
    message = (
        f"The challenge is {case.order.quote_age / 1000:.1f}s old, and the limit is {format_duration(limit)}. "
        "Fetch it again and keep the request id."
    )
    return Denial(Code.QUOTE_EXPIRED, "quote.expired", message)


def budgets(case: Case) -> Denial | None:
    """Of the budgets that this payment would overrun, the one that stays in the way longest."""
    denials = []
    for budget in budgets_over(case.spending):
        adds = case.history.adds(budget.key, case.cost)
        if not adds.payments and not budget.used(adds):
            continue  # its purchase counts here already
        room = budget.limit - budget.used(adds)
        if budget.used(case.history.ceiling(budget.key)) <= room:
            continue
        if (used := budget.used(case.history.usage(budget.key))) > room:
            could_fit = budget.used(Usage(case.cost, 1)) <= budget.limit
            retry_at = case.history.frees_at(budget, used - room) if could_fit else None
            denials.append(_overrun(case, budget, used, retry_at))
    return max(denials, key=lambda denial: denial.retry_at or float("inf"), default=None)


def _overrun(case: Case, budget: Budget, used: int, retry_at: int | None) -> Denial:
    window = budget.key.window
    if budget.tag == "rate":
        message = f"Agent {case.agent.name} has made {used} payments in {window}, and its rate is {budget.limit}."
        return Denial(Code.RATE_LIMITED, "rate.exceeded", message, retry_at)
    if budget.counts_payments:
        message = f"The limit for {budget.scope} is {budget.limit} payments, and {used} have been made."
        return Denial(Code.OVER_BUDGET, budget.tag, message, retry_at)
    # What is left of a shared budget would tell one agent, customer or task what the others spend.
    if tasks := case.spending.tasks:
        is_shared = budget.key != task_key(tasks[-1])
    else:
        is_shared = budget.is_shared or budget.key.customer != case.spending.customer_name
    left = "too little" if is_shared else case.money(max(budget.limit - used, 0))
    message = (
        f"The {window} budget for {budget.scope} is {case.money(budget.limit)} and has {left} left; "
        f"this costs {case.money(case.cost)}."
    )
    return Denial(Code.OVER_BUDGET, budget.tag, message, retry_at)


def near_limit(case: Case) -> Finding | None:
    for budget in budgets_over(case.spending) if case.spending.customer else ():
        if budget.key.customer is not None:
            spent = case.history.usage(budget.key).spent + case.history.adds(budget.key, case.cost).spent
            if spent * 100 >= budget.limit * NEAR_LIMIT:
                message = f"With this one, {NEAR_LIMIT}% or more of the customer's {budget.key.window} budget is used."
                return Finding("flag", "customer.near_limit", message)
    return None


def unknown_payee(case: Case) -> Finding | None:
    return None if case.payee else Finding("ask", "payee.unknown", not_pinned(case).message, Code.PAYEE_NOT_ALLOWED)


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
    last = case.history.last_bought(case.order, case.now - case.agent.duplicates_within + 1)
    if last is None or case.now - last >= case.agent.duplicates_within:
        return None
    seconds = max(case.now - last, 0) // 1000
    message = f"The {case.buyer} paid for the same request {seconds}s ago, under another request id."
    return Finding(case.agent.duplicates, "purchase.duplicate", message, Code.REPLAY_DETECTED)


def votes(case: Case) -> Sequence[Finding]:
    return case.votes


def objection(case: Case) -> Denial | None:
    """The first finding whose action is to deny. A limit's denial comes before it, since it says more."""
    return next((Denial(f.code, f.tag, f.message) for f in case.findings if f.action == "deny"), None)


def rotating(case: Case) -> Denial | None:
    """A person shown an address that changes with each request has nothing to check it against."""
    hold = next((finding for finding in case.findings if finding.action == "ask"), None)
    if hold is None or case.payee is None or case.payee.pay_to is not None:
        return None
    message = f'{hold.message} That needs a person, and a payee with pay_to = "any" is never put up for approval.'
    return Denial(Code.PAYEE_NOT_ALLOWED, "payee.rotating", message)


def wallet(case: Case) -> Denial | None:
    if (funds := case.history.funds(case.offer)) is None:
        return None
    token, network = case.asset, network_name(case.offer.chain_id)
    if funds.blocked:
        what = "is paused by its issuer" if funds.blocked == "paused" else "has blacklisted it"
        message = f"Wallet {funds.wallet} cannot pay on {network}, because {token.symbol} {what}."
        return Denial(Code.WALLET, "wallet.blocked", message)
    if case.offer.amount <= max(funds.balance - funds.promised, 0):
        return None

    def shown(amount: int) -> str:
        return f"{format_money(token.cost(amount))} {token.symbol}"

    promised = f", and sellers may still collect {shown(funds.promised)}" if funds.promised else ""
    # The balance would tell one customer or task what the others spend.
    holds = "" if case.spending.tasks or case.spending.customer else f" It holds {shown(funds.balance)}{promised}."
    message = (
        f"Wallet {funds.wallet} needs {shown(case.offer.amount + funds.promised - funds.balance)} more on {network} "
        f"to pay {shown(case.offer.amount)}.{holds} Its owner must fund it."
    )
    return Denial(Code.WALLET, "wallet.empty", message)


def metering(case: Case) -> Denial | None:
    return case.history.metering(case.offer) if case.offer.scheme == UPTO else None


class Rule(NamedTuple):
    check: Callable[[Case], Denial | Finding | Sequence[Finding] | None]
    always: bool = False  # it also holds for a signature that is committed or served again


RULES = [
    Rule(scheme, always=True),
    Rule(domain, always=True),
    Rule(pinned, always=True),
    Rule(listed, always=True),
    Rule(callers_cap, always=True),
    # Findings, which flag, ask or deny.
    Rule(unknown_payee, always=True),
    Rule(lookalike),
    Rule(threshold),
    Rule(two_approvers),
    Rule(duplicate),
    Rule(risk.structuring),
    Rule(risk.price_jump),
    Rule(risk.probing),
    Rule(votes),
    # Limits. They follow the findings, because a held payment may have the agent's terms for approved ones.
    Rule(caps, always=True),
    Rule(quote_age),
    Rule(budgets),
    Rule(near_limit),
    Rule(objection),
    Rule(rotating),
    # Last, so that nobody funds a wallet for a payment that the policy would deny.
    Rule(wallet),
    Rule(metering),
]
