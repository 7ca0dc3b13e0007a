"""What the model remembers, and what operators' actions do to it. A backup keeps all of this, and nothing else."""

from collections import Counter
from dataclasses import dataclass, field

from tests.simulation import policies, rules
from tests.simulation.world import (
    AGENTS,
    DAY,
    READING_LASTS,
    TREASURY,
    WALLETS_OF,
    Purchase,
    TaskTerms,
    Terms,
    Token,
    customer_of,
    require,
)

COUNTED = ("reserved", "signed", "settled")
RESTORED = "all", "restored"


@dataclass
class Payment:
    id: int
    key: tuple[str, str]  # its agent and request id
    terms: Terms
    at: int
    valid_before: int
    nonce: str
    allowance: bool
    approval: str | None
    task: str | None
    family: object  # the same for the signatures of one purchase
    scopes: frozenset[str]
    state: str
    edition: int  # of the policy under which it was reserved
    token: Token  # as that policy describes it
    wallet: str
    purchase: Purchase | None = None  # known once a device is asked to sign it
    signature: str | None = field(default=None, repr=False)
    refunded: int = 0
    assigned_to: str | None = None  # for outside spending: "agent" or "nobody"
    chosen: dict | None = None  # its customer's own budgets, when it was reserved

    def __post_init__(self):
        self.agent, self.seller, self.cents = self.key[0], self.terms.seller, self.terms.cents
        self.customer = None if self.family == self.id else customer_of(self.key[1])
        self.slot = self.terms.token, self.nonce, self.wallet  # each token and wallet has nonces of its own

    @property
    def net(self):
        return max(self.cents - self.refunded, 0)

    def time_left(self, now):
        return self.valid_before * 1000 - now


@dataclass
class Approval:
    id: str
    key: tuple[str, str]
    terms: Terms
    task: str | None
    holds: frozenset[str]
    expires_at: int
    state: str = "pending"  # or approved, denied, used, ended
    approvers: frozenset[str] = frozenset()
    used_by: Payment | None = None  # the first signature under it, for as long as renewals may follow
    used_at: int = 0
    only_once: bool = False  # an approver has agreed to no more
    job: str | None = None  # for as long as it holds for the rest of that
    under: str | None = None  # the approval for its job that answered it

    def answers(self, terms, holds):
        """As an approval for the rest of its job."""
        any_route = self.holds & rules.PAYEE_HOLDS and "route.unlisted" not in self.holds
        seen = self.terms._replace(path=terms.path) if any_route else self.terms
        return seen.cover(terms) and holds <= self.holds & rules.HOLDS_ON_TERMS

    def is_(self, now, *states):
        return self.state in states and now < self.expires_at

    def end(self):
        if self.state in ("pending", "approved"):
            self.state = "ended"
        self.used_by = None


@dataclass
class Reading:
    """What a node showed of one wallet's token."""

    wallet: str
    token: str
    cents: int | None  # None if the token refuses the wallet
    at: int
    used: frozenset  # the slots that were used by then
    known: frozenset[int]  # the payments that there were

    def is_for(self, wallet, purchase, now):
        return (self.wallet, self.token) == (wallet, purchase.token) and now < self.at + READING_LASTS

    def denial(self, purchase, payments):
        """Its tag, if the sellers of these payments may still collect them."""
        largest = {}
        for each in payments:
            own = (each.wallet, each.terms.token) == (self.wallet, self.token)
            if own and each.family != purchase.key and each.valid_before > self.at // 1000:
                largest[each.slot] = max(largest.get(each.slot, 0), each.cents)
        if self.cents is None:
            return {"wallet.blocked"}
        return {"wallet.empty"} if purchase.cents > max(self.cents - sum(largest.values()), 0) else set()


@dataclass
class Task:
    id: str
    name: str
    agent: str
    caller: str
    parent: str | None
    terms: TaskTerms
    expires_at: int
    closed: bool = False
    customer: str | None = None


def counting(payments):
    """Once one of a purchase's signatures has settled, the others can never be spent."""
    payments = [each for each in payments if each.assigned_to != "nobody"]
    settled = {each.family for each in payments if each.state == "settled"}
    return [each for each in payments if each.state == "settled" or each.family not in settled]


