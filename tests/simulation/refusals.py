"""The other direction: every tag with which a request could truthfully be denied."""

from typing import NamedTuple

from tests.simulation import rules
from tests.simulation.records import counting, probes
from tests.simulation.world import NETWORKS, customer_of, milliseconds

SETTLE_MARGIN = 6000
_MAX_WAITING, _MAX_WAITING_FOR_CUSTOMER = 5, 15


class AtMost(NamedTuple):
    """All that may have been so at some point of one step."""

    counted: list
    waiting: list
    denials: list
    surely: list  # the payments that were signed before it, and counted all through it

    def against(self, purchase):
        """A purchase's own signatures make it cheaper, so of those only the certain ones are here."""
        certain = {each.id for each in self.surely}
        return counting(each for each in self.counted if each.family != purchase.key or each.id in certain)


def possible_findings(case, most):
    denials = probes(most.denials, case.purchase.buyer)
    if (rule := case.own("risk.probing")) and denials and case.now - max(denials) <= milliseconds(rule[2]):
        denials = [case.now] * len(denials)  # a count is taken whole if its last denial is recent
    renews = any(each.family == case.purchase.key for each in most.surely)
    return case.findings(most.against(case.purchase), denials, renews)


def against_id(records, purchase, attempts, now):
    """Promises 4 and 8: what the earlier attempts under its request id forbid."""
    tags = {f"request.{each.state}" for each in attempts} & {"request.settled", "request.cancelled"}
    if purchase.key in records.archived_ids:
        tags.add("request.archived")
    if any(each.refunded for each in attempts):
        tags.add("request.refunded")
    if any(records.is_anothers(each.task, purchase.task, now) for each in attempts):
        tags.add("request.other_task")
    if amounts := [each.cents for each in attempts]:
        requoted = purchase.requote and (purchase.cents <= max(amounts) or purchase.max_cents is not None)
        alike = all(each.terms.differ_in_address_and_amount_only(purchase.terms) for each in attempts)
        known = purchase.pay_to in {each.terms.pay_to for each in attempts} or records.case(purchase, now).is_pinned
        if not (alike and known and (purchase.cents in amounts or requoted)):
            tags.add("request.other_terms")
    return tags


def reasons_to_deny(records, purchase, most, now, nonce=None):
    case, tags = records.case(purchase, now), records.stopped(purchase, now)
    if purchase.sign_in:
        # It names no address, so a freeze on any of the seller's holds it.
        addresses = (None, *records.addresses(purchase.seller))
        stopped = (records.stopped(purchase._replace(pay_to=each), now) for each in addresses)
        # An edit may drop the network that was chosen while the device signs.
        dropped = {"sign_in.chain"} if len(case.own("networks")) < len(NETWORKS) else set()
        dropped |= {"sign_in.chain"} if records.rotations[purchase.agent] else set()  # and a rotation the wallet
        unpaid = set() if case.is_paid_for(counting(most.surely)) else {"sign_in.not_paid"}
        return case.against_signing_in().union(dropped, unpaid, *stopped)
    holds, denials = possible_findings(case, most)
    attempts = [each for each in records.payments.values() if each.nonce == nonce and each.state != "voided"]
    for known in (attempts, attempts[:-1]):  # the last may have come after it in the same group
        tags |= against_id(records, purchase, known, now)
    if attempts and records.is_stranded(attempts[0], now):
        tags.add("request.rotated")
    if attempts and not case.is_pinned and attempts[-1].terms.pay_to != purchase.pay_to:
        tags.add("request.other_terms")
    for each in attempts:
        if each.state == "signed" and each.terms == purchase.terms and each.time_left(now) >= SETTLE_MARGIN:
            lifted = records.approvals[each.approval].holds if each.approval else set()
            tags |= case.against_any_signature(bool(lifted - rules.SCOPE_HOLDS)) | case.lasting_holds() - lifted
    for approved in ways_to_judge(records, case, holds):
        tags |= case.against_a_new_signature(approved, bool(holds or approved), most.against(purchase))
    return (
        tags
        | denials
        | _of_the_wallet(records, purchase, most, now)
        | _of_approvals(records, purchase, bool(holds), most, now)
    )


def ways_to_judge(records, case, holds):
    """Whether it may have had the agent's terms for approved payments. A renewal keeps those of its approval."""
    kept = [each.holds for each in records.standing_approvals(case.purchase, case.now)]
    return {bool(each - rules.SCOPE_HOLDS) for each in (holds, case.findings()[0], *kept)}


def times_to_retry(records, purchase, most, now):
    """When the limits that are in its way could all have room, for each way to judge it."""
    case = records.case(purchase, now)
    for approved in ways_to_judge(records, case, possible_findings(case, most)[0]):
        if limits := case.overrun(approved, most.against(purchase)):
            yield max(each.has_room_at(purchase, now, records.nodes) for each in limits)


def _of_the_wallet(records, purchase, most, now):
    """A payment that had settled is not subtracted again, and a renewal is never denied so."""
    wallet = records.pays_from(purchase)
    reading = next((each for each in records.readings.values() if each.is_for(wallet, purchase, now)), None)
    if not reading or any(each.family == purchase.key and each.cents >= purchase.cents for each in most.surely):
        return set()
    counted = {each.id for each in most.counted}
    promised = [
        each
        for each in records.payments.values()
        if each.id in counted or records.signatures(each.key)
        if not (each.id in reading.known and each.slot in reading.used)
    ]
    return reading.denial(purchase, promised)


def _of_approvals(records, purchase, held, most, now):
    own = [each for each in records.approvals.values() if each.key == purchase.key]
    waiting = [each for each in most.waiting if each.key[0] == purchase.agent and each.key != purchase.key]
    waiting = [each for each in waiting if customer_of(each.key[1]) == purchase.customer]
    of_job = [each for each in waiting if records.chain(each.task)[:1] == records.chain(purchase.task)[:1]]
    is_full = len(of_job) >= _MAX_WAITING or (purchase.customer and len(waiting) >= _MAX_WAITING_FOR_CUSTOMER)
    tags = {
        "approval.denied": records.refusals(purchase.key, now),
        "approval.expired": held and any(e.state != "used" and not e.is_(now, "pending", "approved") for e in own),
        "approval.too_many": held and is_full,
        "request.other_task": any(records.is_anothers(each.task, purchase.task, now) for each in own),
    }
    return {tag for tag, applies in tags.items() if applies}
