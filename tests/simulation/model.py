"""The promises of docs/design/security.md, checked after every step. The model shares no code with the gate.

The order of jobs within a commit group is the gate's own affair. So what it signed is judged by the payments that
surely counted at that moment, and what it refused, in `refusals.py`, by all that may have counted.
Each failure's text starts with the number of the promise, or with "live" if something honest was refused.
"""

import math
from collections import Counter
from dataclasses import replace

from tests.simulation import eip712, policies, rules
from tests.simulation.devices import WALLET_AT, WALLETS
from tests.simulation.records import COUNTED, Approval, Payment, Records, counting, probes, spent
from tests.simulation.refusals import (
    SETTLE_MARGIN,
    AtMost,
    against_id,
    possible_findings,
    reasons_to_deny,
    times_to_retry,
)
from tests.simulation.world import (
    ADDRESSES,
    CENT,
    DAY,
    FEBRUARY,
    INJECTED,
    ORIGINS,
    POLL,
    SECOND,
    TOKEN_AT,
    TOKENS,
    Denied,
    Failed,
    Held,
    Signed,
    SignedIn,
    Terms,
    milliseconds,
    require,
)

_SELLER_AT = {origin: seller for seller, origin in ORIGINS.items()}
_OWNER_OF = {address: name for name, address in ADDRESSES.items()}
_FAILURES_BEFORE_A_REST = 5


