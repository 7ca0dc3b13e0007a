"""The other direction: every tag with which a request could truthfully be denied."""

from typing import NamedTuple

from tests.simulation import rules
from tests.simulation.records import charged, probes
from tests.simulation.world import milliseconds

SETTLE_MARGIN = 6000
_MAX_WAITING = 5


class AtMost(NamedTuple):
    """All that may have been so at some point of one step."""

    counted: list
    waiting: list
    denials: list


def possible_findings(case, most):
    denials = probes(most.denials, case.purchase.agent)
    if (rule := case.own("risk.probing")) and denials and case.now - max(denials) <= milliseconds(rule[2]):
        denials = [case.now] * len(denials)  # a count is taken whole if its last denial is recent
    return case.findings(charged(most.counted), denials)


def against_id(records, purchase, attempts, now):
    """Promises 4 and 8: what the earlier attempts under its request id forbid."""
    tags = {f"request.{each.state}" for each in attempts} & {"request.settled", "request.cancelled"}
    if any(records.is_anothers(each.task, purchase.task, now) for each in attempts):
        tags.add("request.other_task")
    if amounts := [each.cents for each in attempts]:
        requoted = purchase.requote and (purchase.cents <= max(amounts) or purchase.max_cents is not None)
        alike = all(each.terms.differ_in_amount_only(purchase.terms) for each in attempts)
        if not (alike and (purchase.cents in amounts or requoted)):
            tags.add("request.other_terms")
    return tags


def reasons_to_deny(records, purchase, most, now, nonce=None):
    case, tags = records.case(purchase, now), records.stopped(purchase, now)
    if purchase.sign_in:
        # It names no address, so a freeze on any of the seller's holds it.
        addresses = (None, *records.addresses(purchase.seller))
        stopped = (records.stopped(purchase._replace(pay_to=each), now) for each in addresses)
        return case.against_signing_in().union(*stopped)
    holds, denials = possible_findings(case, most)
    attempts = [each for each in records.payments.values() if each.nonce == nonce and each.state != "voided"]
    for known in (attempts, attempts[:-1]):  # the last may have come after it in the same group
        tags |= against_id(records, purchase, known, now)
    for each in attempts:
        if each.state == "signed" and each.terms == purchase.terms and each.time_left(now) >= SETTLE_MARGIN:
            lifted = records.approvals[each.approval].holds if each.approval else set()
            tags |= case.against_any_signature(bool(lifted - rules.SCOPE_HOLDS)) | case.lasting_holds() - lifted
    for approved in {bool(each - rules.SCOPE_HOLDS) for each in (holds, case.findings()[0])}:
        for counted, charge in _ways_to_count(case, approved, most.counted):
            tags |= case.against_a_new_signature(approved, bool(holds), counted, charge)
    return tags | denials | _of_approvals(records, purchase, bool(holds), most, now)


def _ways_to_count(case, approved, counted):
    """A requote takes the place of the signature before it, if both are under the same budgets."""
    purchase = case.purchase
    own = [each for each in counted if each.key == purchase.key]
    requote = purchase.requote and own and all(each.cents != purchase.cents for each in own)
    for last in own if purchase.requote else ():
        family = [each for each in own if each.family == last.family]
        others = charged(each for each in counted if each.family != last.family)
        yield others, max(purchase.cents, *(each.cents for each in family))
    budgets = case.scopes, case.on_allowance(approved)
    if not (requote and len(own) == 1 and own[0].signature and (own[0].scopes, own[0].allowance) == budgets):
        yield charged(counted), purchase.cents


def _of_approvals(records, purchase, held, most, now):
    own = [each for each in records.approvals.values() if each.key == purchase.key]
    waiting = [each for each in most.waiting if each.key[0] == purchase.agent and each.key != purchase.key]
    tags = {
        "approval.denied": records.refusals(purchase.key, now),
        "approval.expired": held and any(e.state != "used" and not e.is_(now, "pending", "approved") for e in own),
        "approval.too_many": held and len(waiting) >= _MAX_WAITING,
        "request.other_task": any(records.is_anothers(each.task, purchase.task, now) for each in own),
    }
    return {tag for tag, applies in tags.items() if applies}
