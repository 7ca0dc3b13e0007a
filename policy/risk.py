"""Signs of a hijacked agent that no limit shows. Each rule flags, asks or denies, as the policy says."""

from statistics import median_low

from policy.budgets import TotalKey, Usage, structuring_key, structuring_total
from policy.case import Case
from policy.lookalike import Pins
from policy.money import Money
from policy.verdict import Code, Finding
from policy.window import format_duration

# Until the owner sets a total, a payment below this fraction of `approval.at` is taken for a micro-payment.
MICRO_PAYMENT = 10


def structuring(case: Case) -> Finding | None:
    rule, threshold, total = case.agent.risk.structuring, case.agent.approval.at, structuring_total(case.agent)
    if case.cost == 0 or (threshold is not None and case.cost >= threshold):
        return None  # it goes before a person, so it slips under nothing
    if rule.total is None and threshold and case.cost * MICRO_PAYMENT < threshold:
        total = None
    origin = case.order.target.origin
    if total is not None and (
        usage := _above(case, structuring_key(case.agent, origin, case.spending.customer_name), total)
    ):
        message = (
            f"With this one, {usage.payments} payments to {origin} in {rule.within} add up to "
            f"{case.money(usage.spent)}, which is above {case.money(total)}."
        )
    elif rule.agent_total is not None and _above(case, structuring_key(case.agent, origin), rule.agent_total):
        # The sum would tell one customer what the others spend.
        message = f"With this one, the agent's payments to {origin} in {rule.within} are above its agent_total."
    else:
        return None
    return Finding(rule.action, "risk.structuring", message)


def _above(case: Case, key: TotalKey, total: Money) -> Usage | None:
    """What several payments would add up to with this one, if that is more than `total`."""
    adds = case.history.adds(key, case.cost)
    if not adds.spent or case.history.ceiling(key).spent + adds.spent <= total:
        return None
    usage = case.history.usage(key)
    spent, payments = usage.spent + adds.spent, usage.payments + adds.payments
    return Usage(spent, payments) if payments > 1 and spent > total else None


def price_jump(case: Case) -> Finding | None:
    rule = case.agent.risk.price_jump
    if case.cost <= rule.above or not (earlier := case.history.earlier_costs(case.order)):
        return None
    usual = median_low(earlier)  # one inflated payment must not become the new normal
    if case.cost < rule.factor * usual:
        return None
    message = f"This request usually costs {case.money(usual)}, and now costs {case.money(case.cost)}."
    return Finding(rule.action, "risk.price_jump", message)


def probing(case: Case) -> Finding | None:
    rule = case.agent.risk.probing
    if case.history.denials_since(case.agent.name, case.now - rule.within, rule.denials) < rule.denials:
        return None
    message = f"The {case.buyer} was denied {rule.denials} or more times in the last {format_duration(rule.within)}."
    return Finding(rule.action, "risk.probing", message)


def lookalike(case: Case) -> Finding | None:
    """For an origin that has no pin."""
    pins, origin, address = Pins.of(case.policy), case.order.target.origin, case.offer.payee
    if likeness := pins.like_origin(origin):
        subject, (how, payees) = f"{origin} is not pinned, and is", likeness
    elif payees := pins.like_address(address):
        subject, how = f"{origin} is not pinned, and its address {address} is", "the same first and last digits"
    else:
        return None
    # An agent learns nothing about the payees of other agents.
    own = next((payee for payee in payees if payee.name in case.agent.payees), None)
    whom = f"pinned payee {own.name} ({own.origin})" if own else "a pinned payee"
    message = f"{subject} a look-alike of {whom}: {how}."
    return Finding(case.agent.risk.lookalike, "risk.lookalike", message, Code.PAYEE_NOT_ALLOWED)
