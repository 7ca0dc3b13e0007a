"""Promise 4 as callers and the seller see it: nothing is paid or counted twice, and nothing is merged, blocked or lost.

It follows the four rules by which a request continues a purchase, and believes no report of a client's. Where the
signer cannot know what a caller got, because calls to it failed, either choice passes.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.simulation.world import HOUR, MINUTE, SECOND, Broken

_LAPSE = 5 * MINUTE
# How far the signer's idea of a try's end may be from its caller's: a call that keeps it, and the silence after that.
_MOMENT = 15 * SECOND
# A shorter trouble must not make a client seem gone.
_SILENCE = 2 * SECOND
_REPORT = 4 * SECOND  # the longest that a caller is kept waiting for its report
_GONE = ("left", "died")
_REFUSAL = 400
_HIGHEST_PRICE = 30


class Books(NamedTuple):
    at: int
    agent: str
    counted: int  # against its budget
    payments: list  # the request id, cost and `spent` of each


@dataclass(eq=False)
class Purchase:
    request_id: str
    tries: dict = field(default_factory=dict)  # each with the time from which it worked on this
    answers: list = field(default_factory=list)

    @property
    def first(self):
        return next(iter(self.tries))

    @property
    def signatures(self):
        return [each for each in self.answers if each.kind == "signed"]


def _is_final(status):
    return status is not None and status <= _REFUSAL


def _finished(this):
    return _is_final(this.status) or this.error == "approval.denied"


def _may_have_finished(this):
    """A caller that leaves while its client reports the goods has lost them, and nobody can tell the signer in time."""
    said_no = any(each.tag == "approval.denied" for each in this.answers)
    return _finished(this) or said_no or _is_final(this.served)


def _went_unanswered(this):
    return bool(this.sales) and (this.served is None or this.served >= 500)


class Model:
    def __init__(self, history, chain, reached):
        self.budget, self.approval_at = None, None
        self._history, self._chain, self._reached = history, chain, reached
        self._purchases, self._broken = {}, []

    def is_waiting(self, held):
        """Whether nothing has taken that approval's place."""
        answers = [each for this in self._history.tries.values() for each in this.answers]
        later = [each for each in answers if each.request_id == held.request_id and each.at >= held.at]
        unseen = any(len(this.asked) > len(this.answers) and this.asked[-1] >= held.at for this in self._tries)
        return not unseen and all(each.approval == held.approval for each in later)

    def check(self, books, final_books):
        """Raises the first broken promise, with the others."""
        answers = [(answer, this) for this in self._tries for answer in this.answers]
        for answer, this in sorted(answers, key=lambda each: each[0].at):
            self._take(this, answer)
        for this in self._tries:
            self._check_ending(this)
        self._check_sales()
        for each in books:
            self._check_books(each, final=False)
        for each in final_books:
            self._check_books(each, final=True)
        if self._broken:
            self._broken[0].others = self._broken[1:]
            raise self._broken[0]

    @property
    def _tries(self):
        return self._history.tries.values()

    def _require(self, holds, promise, *detail):
        if not holds:
            self._broken.append(Broken(promise, detail))

    # Which purchase a request belongs to

    def _take(self, this, answer):
        purchase = self._purchase(this, answer.request_id)
        if this not in purchase.tries:
            if answer.at > this.ended:
                self._reached["answered after its try"] += 1  # no seller ever sees that signature
            elif this.job:
                self._check_poll(this, purchase, answer.at)
            elif this.own_id:
                self._require(answer.request_id == this.own_id, "4 a caller's own id is not used", this)
            elif purchase.tries:
                self._check_continued(this, purchase, answer.at)
            else:
                self._check_new(this, answer.at)
            # A denial alone makes no purchase.
            if purchase.tries or answer.kind != "denied":
                purchase.tries[this] = answer.at
        if answer.kind == "pending":
            self._check_held(this, purchase, answer)
        elif answer.kind == "denied":
            self._check_denied(this, purchase, answer)
        purchase.answers.append(answer)

    def _purchase(self, this, request_id):
        if (key := (this.wish.agent, request_id)) not in self._purchases:
            self._purchases[key] = Purchase(request_id)
        purchase = self._purchases[key]
        if not purchase.tries:
            # A daemon may have begun it for a call whose answer never left.
            purchase.tries = {e: e.asked[0] for e in self._tries if e is not this and request_id in e.ids}
        return purchase

    def _check_new(self, this, now):
        """Each of several unfinished purchases is continued by one request."""
        unfinished = [each for each in self._purchases.values() if self._must_continue(this, each, now)]
        if len(unfinished) > len(self._unseen(this, now)):
            purchase = unfinished[0]
            last = max(purchase.tries, key=lambda each: each.ended)
            if last.process is not this.process:
                when = "by another process"
            elif purchase.signatures and purchase.signatures[0].until <= now:
                when = "after its signature has ended"
            else:
                when = "at once"
            self._require(False, f"4 a retry {when} is a new purchase", this, last)
        alike = [each for each in self._tries if each.wish == this.wish and each is not this and each.began < now]
        elsewhere = this.wish._replace(in_task=not this.wish.in_task)
        self._reached["new in another task"] += any(e.wish == elsewhere and _went_unanswered(e) for e in self._tries)
        self._reached["new beside a working try"] += any(each.sales and each.ended > now for each in alike)
        self._reached["new after a finished purchase"] += any(map(_finished, alike))
        self._reached["new after a lapse"] += any(_went_unanswered(e) and e.ended + _LAPSE < now for e in alike[-1:])

    def _unseen(self, this, now):
        """Equal requests that the signer may have given a purchase, although no answer says so."""
        return [
            each
            for each in self._tries
            if each is not this and each.wish == this.wish and not each.own_id and each.asked and each.asked[0] <= now
            if not any(answer.at < now for answer in each.answers)
            if each.ended > this.began or not self._end_is_known(each, this, now)
        ]

    def _must_continue(self, this, purchase, now):
        if not purchase.tries or purchase.first.wish != this.wish or purchase.first.own_id or not purchase.answers:
            return False
        for each in purchase.tries:
            if _may_have_finished(each) or each.ended > this.began or not self._end_is_known(each, this, now):
                return False
        if all(each.kind == "denied" for each in purchase.answers):
            return False
        if (last := purchase.answers[-1]).kind == "pending" or not purchase.signatures:
            return now < last.until - SECOND
        first_end = self._earliest_end(purchase.first, purchase)
        ends = [self._earliest_end(each, purchase) for each in purchase.tries if _went_unanswered(each)]
        return now < min(max([first_end, *ends]) + _LAPSE, first_end + HOUR)

    def _end_is_known(self, other, this, now):
        """Or would be, had the clients done their part. A late call can make a try work again after its report."""
        if other.asked and other.asked[-1] > other.ended:
            return other.process is this.process and other.asked[-1] < this.began
        if other.process is this.process or other.reported <= this.began or other.error == "died":
            return True
        return not self._history.was_troubled(other.process, other.ended - _REPORT, now)

    def _earliest_end(self, this, purchase):
        if self._history.was_troubled(this.process, this.began, this.ended + _MOMENT):
            return purchase.tries[this] - _MOMENT
        return this.worked_until - _MOMENT

    def _check_continued(self, this, purchase, now):
        history, first = self._history, purchase.first
        self._require(first.wish == this.wish and not first.own_id, "4 another request is merged", this, first)
        for each in purchase.tries:
            troubled = history.was_troubled(each.process, each.began, now)
            seemed_gone = history.was_troubled(each.process, each.began, now, _SILENCE)
            # What a late copy of its call began is not the purchase that it finished.
            if _finished(each) and purchase.tries[each] <= each.ended:
                unheard = each.reported >= this.asked[0] and (
                    each.process is not this.process or each.ended > this.began
                )
                # A try that seemed gone has lost its purchase to another, which may leave it unfinished.
                overtaken = seemed_gone and len(purchase.tries) > 1
                excused = (unheard and troubled) or overtaken
                self._require(excused, "4 a finished purchase is continued", this, each)
            else:
                working = each.worked_until > now + (_REPORT if troubled else SECOND)
                self._require(not working or seemed_gone, "4 parallel requests are merged", this, each)
        self._require(now <= self._latest_lapse(purchase, now), "4 a lapsed purchase is continued", this, first)
        last = list(purchase.tries)[-1]
        self._reached[f"continued after: {last.error or last.status}"] += 1
        self._reached["continued by another process"] += last.process is not this.process
        self._reached["continued past its signature"] += any(each.until < now for each in purchase.signatures)

    def _latest_lapse(self, purchase, now):
        def latest_end(this):
            late = self._history.was_troubled(this.process, this.began, this.ended + _MOMENT)
            # A client whose report was lost keeps the try alive along with its others, until the report gets through.
            return max(this.ended, min(this.reported, now) if late and this.error != "died" else 0) + _MOMENT

        first = purchase.first
        unseen = [e for e in self._tries if e.wish == first.wish and e.asked and not e.answers and e.began < now]
        answered = [e for e in purchase.tries if e.served is not None and e.served < 500 and e.error not in _GONE]
        told = [e for e in purchase.tries if e.error == "held" or "." in (e.error or "")]
        quiet = [e for e in answered + told if not self._history.was_troubled(e.process, e.began, e.ended + _MOMENT)]
        ends = [latest_end(each) for each in (*purchase.tries, *unseen) if each is first or each not in quiet]
        held = [each.until + _MOMENT for each in purchase.answers if each.kind == "pending"]
        if not purchase.answers and self.approval_at:
            return math.inf
        return max([min(max(ends) + _LAPSE, latest_end(first) + HOUR), *held])

    def _check_poll(self, this, purchase, now):
        if not self._is_owed(this, now):
            return
        self._require(purchase.request_id == this.job.request_id, "4 a poll is a new purchase", this, this.job)
        job = self._purchases[this.wish.agent, this.job.request_id]
        self._reached["polled"] += 1
        self._reached["polled by another process"] += this.process is not this.job.process
        self._reached["polled past its signature"] += job.signatures[0].until < now
        self._reached["polled after reconciliation"] += self._is_proved_spent(job, now)

    def _is_owed(self, this, now):
        """Whether it polls a job whose result no caller has, and of which the signer could know."""
        job = this.job
        polls = [each for each in self._tries if each.job and each.wish.path == this.wish.path and each is not this]
        if not this.own_id and any(each.served == 200 and each.began <= now for each in polls):
            return False
        return job.process is this.process or job.reported <= this.began

    # Holds, denials and endings

    def _check_held(self, this, purchase, answer):
        address, cents = answer.offer
        self._require(cents >= (self.approval_at or math.inf), "live: held for no reason", this)
        for earlier in purchase.answers:
            verdict = self._history.verdicts.get(earlier.approval)
            if verdict and verdict.approved and earlier.offer[0] == address and cents <= earlier.offer[1]:
                later = [each for each in purchase.answers if each.at >= verdict.at and each.kind != "denied"]
                used = later and all(each.kind == "signed" for each in later)
                self._require(not used, f"live: an approved {'job' if this.job else 'purchase'} is held again", this)
        self._reached["held"] += 1

    def _check_denied(self, this, purchase, answer):
        cents, now = answer.offer[1], answer.at
        if this.job and not self._is_owed(this, now):
            return
        signed = [each.offer[1] for each in purchase.signatures]
        unseen = self._unseen_cents(this.wish.agent, now)
        match answer.tag:
            case "budget.agent":
                others = [
                    e for (agent, _), e in self._purchases.items() if agent == this.wish.agent and e is not purchase
                ]
                most = sum(max((each.offer[1] for each in other.signatures), default=0) for other in others) + unseen
                free = self._is_proved_spent(purchase, now) or any(
                    each.offer[1] >= cents and each.until > now for each in purchase.signatures
                )
                true = most + cents > self.budget and not free
            case "request.other_terms":
                # The client then asks for a requote, and `_check_ending` sees whether it got one.
                true = unseen or cents not in signed or len(set(signed)) > 1
            case "request.settled":
                true = this.own_id and not this.job and self._is_proved_spent(purchase, now)
                # Only the signature that settled can be made again.
                true = true or (self._is_proved_spent(purchase, now) and cents != self._settled(purchase).cents)
            case "approval.denied":
                verdicts = [self._history.verdicts.get(each.approval) for each in purchase.answers]
                true = any(each and not each.approved for each in verdicts)
            case "approval.expired":
                true = any(each.approval and each.until <= now + SECOND for each in purchase.answers) or unseen
            case "approval.too_many":
                true = len({each.approval for other in self._tries for each in other.answers} - {""}) + unseen >= 5
            case "quote.expired":
                true = self._history.was_troubled(this.process, this.began, now) or now - this.began > 25 * SECOND
            case _:
                true = False
        what = "a job's result is lost to" if this.job else "a purchase is blocked by"
        self._require(true, f"live: {what} {answer.tag}", this, answer)
        self._reached[f"denial: {answer.tag}"] += 1

    def _unseen_cents(self, agent, now):
        """The most that calls with no answer yet may have reserved."""
        own = [each for each in self._tries if each.wish.agent == agent]
        at_once = sum(answer.at == now and answer.kind == "signed" for each in own for answer in each.answers)
        return _HIGHEST_PRICE * (
            at_once + sum(sum(at <= now for at in e.asked) > sum(a.at <= now for a in e.answers) for e in own)
        )

    def _settled(self, purchase):
        nonces = {each.nonce for each in purchase.signatures}
        return next((event for event in self._chain.events if event.nonce in nonces), None)

    def _is_proved_spent(self, purchase, now):
        event = self._settled(purchase)
        return bool(event) and any(event.block <= blocks and at <= now for at, blocks in self._history.reconciled)

    def _check_ending(self, this):
        self._reached[f"ending: {this.error or this.status}"] += 1
        if this.error in _GONE:
            return
        if this.served and this.served != 402:
            self._require(this.status == this.served, "live: the seller's answer does not reach its caller", this)
        elif this.error == "request.other_terms" and not (this.job and not self._is_owed(this, this.ended)):
            answer = this.answers[-1]
            purchase = self._purchases[this.wish.agent, answer.request_id]
            highest = max((each.offer[1] for each in purchase.signatures if each.at <= answer.at), default=0)
            rose = answer.offer[1] > highest and not this.max_cents and not this.job
            self._require(rose or self._settled(purchase), "live: a requote is refused", this, answer)
        elif not this.sales and this.error != "held" and "." not in (this.error or ""):
            troubled = self._history.was_troubled(this.process, this.began, this.ended)
            self._require(troubled and this.error == "Unavailable", "live: a request fails for no reason", this)

    # Money

    def _check_sales(self):
        nonces, payloads = defaultdict(set), {}
        for key, purchase in self._purchases.items():
            for each in purchase.signatures:
                nonces[each.nonce].add(key)
            self._require(len({each.nonce for each in purchase.signatures}) <= 1, "4 one id has two nonces", key)
        self._require(all(len(keys) == 1 for keys in nonces.values()), "4 two ids share a nonce", nonces)
        for sale, this in sorted(((s, t) for t in self._tries for s in t.sales), key=lambda each: each[0].at):
            self._require(sale.nonce in {each.nonce for each in this.answers}, "4 another request's payment", this)
            earlier, sender = payloads.get((this.process, sale.nonce), (None, None))
            if earlier and earlier.signature == sale.signature and not _may_have_finished(sender):
                self._require(earlier.payload == sale.payload, "live: a payment is sent again in other bytes", this)
                self._reached["sent again"] += 1
            payloads[this.process, sale.nonce] = sale, this

    def _check_books(self, books, final):
        """In the end they hold what the seller collected. Before, at least what it could, and each purchase once."""
        collectable, largest = defaultdict(int), defaultdict(int)
        for sale in [sale for this in self._tries for sale in this.sales if sale.agent == books.agent]:
            if event := self._chain.used.get(("usdc", sale.nonce, sale.agent)):
                collectable[sale.nonce] = event.cents
            elif books.at // 1000 < sale.valid_before:
                collectable[sale.nonce] = max(collectable[sale.nonce], sale.cents)
        for request_id, cost, _ in books.payments:
            largest[request_id] = max(largest[request_id], cost)
        least, spent = sum(collectable.values()), sum(each[2] for each in books.payments)
        most = least if final else sum(largest.values())
        self._require(least <= min(books.counted, spent), "3 a seller can collect what is not counted", books, least)
        self._require(least <= self.budget, "3 a seller can collect more than the budget", books, least)
        polled = any(each.job and each.sales and each.wish.agent == books.agent for each in self._tries)
        what = "a job" if polled and self._only_polls_repeat(books) else "a purchase"
        self._require(max(books.counted, spent) <= most, f"4 {what} is counted twice", books, most)

    def _only_polls_repeat(self, books):
        repeated = {e[0] for e in books.payments if sum(other[0] == e[0] for other in books.payments) > 1}
        return repeated <= {each.job.request_id for each in self._tries if each.job}
