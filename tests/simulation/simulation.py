"""The steps that a run is made of. The model checks each, and one that does not apply just now does nothing."""

import copy
import functools
from contextlib import contextmanager

from tests.simulation import eip712, policies, rules
from tests.simulation.adapter import DEVICE_ERRORS
from tests.simulation.devices import AGENT_OF, WALLET_AT, WALLETS
from tests.simulation.harness import Harness
from tests.simulation.records import RESTORED, Reading, Task, spent
from tests.simulation.world import (
    FEBRUARY,
    MINUTE,
    SECOND,
    SELLERS,
    TOKENS,
    TREASURY,
    WALLETS_OF,
    Call,
    Purchase,
    TaskTerms,
    customer_of,
    milliseconds,
    require,
)

_MAX_ROUNDS = 60
_MAX_DEPTH = 4
_PRESUMED_DEAD = 7 * SECOND


def step(method):
    @functools.wraps(method)
    def take(self, *arguments, **options):
        self.steps.append((method.__name__, arguments, options))
        self.model.reached[f"step: {method.__name__}"] += 1
        self._take(functools.partial(method, self, *arguments, **options))

    return take


class Simulation(Harness):
    def __init__(self, signer):
        super().__init__(signer)
        self.steps = []
        self.sent = []  # every call, with its answer once it has one
        self.backup = None
        self.tasks = {}  # by name: the credentials that workers hold, which no restore takes back
        self._lost_entries = []
        self._turns = {}

    # Agents and their daemons

    @step
    def send(self, agent, id, seller="shop", cents=10, path="/a", to="east", task=None, **more):
        more = {"pay_to": seller, "caller": agent, **more}
        if (held := self.tasks.get(task)) and held.customer == customer_of(id):
            more |= {"caller": held.caller, "task": held.id}
        self.sent.append(call := Call(Purchase(agent, id, seller, cents, path, **more), to))
        replica = self._replica(to)
        self.calls[call] = replica.loop.create_task(replica.authorize(call))
        replica.loop.run()

    @step
    def hang_up(self, id):
        for call in [call for call in self.calls if call.purchase.id == id][:1]:
            self.calls.pop(call).cancel()
            self._hung_up.append(call)
            self._replica(call.replica).loop.run()

    @step
    def commit(self, name="east"):
        """Its timers fire, and its writer takes a group of what is waiting."""
        replica = self._replica(name)
        replica.loop.fire_timers()
        replica.loop.run(replica.commit)

    @step
    def device(self, id, outcome="signs"):
        for replica in self.replicas.values():
            for prompt in [each for each in replica.prompts if each.call.purchase.id == id][:1]:
                self.model.reached[f"device: {outcome}"] += 1
                if outcome != "signs":
                    self.model.troubled.add(prompt.call.purchase.key)
                    self.model.device_failures[prompt.call.purchase.agent] += 1
                if outcome in DEVICE_ERRORS:
                    prompt.future.set_exception(DEVICE_ERRORS[outcome](outcome))
                else:
                    prompt.future.set_result(prompt.signature("another" if outcome == "wrong key" else None))
                replica.loop.run()

    @step
    def beat(self, name="east"):
        replica = self._replica(name)
        replica.loop.create_task(replica.beat())
        replica.loop.run()

    @step
    def restart(self, name="east"):
        self._kill(name)

    @step
    def wait(self, milliseconds):
        self.signer.now += milliseconds

    @step
    def open_task(self, name, agent, budget, parent=None, caller=None, customer=None, **terms):
        records, now, terms = self.records, self.signer.now, TaskTerms(budget, **terms)
        above = self.tasks.get(parent)
        customer = above.customer if above else customer
        opener = Purchase(
            agent,
            f"{customer or ''}/",
            None,
            0,
            "",
            None,
            above.caller if above else caller or agent,
            task=above and above.id,
        )
        named = [each for each in records.tasks.values() if (each.name, each.parent) == (name, opener.task)]
        barred = records.stopped(opener, now) or rules.standing(records.policy, agent, now)
        barred = barred or rules.for_customer(records.policy, agent, customer)
        barred = barred or len(records.chain(opener.task)) >= _MAX_DEPTH
        barred = barred or any(records.has_ended(each.id, now) for each in named)
        payable = {policies.payee_name(records.policy, e) for e in SELLERS if rules.may_pay(records.policy, agent, e)}
        listed = {*terms.payees, *(terms.prices or ())}
        doubtful = self.lacks_mandate or (listed and (above or not listed <= payable or terms.payees))
        if self._operate(self.signer.open_task, opener, name, terms, may_refuse=barred or doubtful):
            require(not barred, "11 a task was opened that must not be", opener)
            id = self._result or self._observed.entries[-1]["task"]
            require(not named or named[0].id == id, "11 opening a task again gave a new budget", name)
            made = Task(
                id, name, agent, opener.caller, opener.task, terms, now + milliseconds(terms.life), customer=customer
            )
            self.tasks[name] = records.tasks.setdefault(id, made)
            self.model.reached["task opened again" if named else "task opened"] += 1

    @step
    def close_task(self, name, by="operator"):
        if (task := self.tasks.get(name)) and task.id in self.records.tasks:
            shut_out = by != "operator" and task.caller in self.records.revoked
            shut_out = shut_out or task.id in self.records.archived_tasks
            if self._operate(self.signer.close_task, task, by, may_refuse=shut_out):
                self.records.close(task.id)

    @step
    def set_customer(self, agent, customer, budgets=None, active=None):
        records, gateway = self.records, Purchase(agent, f"{customer}/", None, 0, "", None, agent)
        table = records.policy.get(f"{agent}.listed") and records.policy.get(f"{agent}.customers")
        barred = not table or agent in records.revoked or agent in records.removed
        barred = barred or any(most > (table[0] | table[1]).get(key, most) for key, most in (budgets or {}).items())
        if self._operate(self.signer.set_customer, gateway, budgets, active, may_refuse=barred or self.lacks_mandate):
            require(not barred, "8 a gateway set what it must not", (gateway, budgets))
            if budgets is not None:
                records.chosen[gateway.buyer] = budgets
            if active is not None:
                (records.inactive.discard if active else records.inactive.add)(gateway.buyer)

    @step
    def deliver(self, id):
        """A client reports that its caller got the goods."""
        self.signer.faults.arm()  # the journal would not tell whether it took effect
        for each in [each for each in self.records.payments.values() if each.key[1] == id and each.purchase][:1]:
            if self._operate(self.signer.deliver, each.purchase, may_refuse=each.agent in self.records.revoked):
                self.records.delivered.add(each.key)

    # Operators

    @step
    def apply(self, changes):
        policy = policies.edited(self.records.policy, changes)
        if policies.is_valid(policy) and self._operate(self.signer.apply, policies.toml(policy)):
            self.records.apply(policy, mandated=bool(self.signer.owners))

    @step
    def owners(self, listed):
        self.signer.list_owners(listed)

    @step
    def freeze(self, kind, subject=""):
        if self._operate(self.signer.freeze, kind, subject):
            spendable = self.records.freeze(kind, subject, self.signer.now)
            require(self._result is None or spendable <= self._result, "6 a freeze's list lacks a signature", spendable)

    @step
    def unfreeze(self, kind, subject=""):
        if self._operate(self.signer.unfreeze, kind, subject, may_refuse=(kind, subject) not in self.records.freezes):
            self.records.unfreeze(kind, subject)

    @step
    def approve(self, id, person="shell", for_job=False):
        if approval := self._approval(id):
            waits = approval.is_(self.signer.now, "pending") and person not in approval.approvers
            barred = for_job and not (approval.task and approval.holds & rules.HOLDS_ON_TERMS)
            if self._operate(self.signer.approve, approval.id, person, for_job, may_refuse=barred or not waits):
                require(not barred, "2 approved for a job what must not be", approval)
                approval.only_once |= not for_job
                require(approval.is_(self.signer.now, "pending"), "2 approved what was not waiting", approval)
                approval.approvers |= {person}
                if person == "shell" or len(approval.approvers) > ("approval.two_people" in approval.holds):
                    approval.state = "approved"
                    if not approval.only_once:
                        self.records.grant(approval, self.signer.now)

    @step
    def deny(self, id):
        if approval := self._approval(id):
            is_open = approval.is_(self.signer.now, "pending", "approved")
            if self._operate(self.signer.deny, approval.id, may_refuse=not is_open):
                require(is_open or approval.job, "2 denied what was not open", approval)
                self.reached["grant taken back"] += bool(approval.job)
                self.records.take_back(approval)
                approval.state = "denied" if is_open else approval.state

    @step
    def revoke(self, credential):
        if self._operate(self.signer.revoke, credential):
            self.records.revoked.add(credential)

    @step
    def remove(self, agent):
        if agent not in self.records.removed and self._operate(self.signer.remove, agent):
            self.records.remove(agent)

    @step
    def rotate(self, agent, stolen=False):
        records = self.records
        for name in WALLETS_OF[agent][records.rotations[agent] + 1 :][:1]:
            if self._operate(self.signer.rotate, agent, name, stolen, may_refuse=agent in records.removed):
                records.alarmed |= {records.wallet(agent)} if stolen else set()
                records.rotations[agent] += 1

    @step
    def clear_alarm(self, wallet):
        if wallet in self.records.alarmed and self._operate(self.signer.clear_alarm, wallet):
            self.records.alarmed.remove(wallet)

    @step
    def transfer(self, source, target, cents, mined=True):
        """From the treasury or a retired wallet, under the first turn that the chain has not spent."""
        turn = sum((each.wallet, each.pay_to) == (source, target) for each in self.chain.events)
        allowed = self.records.may_transfer(source, target)
        if not self._operate(self.signer.transfer, source, target, cents, turn, may_refuse=not allowed):
            self.reached["transfer refused"] += 1
            return
        require(allowed, "1 a transfer went where it must not", (source, target))
        (entry,) = self._observed.entries or self._read_journal()
        nonce, parties = entry["nonce"], (WALLETS[source], WALLETS[target])
        require(self._turns.setdefault((source, target, turn), nonce) == nonce, "4 a transfer has two nonces", entry)
        self.records.transfers.add((nonce, cents))
        self.reached["transfer: funding" if source == TREASURY else "transfer: rotation"] += 1
        if message := self._result:
            expected = eip712.transfer(TOKENS["usdc"], *parties, cents, entry["valid_before"], nonce)
            require(message == expected, "1 another message", message)
            if mined:
                self.chain.add(self.signer.now, "usdc", nonce, source, target, cents)

    @step
    def back_up(self):
        self._repair()
        self.backup = self.signer.disk.save(), copy.deepcopy(self.records), self._journal_seq

    @step
    def archive(self):
        """January. A fault stops it between two of its transactions, and the run goes on from there."""
        self._repair()
        disk, barred = self.signer.disk, self.signer.now < FEBRUARY or RESTORED in self.records.freezes
        payments, approvals, tasks = disk.payments(AGENT_OF), disk.approvals(), disk.tasks()
        self._operate(self.signer.archive, may_refuse=barred or self.lacks_mandate)
        left = {row.id for row in (*disk.payments(AGENT_OF), *disk.approvals())}
        gone = ([row for row in rows if row.id not in left] for rows in (payments, approvals))
        self.model.check_archived(*gone, tasks - disk.tasks())
        self.reached["archive stopped half way"] += bool(self.signer.faults.struck and len(left) < len(payments))

    @step
    def restore(self):
        # `restore confirm` has later rotations repeated first, which tests/chain/test_funding.py shows.
        if self.backup and self.backup[1].rotations == self.records.rotations:
            self.close()
            self.signer.faults.arm()  # it works on a copy, which a fault throws away
            saved, records, self._journal_seq = self.backup
            self.model.records, self._lost_entries = copy.deepcopy(records), []
            self.signer.restore(saved)
            self.records.restored(self.signer.now)

    @step
    def confirm(self):
        if RESTORED in self.records.freezes and self._operate(self.signer.confirm):
            self.records.unfreeze(*RESTORED)

    # The chain

    @step
    def settle(self, id, attempt=-1):
        """A seller submits a signature that it was given."""
        if given := [each for each in self.model.released if each.key[1] == id]:
            self.chain.submit(given[attempt % len(given)], self.signer.now)

    @step
    def cancel(self, id):
        for each in [each for each in self.model.released if each.key[1] == id][:1]:
            self.chain.cancel(each, self.signer.now)

    @step
    def steal(self, agent, pay_to, cents, token="usdc"):
        nonce = f"0x{len(self.chain.events):064x}"
        self.chain.add(self.signer.now, token, nonce, self.records.wallet(agent), pay_to, cents)

    @step
    def node(self, network):
        """From now on, signerd expects to hear from that network."""
        if self._operate(self.signer.add_node, network):
            self.records.nodes.add(network)

    @step
    def reconcile(self):
        unread = self.chain.events[self.records.blocks_read :]
        if self._operate(self.signer.reconcile, unread, self.chain.used, may_refuse=self.lacks_mandate):
            self.records.blocks_read += len(unread)
            self._observed.reconciled = True
            own = [each for each in unread if each.pay_to in WALLETS]
            forgotten = {each.wallet for each in own if (each.nonce, each.cents) not in self.records.transfers}
            self._read_journal()
            raised = {WALLET_AT[e["wallet"]] for e in self._observed.entries if e["kind"] == "spending.suspected"}
            require(raised == forgotten, "live: the alarm mistakes a transfer", (raised, forgotten))
            self.records.alarmed |= forgotten

    @step
    def read(self, agent, token, cents):
        """The node of that token's network shows this wallet alone. With no cents, the token refuses it."""
        used, wallet = frozenset(self.chain.used), self.records.wallet(agent)
        self.signer.read(wallet, token, cents, len(used), {n for t, n, w in used if (t, w) == (token, wallet)})
        reading = Reading(wallet, token, cents, self.signer.now, used, frozenset(self.records.payments))
        self.records.readings[TOKENS[token].network] = reading

    @step
    def refund(self, number, cents):
        if named := self.records.payments.get(number):
            own = [each for each in self.records.payments.values() if each.family == named.family]
            live = any(e.state == "reserved" or (e.state == "signed" and e.time_left(self.signer.now) > 0) for e in own)
            barred = (live and all(each.state != "settled" for each in own)) or cents > sum(spent(own).values())
            barred = barred or number in self.records.archived
            transaction = f"0x{self._journal_seq:064x}"
            if self._operate(self.signer.refund, number, transaction, cents, may_refuse=barred or self.lacks_mandate):
                require(not barred, "7 a refund of what can still be spent, or of more than was spent", named)
                total = cents + max(each.refunded for each in own)
                for each in own:
                    each.refunded = total
                self.model.reached["refunded"] += 1

    @step
    def assign(self, number, to):
        """Outside spending goes to its wallet's "agent", or to "nobody"."""
        if (payment := self.records.payments.get(number)) and payment.family == number:
            block, agent = self.chain.used[payment.slot].block, payment.agent if to == "agent" else None
            refused = self.lacks_mandate or number in self.records.archived
            if self._operate(self.signer.assign, block, agent, may_refuse=refused):
                if payment.assigned_to != to:
                    payment.scopes = frozenset(rules.groups(self.records.policy, payment.agent, payment.seller))
                payment.assigned_to = to
                self.model.reached[f"assigned to {to}"] += 1

    # Faults

    def fail(self, kind, statement):
        """The next step meets a "disk" error, a "bug", a "refusal" or a "crash" at its statement of that number."""
        self.steps.append(("fail", (kind, statement), {}))
        self._fault = kind, statement

    @step
    def lose_entry(self, id):
        """The journal loses its record of a signature, until the next backup or the end of the run."""
        # Losing its last entry is another matter, which keeps a daemon from starting.
        last = self.signer.disk.journal(self._journal_seq - 1)[0].get("payment")
        for each in self.records.payments.values():
            if each.key[1] == id and each.signature and each.id != last:
                self._lost_entries += self.signer.disk.take_entry(each.id)
                self.model.troubled.add(each.key)

    # Several steps in one

    def finish(self):
        """Lets the devices sign and the writers commit until every call has its answer."""
        self.steps.append(("finish", (), {}))
        with self._unlisted():
            for round in range(_MAX_ROUNDS):
                if not (busy := [replica for replica in self.replicas.values() if replica.loop.is_busy]):
                    return
                if round % 10 == 9:
                    self.wait(_PRESUMED_DEAD)
                    for replica in busy:
                        self.beat(replica.name)
                for replica in busy:
                    for prompt in list(replica.prompts):
                        self.device(prompt.call.purchase.id)
                    self.commit(replica.name)
            require(False, "live: a call never ends", list(self.calls))

    def end(self):
        """With every fault over, nothing stays reserved, every denial is journaled, and the audit passes."""
        records, self._fault = self.records, None
        self._repair()
        with self._unlisted():
            self.finish()
            reserved = any(each.state == "reserved" for each in records.payments.values())
            if reserved or records.journaled_denials < len(records.denials):
                self.wait(MINUTE)
                self.beat()
                self.finish()
        for each in records.payments.values():
            require(each.state != "reserved", "live: a reservation is never given back", each)
        unexplained = records.journaled_denials - len(records.denials)
        require(0 <= unexplained <= len(records.unheard), "10 denials and their entries differ", unexplained)
        if not self.lacks_mandate:
            self.model.check_months(self.signer.statements())
        problems = self.signer.audit()
        require(not problems, "10 the audit fails", problems)

    @contextmanager
    def _unlisted(self):
        listed, self.steps = self.steps, []
        try:
            yield
        finally:
            self.steps = listed

    def _approval(self, id):
        return next((each for each in reversed(self.records.approvals.values()) if each.key[1] == id), None)

    def _repair(self):
        self.signer.disk.put("journal", self._lost_entries)
        self._lost_entries = []