def _terms(row):
    token = TOKEN_AT[row.chain_id, row.asset]
    return Terms(_SELLER_AT.get(row.origin), row.path, token, _OWNER_OF[row.payee], row.cost // CENT)


def _message(payment):
    parties = WALLETS[payment.wallet], ADDRESSES[payment.terms.pay_to]
    return eip712.transfer(payment.token, *parties, payment.cents, payment.valid_before, payment.nonce)


def _allows(payment, slot, event):
    alike = (payment.slot, payment.terms.pay_to, payment.cents) == (slot, event.pay_to, event.cents)
    return alike and event.at // 1000 < payment.valid_before


def _require_none(tags, promise, detail):
    require(not tags, f"{promise} despite {min(tags, default='')}", detail)


class Model:
    def __init__(self, clock, chain):
        self.clock, self.chain = clock, chain
        self.records = Records()
        self.nonces = {}
        self.released = []  # every signature that left, which no restore takes back
        self.troubled = set()  # requests that a device or a lost journal entry may fail
        self.device_failures = Counter()
        self.reached = Counter()
        self._reserved_for = {}

    def check(self, step):
        records, now = self.records, self.clock.now
        counted = [each for each in records.payments.values() if each.state in COUNTED]
        waiting = [each for each in records.approvals.values() if each.is_(now, "pending")]
        added = [self._add(row) for row in step.payments if row.id not in records.payments]
        require(len(step.payments) == len(records.payments), "5 a payment's record is gone")
        denied = self._denied(step)
        records.unheard += [(buyer, now, None) for buyer in step.unheard]
        surely = [each for each in counted if each.signature]
        most = AtMost(counted + added, waiting, records.denials + records.unheard + denied, surely)

        moved = [(records.payments[row.id], row) for row in step.payments]
        moved = [(payment, row) for payment, row in moved if payment.state != row.state]
        self._check_which_settled(moved)
        # One that is signed after its purchase has settled is dead from the start.
        signed = [(payment, row) for payment, row in moved if row.signature and not payment.signature]
        for payment, row in moved:
            if (payment, row) not in signed:
                self._check_release(payment, row, step)
        for call, transfer in step.transfers:
            if transfer:
                self._check_message(call, transfer)
            else:
                self._check_reservation(call, most)
        for payment, row in signed:
            self._check_signature(payment, row, most)
        waiting += [self._ask(row) for row in step.approvals if row.id not in records.approvals]
        for row in step.approvals:
            self._check_ending(records.approvals[row.id], row)
        for call in step.answered:
            self._check_answer(call, step, most, [each for each in counted if each.state in COUNTED])
        records.denials += denied
        figures = {row.id: row.purchase_spent // CENT for row in step.payments if row.purchase_spent is not None}
        expected = spent(records.payments.values())
        require(figures == expected, "4 a purchase has spent another figure", (figures, expected))

    def check_months(self, stated):
        """Given what the statements of January and February say was spent."""
        months = [0, 0]
        for number, cents in spent(self.records.payments.values()).items():
            months[self.records.payments[number].at >= FEBRUARY] += cents
        require(stated == months, "4 a statement has another figure", (stated, months))

    def check_archived(self, payments, approvals, tasks):
        """Given the rows that have left the store. From now on the model goes by them as if they had stayed."""
        records, now = self.records, self.clock.now
        for row in payments:
            payment = records.payments[row.id]
            undecided = row.state == "signed" and TOKENS[payment.terms.token].network in records.nodes
            matters = undecided or row.state == "reserved" or payment.time_left(now) > 0 or now < row.at + DAY
            in_use = row.task and not records.has_ended(records.chain(row.task)[0].id, now)
            require(row.at < FEBRUARY and not matters and not in_use, "7 archived what still matters", payment)
            records.archived[row.id] = row
            self.reached[f"archived: {row.state}"] += 1
            records.archived_ids |= {key for key, nonce in self.nonces.items() if nonce == row.nonce}
            if not row.outside:
                payment.at = FEBRUARY - 1  # a sum has the end of its quarter of an hour
        for row in approvals:
            approval = records.approvals[row.id]
            require(not approval.is_(now, "pending", "approved", "denied"), "2 archived an open approval", approval)
            records.archived_ids.add(approval.key)
            self.reached["archived: approval"] += 1
        for task in tasks:
            require(records.has_ended(task, now), "11 archived an open task", task)
            records.archived_tasks.add(task)
            self.reached["archived: task"] += 1

    def check_reconciled(self):
        """All that the chain has shown is in the books."""
        payments = self.records.payments.values()
        for slot, event in self.chain.used.items():
            paid = [each.cents for each in payments if each.slot == slot and each.state == "settled"]
            undecided = [each for each in payments if each.id in self.records.archived and each.state == "signed"]
            if any(_allows(each, slot, event) for each in undecided):
                require(not paid, "4 an archived payment is counted again", event)
                self.reached["an archived payment is found on the chain"] += 1
            elif event.pay_to in WALLETS:
                require(not paid, "live: a transfer between its own wallets is counted", event)
            else:
                require(paid == [event.cents] or not event.cents, "3 spending is not counted", event)
        for each in payments:
            dead = each.time_left(self.clock.now) <= -1000 and each.id not in self.records.archived
            require(not (dead and each.state == "signed"), "live: a dead signature keeps its budget", each)

    def _denied(self, step):
        """Calls that wait for one prompt share its rejection."""
        calls = [call for call in step.answered if isinstance(call.answer, Denied) and not call.purchase.sign_in]
        distinct = {call.purchase.key if call.answer.tag == "device.rejected" else call: call for call in calls}
        return [(call.purchase.buyer, self.clock.now, call.answer.tag) for call in distinct.values()]

    def _add(self, row):
        records, terms = self.records, _terms(row)
        scopes = rules.groups(records.policy, row.agent, terms.seller) | {task.id for task in records.chain(row.task)}
        payment = records.payments[row.id] = Payment(
            *(row.id, (row.agent, row.request_id), terms, row.at, row.valid_before, row.nonce, bool(row.allowance)),
            *(row.approval, row.task, row.id if row.outside else (row.agent, row.request_id), frozenset(scopes)),
            state="settled" if row.outside else "reserved",
            edition=records.edition,
            wallet=WALLET_AT[row.wallet],
            token=policies.token(records.policy, terms.token),
        )
        payment.chosen = records.chosen.get((row.agent, payment.customer), {})
        if row.outside:
            event = self.chain.used.get(payment.slot)
            require(event and event.cents == payment.cents, "3 invented spending", payment)
            records.alarmed.add(payment.wallet)
            self.reached["payment found on the chain"] += 1
        else:
            require(row.at == self.clock.now, "3 a payment is not dated now", payment)
            require(self.nonces.setdefault(payment.key, row.nonce) == row.nonce, "4 one id has two nonces", payment)
            require(len(set(self.nonces.values())) == len(self.nonces), "4 two ids share a nonce", payment)
        return payment

    def _check_which_settled(self, moved):
        """The chain cannot tell equal signatures apart. The earliest that was still valid is taken."""
        for payment, row in moved:
            if row.state == "settled" and (event := self.chain.used.get(payment.slot)):
                equal = [each for each in self.records.signatures(payment.key) if each.terms == payment.terms]
                valid = [each for each in equal if each.state == "signed" and event.at // 1000 < each.valid_before]
                require(valid[:1] == [payment], "4 a later signature is taken to have settled", (payment, valid))
                self.reached["settled as the earliest of several"] += len(valid) > 1

    def _check_release(self, payment, row, step):
        self.reached[f"payment {row.state}"] += 1
        before = "reserved" if row.state == "voided" else "signed"
        require(payment.state == before and row.state != "reserved", "7 a state went back", payment)
        if row.state != "voided":
            event = self.chain.used.get(payment.slot)
            paid = [each for each in step.payments if each.nonce == payment.nonce and each.state == "settled"]
            paid = [each for each in paid if (_terms(each).token, each.nonce, WALLET_AT[each.wallet]) == payment.slot]
            if row.state == "settled":
                proven = event and event.pay_to and [each.cost for each in paid] == [event.cents * CENT]
            else:
                proven = (paid or not event.cents) if event else payment.time_left(self.clock.now) <= 0
            require(step.reconciled and proven, f"7 {row.state} without proof", payment)
        payment.state = row.state

    def _check_message(self, call, transfer):
        require(transfer == _message(self._reserved_for[call]), "1 another message", (call, transfer))

    def _check_reservation(self, call, most):
        now, records = self.clock.now, self.records
        alike = [each for each in records.payments.values() if each.nonce == self.nonces.get(call.purchase.key)]
        require(alike and not alike[-1].purchase, "5 a device was asked before the reservation was durable", call)
        payment = self._reserved_for[call] = alike[-1]
        payment.purchase = purchase = call.take(lambda offer: offer.terms == payment.terms)
        recorded = payment.key, payment.terms, payment.task
        require(recorded == (purchase.key, purchase.terms, purchase.task), "5 another record", (call, payment))
        earlier = [each for each in records.payments.values() if each.id < payment.id and each.state in COUNTED]
        self._require_allowed(payment, earlier, most, "reserved")
        attempts = [each for each in alike[:-1] if each.state != "voided"]
        _require_none(against_id(records, purchase, attempts, now), "4 reserved", call)
        self._require_its_wallet(payment, attempts, "reserved")
        for each in [each for each in attempts if each.cents == payment.cents][-1:]:
            usable = SETTLE_MARGIN <= each.time_left(now) <= rules.validity(records.policy, each.agent)
            twin = each.state in COUNTED and usable and each.terms == payment.terms
            require(not twin, "4 a second signature beside a good one", call)
        if not attempts:
            self._require_covered(payment.wallet, purchase, earlier, most)
            self._check_choice(call, most, held=bool(payment.approval))

    def _require_covered(self, wallet, purchase, earlier, most):
        """A denial asks for a new reading, and the old one is dropped if none comes."""
        now = self.clock.now
        for reading in (each for each in self.records.readings.values() if each.is_for(wallet, purchase, now)):
            asked = [at for _, at, tag in most.denials if at >= reading.at and (tag or "wallet.").startswith("wallet.")]
            if now < min(asked, default=now) + 10 * SECOND:
                promised = [each for each in earlier if each.slot not in reading.used]
                _require_none(reading.denial(purchase, promised), "7 a wallet is overdrawn", (purchase, reading))
                self.reached["covered by a wallet"] += 1

    def _check_choice(self, call, most, held):
        """No better offer could surely have been paid, and none at all without a person if this one needs one."""
        records, now, chosen = self.records, self.clock.now, call.purchase
        for offer in call.offers:
            case = records.case(offer, now)
            if offer != chosen and not reasons_to_deny(records, offer, most, now):
                better, free = case.rank() < records.case(chosen, now).rank(), not possible_findings(case, most)[0]
                asked_before = any(
                    each.key == offer.key and each.state != "pending" for each in records.approvals.values()
                )
                passed_over = (free and (better or held)) or (better and held and not asked_before)
                require(not passed_over, "live: a better offer is passed over", (call, offer))
                self.reached["chose the best of several offers"] += 1

    def _check_signature(self, payment, row, most):
        records = self.records
        require(payment.state == "reserved" and payment.purchase, "7 a state went back", payment)
        has_new_limits = payment.chosen != records.chosen.get(payment.purchase.buyer, {})
        self.reached["signed under a customer's newer limits"] += has_new_limits
        if payment.edition != records.edition or has_new_limits:
            self.reached["signed under a newer policy"] += 1
            signed = [each for each in records.payments.values() if each.state in ("signed", "settled")]
            self._require_allowed(payment, signed, most, "signed")
            # Or the next edit, which takes it out of that scope again, would give the budget back.
            scopes = records.case(payment.purchase, self.clock.now).scopes
            require(scopes <= payment.scopes, "3 signed in a scope that it does not record", (scopes, payment))
            described = policies.token(records.policy, payment.terms.token)
            require(payment.token == described, "1 signed for a domain that the policy has dropped", payment)
        require(_message(payment).is_signed_by_its_sender(row.signature), "1 a signature of something else", payment)
        self.reached[f"signed in {payment.terms.token}"] += 1
        self._require_servable(payment, payment.purchase, "signed")
        self._require_its_wallet(payment, records.signatures(payment.key), "signed")
        self.reached["signed from a new wallet"] += payment.wallet != payment.agent
        self.reached["renewed from a retired wallet"] += payment.wallet != records.wallet(payment.agent)
        self._require_answered(payment, "signed")
        approval = records.approvals.get(payment.approval)
        if approval and not self._is_its_own(approval, payment):
            self.reached["signed under a grant"] += 1
            self.reached["signed under a grant for another route"] += approval.terms.path != payment.terms.path
        elif approval:
            self.reached["renewed under a standing approval"] += approval.state == "used"
            if approval.state != "used":
                approval.state, approval.used_by, approval.used_at = "used", payment, self.clock.now
            self.reached[f"signed on an approval of {'more' if approval.terms != payment.terms else 'as much'}"] += 1
        for earlier in records.signatures(payment.key)[-1:]:
            self.reached["signed as a renewal"] += earlier.terms == payment.terms
            self.reached["signed as a requote"] += earlier.cents != payment.cents
            self.reached["signed for another address"] += earlier.terms.pay_to != payment.terms.pay_to
        self.reached[f"signed {len(records.chain(payment.task))} tasks deep"] += 1
        state = "expired" if records.has_settled(payment.key) else "signed"
        require(row.state == state, f"7 {row.state} without proof", payment)
        payment.state, payment.signature = state, row.signature

    def _require_its_wallet(self, payment, earlier, verb):
        first = earlier[0] if earlier else payment
        wanted = first.wallet if earlier else self.records.wallet(payment.agent)
        require(payment.wallet == wanted, f"4 {verb} from another wallet", payment)
        require(not self.records.is_stranded(first, self.clock.now), f"6 {verb} from a retired wallet", payment)

    def _require_allowed(self, payment, counted, most, verb):
        """Promises 2, 3 and 11, for a payment that joins those."""
        purchase, now, records = payment.purchase, self.clock.now, self.records
        _require_none(records.stopped(purchase, now), f"6 {verb}", payment)
        self._require_answered(payment, verb)
        case, lifted = records.case(purchase, now), self._lifted(payment)
        others, renews = counting(counted), bool(records.signatures(payment.key))
        holds, broken = case.findings(others, probes(records.denials, purchase.buyer), renews)
        require(holds <= lifted, f"2 {verb} without a person", (holds, payment))
        # Where it is not certain that the agent's own rules held it, either set of terms will do.
        at_most = possible_findings(case, most)[0] & lifted
        approval = records.approvals.get(payment.approval)
        kept = lifted if approval and approval.state == "used" and approval.key == payment.key else holds
        verdicts = [
            broken | case.against_a_new_signature(approved, bool(holds), others)
            for approved in {bool(each - rules.SCOPE_HOLDS) for each in (holds, at_most, kept)}
            if case.on_allowance(approved) == payment.allowance
        ]
        require(verdicts, f"11 {verb} from the wrong budget", payment)
        _require_none(min(verdicts, key=len), f"3 {verb}", payment)

    def _require_answered(self, payment, verb):
        now, records = self.clock.now, self.records
        refused = any(each.terms.cover(payment.terms) for each in records.refusals(payment.key, now))
        require(not refused, f"2 {verb} although a person said no", payment)
        if (approval := records.approvals.get(payment.approval)) and self._is_its_own(approval, payment):
            require(not records.is_anothers(approval.task, payment.task, now), "8 another task's approval", payment)
        elif approval:
            granted = approval in records.grants(payment.task, payment.terms, set())
            require(granted, f"2 {verb} on no valid approval", (approval, payment))

    def _is_its_own(self, approval, payment):
        """Whether it is a valid approval of that very purchase."""
        valid = approval.is_(self.clock.now, "approved") or self.records.stands(approval, self.clock.now)
        return valid and not approval.under and approval.key == payment.key and approval.terms.cover(payment.terms)

    def _require_servable(self, payment, purchase, verb):
        """Promise 6, for a signature that is made or served again."""
        now, records, lifted = self.clock.now, self.records, self._lifted(payment)
        case = records.case(purchase, now)
        # Of an approval for both kinds of hold, it may have needed only the scope's.
        terms = {bool(lifted - rules.SCOPE_HOLDS), bool(lifted) and not lifted & rules.SCOPE_HOLDS}
        if lifted and records.approvals[payment.approval].key != payment.key:
            terms = {bool(lifted & ({"payee.unknown"} | case.findings()[0]) - rules.SCOPE_HOLDS)} | (terms & {False})
        broken = min(map(case.against_any_signature, terms), key=len) | case.lasting_holds() - lifted
        _require_none(records.stopped(purchase, now) | broken, f"6 {verb}", payment)
        lasts = SETTLE_MARGIN <= payment.time_left(now) <= rules.validity(records.policy, purchase.agent)
        require(lasts, f"6 {verb} with too little or too much time", payment)

    def _lifted(self, payment):
        if not (approval := self.records.approvals.get(payment.approval)):
            return frozenset()
        return approval.holds if approval.key == payment.key else approval.holds & rules.HOLDS_ON_TERMS

    def _ask(self, row):
        records, key = self.records, (row.agent, row.request_id)
        for each in records.approvals.values():
            if each.key == key and each.state != "used":
                each.end()
        expires_at = self.clock.now + milliseconds(records.policy.get(f"{row.agent}.approval.expires_after", "15m"))
        records.approvals[row.id] = Approval(row.id, key, _terms(row), row.task, frozenset(row.holds), expires_at)
        return records.approvals[row.id]

    def _check_ending(self, approval, row):
        """The gate may also end one that can no longer be used, or is no longer needed."""
        records, now = self.records, self.clock.now
        if approval.is_(now, "pending", "approved") and row.state != approval.state:
            signed = any(each.key == approval.key and each.signature for each in records.payments.values())
            frozen = any(kind == "team" and approval.key[0] in held for (kind, _), held in records.freezes.items())
            ended = row.state not in ("pending", "approved", "denied")
            require(ended, "2 an approval has an answer that nobody gave", (approval, row))
            require(signed or frozen or records.has_ended(approval.task, now), "live: an approval is gone", approval)
            approval.end()

    def _check_answer(self, call, step, most, surely_counted):
        purchase, now, records = call.purchase, self.clock.now, self.records
        match call.answer:
            case Signed(number, signature):
                self._check_served(call, records.payments.get(number), signature)
            case SignedIn(text):
                reasons = reasons_to_deny(records, purchase, most, now) - {"sign_in.chain", "sign_in.not_paid"}
                _require_none(reasons, "6 signed in", call)
                require(records.case(purchase, now).is_paid_for(most.counted), "8 signed in for another's goods", call)
                self.reached["answer: a customer signed in"] += bool(purchase.customer)
                host = ORIGINS[purchase.seller].removeprefix("https://")
                require(text.startswith(f"{host} wants you to sign in"), "1 a sign-in for another site", call)
                self.reached["answer: signed in"] += 1
            case Held(name):
                self._check_held(call, records.approvals.get(name), most, surely_counted)
            case Denied():
                self._check_denied(
                    call, most, [each.id for each in most.counted] == [each.id for each in surely_counted]
                )
            case Failed("unauthenticated", _):
                require("unauthenticated" in records.stopped(purchase, now), "live: a good credential failed", call)
                self.reached["failure: credential"] += 1
            case Failed(_, message):
                excuse = step.excuse or (INJECTED in message and "an earlier fault") or self._own_trouble(purchase)
                require(excuse, "12 failed for no cause of its own", (call, message))
                self.reached[f"failure: {excuse}"] += 1

    def _check_denied(self, call, most, books_stood_still):
        records, now, key, tag = self.records, self.clock.now, call.purchase.key, call.answer.tag
        reasons = [reasons_to_deny(records, offer, most, now, self.nonces.get(key)) for offer in call.offers]
        rejected = tag == "device.rejected" and key in self.troubled
        require(
            rejected or any(tag in each for each in reasons), f"live: denied as {tag} for no reason", (call, reasons)
        )
        is_new = all(each.key != key for each in (*records.payments.values(), *records.approvals.values()))
        if is_new and not tag.startswith("approval."):
            require(all(reasons), "live: denied although an offer could be paid", (call, reasons))
        self.reached[f"denial: {tag}"] += 1
        if tag.startswith(("budget.", "rate.")) and books_stood_still and len(call.offers) == 1:
            said, times = call.answer.retry_at or math.inf, list(times_to_retry(records, call.purchase, most, now))
            # A node needs a block that is past the signature's end, and is asked only so often.
            require(
                any(each <= said <= each + SECOND + POLL for each in times),
                "live: an untrue retry_at",
                (call, said, times),
            )
            without_a_node = times_to_retry(replace(records, nodes=set()), call.purchase, most, now)
            cause = "never" if said == math.inf else "window" if set(without_a_node) == set(times) else "expiry"
            self.reached[f"retry_at: {cause}"] += 1

    def _check_served(self, call, payment, signature):
        require(payment and payment.signature == signature, "5 released before it was recorded", call)
        purchase, now = call.take(lambda offer: offer.terms == payment.terms), self.clock.now
        overtaken = payment.purchase is purchase and self.records.has_settled(payment.key)
        require(payment.state == "signed" or overtaken, "4 served a signature that is spent or dead", payment)
        require((payment.key, payment.terms) == (purchase.key, purchase.terms), "8 another's signature", call)
        require(not self.records.is_anothers(payment.task, purchase.task, now), "8 another task's signature", call)
        self._require_servable(payment, purchase, "served")
        again = any(each.signature == signature for each in self.released)
        self.released += [] if again else [payment]
        self.reached["answer: signed again" if again else "answer: signed"] += 1
        self.reached["answer: an ended task's signature"] += not self.records.is_within(payment.task, purchase.task)

    def _check_held(self, call, approval, most, surely_counted):
        now, records = self.clock.now, self.records
        require(approval and approval in most.waiting, "5 an approval that nobody can answer", call)
        covered = [offer for offer in call.offers if approval.terms.cover(offer.terms)]
        purchase = call.take(lambda offer: offer == max(covered, key=lambda each: each.cents, default=None))
        require(approval.key == purchase.key and approval.terms.cover(purchase.terms), "8 another's approval", call)
        require(not records.is_anothers(approval.task, purchase.task, now), "8 another task's approval", call)
        refused = any(each.terms.cover(purchase.terms) for each in records.refusals(purchase.key, now))
        require(not refused, "2 asked again although a person said no", call)
        own = [each for each in most.counted if each.family == purchase.key]
        case, others = records.case(purchase, now), counting([*surely_counted, *own])
        for standing in records.standing_approvals(purchase, now)[-1:]:
            latest = [each for each in records.approvals.values() if each.key == purchase.key][-2:]
            needless = standing in latest and approval.holds <= standing.holds and standing.used_by in most.surely
            require(not needless, "live: a renewal is held again", (call, standing))
        holds = possible_findings(case, most)[0] & approval.holds
        require(holds, "live: held for no reason", (call, approval))
        granted = records.grants(purchase.task, purchase.terms, possible_findings(case, most)[0] | approval.holds)
        require(not granted, "live: held although it is approved for its job", (call, granted))
        verdicts = [
            case.against_a_new_signature(approved, True, others)
            for approved in {bool(each - rules.SCOPE_HOLDS) for each in (case.findings(others)[0], holds)}
        ]
        _require_none(records.stopped(purchase, now) | min(verdicts, key=len), "2 a person was asked", call)
        if not records.signatures(purchase.key) and purchase.terms == approval.terms and not own:
            self._check_choice(call, most, held=True)
        self.reached.update(f"hold: {tag}" for tag in approval.holds)

    def _own_trouble(self, purchase):
        if purchase.key in self.troubled:
            return "its device or its lost entry"
        if self.device_failures[purchase.agent] >= _FAILURES_BEFORE_A_REST:
            return "an outage"
        voided = [each for each in self.records.payments.values() if each.key == purchase.key and not each.signature]
        return "too late" if any(each.time_left(self.clock.now) < SETTLE_MARGIN for each in voided) else None
