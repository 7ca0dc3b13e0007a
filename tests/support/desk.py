"""The gate's two transactions, driven by hand on a real store with a fake clock. No device is involved."""

import secrets

from policy.address import parse_address
from policy.origin import parse_target
from policy.purchase import Offer, Purchase
from signerd.admin import accounts, approvals, freezes, policies
from signerd.gate import steps
from signerd.gate.request import Request, Signed
from signerd.identity.caller import Caller
from signerd.mandates import in_force
from signerd.store import payments, schema
from signerd.store.clock import ClockWatch
from signerd.store.transaction import Store
from tests.support.signer import PAYEE, SHOP, USDC, policy_text

SECOND, MINUTE, HOUR = 1000, 60_000, 3_600_000
START = 1_800_000_000_000  # 2027-01-15T08:00:00Z
FINGERPRINT = "f" * 64
AGENTS = ("researcher", "writer")


def request(request_id=None, amount=10_000, agent="researcher", url=None, payee=PAYEE, timeout=300, **purchase):
    request_id = request_id or secrets.token_hex(4)
    target = parse_target(url or f"{SHOP}/v1/{request_id}")
    offers = [Offer(0, 84532, USDC, payee, amount, timeout)]
    return Request(Caller(FINGERPRINT), request_id, Purchase(agent, target, **purchase), offers)


class Desk:
    def __init__(self, database):
        self.database = database
        self.now = self.steady = START
        schema.create(database)
        self.restart()
        with self.store.write(uses_policy=False) as tx:
            for number, name in enumerate(AGENTS, 1):
                wallet = accounts.add_wallet(tx, parse_address(f"0x{number:040x}"), "hsm", name)
                accounts.add_agent(tx, "test", name, wallet)
            accounts.add_credential(tx, "test", FINGERPRINT, AGENTS, False, START + 9000 * HOUR)
        self.apply()

    def restart(self):
        self.daemon = secrets.token_hex(8)
        self.store = Store(self.database, in_force.load_stored, ClockWatch(lambda: self.steady), lambda: self.now)

    def elsewhere(self):
        """The store as another process, such as the command line, has it."""
        return Store(self.database, in_force.load_stored, clock=lambda: self.now)

    def wait(self, milliseconds):
        self.now += milliseconds
        self.steady += milliseconds

    def do(self, work, *arguments, **keywords):
        with self.store.write() as tx:
            return work(tx, *arguments, **keywords)

    def operate(self, work, *arguments, **keywords):
        with self.elsewhere().write(uses_policy=False) as tx:
            return work(tx, "operator", *arguments, **keywords)

    def apply(self, text=None, **keys):
        self.operate(policies.apply, in_force.parse(text or policy_text(AGENTS, **keys), "test"), "test")

    def freeze(self, agent=None, payee=None):
        store = self.elsewhere()
        with store.read() as tx:
            target = freezes.target(tx, agent, payee)
        return freezes.freeze(store, "operator", [target]).spendable

    def unfreeze(self, agent=None, payee=None):
        self.operate(freezes.unfreeze, agent, payee)

    def approve(self, approval):
        return self.operate(approvals.approve, approval.id)

    def reserve(self, *arguments, **keywords):
        return self.do(steps.reserve, request(*arguments, **keywords), self.daemon)

    def commit(self, reserved):
        return self.do(steps.commit, reserved, secrets.token_bytes(65))

    def pay(self, *arguments, **keywords):
        outcome = self.reserve(*arguments, **keywords)
        return self.commit(outcome) if isinstance(outcome, steps.Reserved) else outcome

    def paid(self, *arguments, **keywords):
        outcome = self.pay(*arguments, **keywords)
        assert isinstance(outcome, Signed), outcome
        return outcome

    def states(self):
        with self.store.read() as tx:
            return [payment.state for payment in reversed(payments.find(tx))]

    def journal(self):
        with self.store.read() as tx:
            return tx.session.connection.exec_driver_sql("SELECT entry FROM journal ORDER BY seq").scalars().all()
