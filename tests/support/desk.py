"""The gate's two transactions, driven by hand on a real store with a fake clock. No device is involved."""

import json
import secrets
from functools import partial

from policy.address import parse_address
from policy.order import Offer, Order
from policy.origin import parse_target
from policy.task_terms import parse_life, parse_terms
from signerd.admin import kill_switch
from signerd.core import accounts, approvals, freezes, payments, policies
from signerd.core.actors import Actor, Caller
from signerd.core.gate import own_tasks, steps, tries
from signerd.core.gate.request import Request, Signed
from signerd.core.mandates import in_force
from signerd.core.store import entries, schema
from signerd.core.store.clock_watch import ClockWatch
from signerd.core.store.transaction import Store
from tests.support.signer import PAYEE, SHOP, USDC, policy_text

SECOND, MINUTE, HOUR = 1000, 60_000, 3_600_000
START = 1_800_000_000_000  # 2027-01-15T08:00:00Z
FINGERPRINT = "f" * 64
SHELL = Actor.shell("test")
AGENT = Caller(FINGERPRINT)
AGENTS = ("researcher", "writer")


def request(request_id=None, amount=10_000, agent="researcher", url=None, payee=PAYEE, timeout=300, by=AGENT, **more):
    """`more` are other fields of the request or of its purchase. With a `facilitator`, the offer is `upto`."""
    request_id = request_id or secrets.token_hex(4)
    target = parse_target(url or f"{SHOP}/v1/{request_id}")
    metered = {"scheme": "upto", "facilitator": more.pop("facilitator")} if "facilitator" in more else {}
    offers = [Offer(0, more.pop("chain_id", 84532), more.pop("asset", USDC), payee, amount, timeout, **metered)]
    own = {
        name: more.pop(name) for name in ("reason", "labels", "requote", "this_try", "trace_id", "host") if name in more
    }
    return Request(by, request_id, Order(agent, target, **more), offers, **own)


class Desk:
    def __init__(self, database, is_empty=True):
        self.database = database
        self.now = self.steady = START
        if is_empty:
            schema.create(database)
        self.restart()
        with self.store.write(uses_policy=False) as tx:
            for number, name in enumerate(AGENTS, 1):
                wallet = accounts.add_wallet(tx, SHELL, parse_address(f"0x{number:040x}"), "hsm", name)
                accounts.add_agent(tx, SHELL, name, wallet)
            accounts.add_credential(tx, SHELL, FINGERPRINT, AGENTS, False, START + 9000 * HOUR)
        self.apply()

    def restart(self):
        self.daemon = secrets.token_hex(8)
        self.store = self.elsewhere(ClockWatch(lambda: self.steady))

    def elsewhere(self, watch=None):
        """The store as another process, such as the command line, has it."""
        return Store(self.database, in_force.load_stored, watch, lambda: self.now, mandate=in_force.Owners(tuple))

    def wait(self, milliseconds):
        self.now += milliseconds
        self.steady += milliseconds

    def do(self, work, *arguments, **keywords):
        with self.store.write() as tx:
            return work(tx, *arguments, **keywords)

    def operate(self, work, *arguments, **keywords):
        with self.elsewhere().write(uses_policy=False) as tx:
            return work(tx, SHELL, *arguments, **keywords)

    def apply(self, text=None, **keys):
        self.operate(policies.apply, in_force.parse(text or policy_text(AGENTS, **keys), "test"), "test")

    def freeze(self, agent=None, payee=None):
        store = self.elsewhere()
        with store.read() as tx:
            target = kill_switch.target(tx, agent, payee)
        return freezes.freeze(store, SHELL, [target]).spendable

    def unfreeze(self, agent=None, payee=None):
        self.operate(kill_switch.unfreeze, [agent] if agent else [], payee)

    def approve(self, approval):
        return self.operate(approvals.approve, approval.id)

    def open_task(self, budget="5", by=AGENT, life="", name="", **terms):
        """Returns the caller that its credential stands for."""
        opening = own_tasks.Opening(parse_terms(budget, **terms), parse_life(life), name)
        task = self.do(own_tasks.open_task, by, "researcher", opening)
        return Caller(task.credential, task.id, task.agent, task.customer)

    def reserve(self, *arguments, **keywords):
        return self.take(request(*arguments, **keywords))

    def take(self, asked):
        """Step 1, for the purchase that the request belongs to. What a client is told of that is left in `standing`."""
        while isinstance(
            found := self.do(tries.within_purchase, asked, partial(steps.reserve, daemon=self.daemon)), tries.Instead
        ):
            if found.waits:
                return found
            asked = found.request
        self.standing, outcome = found
        return outcome

    def commit(self, reserved):
        return self.do(steps.commit, reserved, secrets.token_bytes(65), reserved.permit() and secrets.token_bytes(65))

    def pay(self, *arguments, **keywords):
        outcome = self.reserve(*arguments, **keywords)
        return self.commit(outcome) if isinstance(outcome, steps.Reserved) else outcome

    def paid(self, *arguments, **keywords):
        outcome = self.pay(*arguments, **keywords)
        assert isinstance(outcome, Signed), outcome
        return outcome

    def resolve(self, payment, state):
        """As the chain's evidence does."""
        entry = {
            "settled": entries.PaymentSettled,
            "expired": entries.PaymentExpired,
            "cancelled": entries.PaymentCancelled,
        }
        with self.store.write() as tx:
            assert payments.move(tx, payment, state)
            tx.record(SHELL, entry[state](agent=payment.agent, payment=payment.id, transaction=None, disputed=None))

    def states(self):
        with self.store.read() as tx:
            return [payment.state for payment in reversed(payments.find(tx))]

    def journal(self):
        with self.store.read() as tx:
            return tx.session.connection.exec_driver_sql("SELECT entry FROM journal ORDER BY seq").scalars().all()

    def entries(self, kind):
        return [entry for entry in map(json.loads, self.journal()) if entry["kind"] == kind]