def spent(payments):
    """By payment: what settled, or else the largest signature, on the earliest that is not proved unspent."""
    figures, earliest = {}, {}
    for each in counting(each for each in payments if each.state in ("signed", "settled")):
        first = earliest.setdefault(each.family, each.id)
        figures[first] = max(figures.get(first, 0), each.net)
    return figures


def probes(denials, buyer):
    """The times of those that `risk.probing` counts."""
    return [
        at
        for whose, at, tag in denials
        if whose == buyer and tag not in ("task.ended", "wallet.empty", "wallet.blocked")
    ]


@dataclass
class Records:
    policy: dict = field(default_factory=lambda: policies.FIRST)
    edition: int = 0
    mandated: bool = False  # an owner signed the policy
    freezes: dict = field(default_factory=dict)  # (kind, subject): the addresses, or a team's agents, that it holds
    revoked: set = field(default_factory=set)
    removed: set = field(default_factory=set)
    payments: dict = field(default_factory=dict)
    approvals: dict = field(default_factory=dict)
    tasks: dict = field(default_factory=dict)
    denials: list = field(default_factory=list)  # the buyer, time and tag of each that was answered
    unheard: list = field(default_factory=list)  # and of each call that may have been denied with nobody listening
    journaled_denials: int = 0
    blocks_read: int = 0
    nodes: set = field(default_factory=set)  # the networks on which a signature can be proved unspent
    readings: dict = field(default_factory=dict)  # by network
    chosen: dict = field(default_factory=dict)  # by agent and customer: the budgets that the gateway has set
    inactive: set = field(default_factory=set)
    delivered: set = field(default_factory=set)
    rotations: Counter = field(default_factory=Counter)  # by agent
    alarmed: set = field(default_factory=set)  # wallets
    transfers: set = field(default_factory=set)  # the nonce and cents of each
    archived: dict = field(default_factory=dict)  # the last that was seen of each payment's row
    archived_ids: set = field(default_factory=set)  # keys of requests
    archived_tasks: set = field(default_factory=set)

    def wallet(self, agent):
        return WALLETS_OF[agent][self.rotations[agent]]

    def pays_from(self, purchase):
        return next((each.wallet for each in self.signatures(purchase.key)), self.wallet(purchase.agent))

    def is_stranded(self, first, now):
        """Given a purchase's first payment: whether a rotation keeps it from being signed again."""
        return first.wallet != self.wallet(first.agent) and (first.wallet in self.alarmed or now >= first.at + DAY)

    def may_transfer(self, source, target):
        agent = next((each for each in AGENTS if self.wallet(each) == target and each not in self.removed), None)
        if not agent or target in self.alarmed or RESTORED in self.freezes:
            return False
        if source == TREASURY:
            nowhere = Terms(None, "", "", None, 0)
            return source not in self.alarmed and not any(
                self._covers(each, (agent, ""), nowhere) for each in self.freezes
            )
        return source in WALLETS_OF[agent][: self.rotations[agent]]

    def apply(self, policy, mandated):
        self.policy, self.mandated, self.edition = policy, mandated, self.edition + 1
        for (kind, subject), held in self.freezes.items():
            held |= self._members(subject) if kind == "team" else set()

    def freeze(self, kind, subject, now):
        """Returns the signatures that it must list."""
        held = self.freezes.setdefault((kind, subject), set())
        if kind == "team":
            held |= self._members(subject)
        elif kind == "address":
            held.add(subject)
        elif kind == "payee":
            held.update(self.addresses(subject))
        for approval in self.approvals.values():
            if self._covers((kind, subject), approval.key, approval.terms):
                approval.end()
                self.take_back(approval)
        return {
            each.id
            for each in self.payments.values()
            if each.state == "signed" and each.time_left(now) > 0
            if self._covers((kind, subject), each.key, each.terms)
        }

    def unfreeze(self, kind, subject):
        require(self.freezes.pop((kind, subject), None) is not None, "6 lifted a freeze that was not there", subject)

    def remove(self, agent):
        self.removed.add(agent)
        for approval in self.approvals.values():
            if approval.key[0] == agent:
                approval.end()

    def close(self, task):
        self.tasks[task].closed = True
        for approval in self.approvals.values():
            if approval.task and self.is_within(approval.task, task):
                approval.end()

    def grant(self, approval, now):
        approval.job = self.chain(approval.task)[0].id
        for each in self.approvals.values():
            if each.is_(now, "pending") and approval in self.grants(each.task, each.terms, each.holds):
                each.state, each.under = "approved", approval.id

    def take_back(self, grant):
        grant.job = None
        for each in self.approvals.values():
            if each.under == grant.id:
                each.end()

    def grants(self, task, terms, holds):
        """Those that let a caller in that task pay on these terms despite these holds."""
        jobs = [each.id for each in self.chain(task)[:1] if not each.closed]
        return [each for each in self.approvals.values() if each.job in jobs and each.answers(terms, holds)]

    def restored(self, now):
        self.freeze(*RESTORED, now)
        self.readings.clear()  # they are from before all that the backup has forgotten
        for task in self.tasks:
            self.close(task)

    def addresses(self, seller):
        pay_to = self.policy[f"{seller}.pay_to"]
        return pay_to if policies.payee_name(self.policy, seller) and pay_to != "any" else []

    def chain(self, task):
        return [*self.chain(self.tasks[task].parent), self.tasks[task]] if task in self.tasks else []

    def is_within(self, task, outer):
        return outer is None or any(each.id == outer for each in self.chain(task))

    def has_ended(self, task, now):
        return any(
            each.closed or now >= each.expires_at or each.caller in self.revoked or each.agent in self.removed
            for each in self.chain(task)
        )

    def is_anothers(self, task, caller_task, now):
        """Whether what was done in that task, or outside any, is closed to a caller in this one."""
        return not (self.is_within(task, caller_task) or self.has_ended(task, now))

    def case(self, purchase, now):
        return rules.Case(
            self.policy, purchase, self.chain(purchase.task), now, self.chosen.get(purchase.buyer, {}), self.delivered
        )

    def stopped(self, purchase, now):
        """The tags of all that an operator or a task's end has put in its way."""
        tags = {
            "frozen.payee" if freeze[0] == "address" else f"frozen.{freeze[0]}"
            for freeze in self.freezes
            if self._covers(freeze, purchase.key, purchase.terms)
        }
        if purchase.agent in self.removed:
            tags.add("agent.removed")
        if purchase.buyer in self.inactive:
            tags.add("customer.inactive")
        if purchase.caller in self.revoked or (
            purchase.task and purchase.task not in self.tasks.keys() - self.archived_tasks
        ):
            tags.add("unauthenticated")
        if self.has_ended(purchase.task, now):
            tags.add("task.ended")
        return tags

    def signatures(self, key):
        return [each for each in self.payments.values() if each.family == key and each.signature]

    def has_settled(self, key):
        return any(each.state == "settled" for each in self.signatures(key))

    def stands(self, approval, now):
        """Whether it has been used, and still covers renewals."""
        first = approval.used_by
        return bool(
            first
            and now < approval.used_at + DAY
            and first.purchase.caller not in self.revoked
            and not self.has_ended(first.task, now)
        )

    def standing_approvals(self, purchase, now):
        own = [each for each in self.approvals.values() if each.key == purchase.key]
        return [each for each in own if each.terms.cover(purchase.terms) and self.stands(each, now)]

    def refusals(self, key, now):
        return [each for each in self.approvals.values() if each.key == key and each.is_(now, "denied")]

    def _members(self, team):
        return {agent for agent in AGENTS if f"team:{team}" in rules.groups(self.policy, agent, None)}

    def _covers(self, freeze, key, terms):
        (kind, subject), held, agent = freeze, self.freezes[freeze], key[0]
        if kind == "customer":
            return subject == f"{agent}/{customer_of(key[1])}"
        if kind in ("payee", "address"):
            return terms.pay_to in held or (kind, subject) == ("payee", terms.seller)
        return kind == "all" or (agent in held if kind == "team" else subject == agent)
