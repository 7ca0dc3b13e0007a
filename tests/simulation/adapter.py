"""signerd as the simulation drives it. Only adapters import the daemon's modules."""

import copy
import math
import shutil
import sqlite3
import tempfile
import warnings
from contextlib import ExitStack, suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import lru_cache, partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import psycopg
from sqlalchemy import MetaData, event
from sqlalchemy.exc import SAWarning

from hardware import errors as device_errors
from policy import load, task_terms
from policy.assets import BUILT_IN
from policy.order import Offer, Order
from policy.origin import parse_target
from policy.verdict import Denial
from signerd.admin import kill_switch
from signerd.archive import run as archiving
from signerd.audit.archives import Shelf
from signerd.audit.verify import verify_store
from signerd.core import (
    accounts,
    approvals,
    covers,
    denials,
    evidence,
    freezes,
    grants,
    holdings,
    outside,
    payments,
    policies,
    refunds,
    tasks,
    upkeep,
    wallets,
)
from signerd.core.actors import Actor, Caller, Kind, Role
from signerd.core.copies import confirm, quarantine
from signerd.core.daemons import Daemon
from signerd.core.evidence import RoundReport
from signerd.core.gate import own_customers, own_tasks, recovery, tries, writer
from signerd.core.gate.gate import Gate
from signerd.core.gate.request import Ending, Report, Request, Signed, Try
from signerd.core.gate.sign_in import SignedIn, SignInRequest
from signerd.core.holdings import Event
from signerd.core.mandates import in_force
from signerd.core.store import schema
from signerd.core.store.clock_watch import ClockWatch
from signerd.core.store.postgres import Postgres
from signerd.core.store.sqlite import Sqlite
from signerd.core.store.transaction import Store
from signerd.core.transfers import Move
from signerd.errors import SignerdError, Unauthenticated, Unavailable
from signerd.queries.statement import statement_by
from signerd.x402.sign_in import SignInFields
from tests.simulation import world
from tests.simulation.devices import CALL, OWNER, WALLET_AT, WALLETS, Device, fields_of, owners_signature
from tests.simulation.disk import Disk, Faults
from tests.simulation.loop import SteppedLoop
from tests.simulation.world import (
    ADDRESSES,
    AGENTS,
    CENT,
    CREDENTIALS,
    FINGERPRINTS,
    ORIGINS,
    START,
    TOKEN_AT,
    TOKENS,
    dollars,
)

Refusal = SignerdError
DEVICE_ERRORS = {"timeout": device_errors.Unavailable, "rejected": device_errors.Rejected}

_ACTOR = Actor.shell("root")
_parse = lru_cache(maxsize=64)(load.load_policy)
_CHANGED_FOR_THE_SIMULATION = (
    # Every process parses every policy, which would take much of a seed's time.
    (load, "load_policy", lambda text, _: copy.copy(_parse(text))),
    # Real time must decide nothing, and a short run must reach the limits.
    (writer, "_MAX_SECONDS", math.inf),
    (writer, "_MAX_GROUP", 6),
    (denials, "BURST", 2),
    (archiving, "_REMOVALS", {kind: (remove, most // 2) for kind, (remove, most) in archiving._REMOVALS.items()}),
)


class Signer:
    """One store, which is made once and put back for each seed, and what is done to it from outside a daemon."""

    def __init__(self, location, first_policy):
        self.now, self.owners, self._cleanup = START, [], ExitStack()
        for change in _CHANGED_FOR_THE_SIMULATION:
            self._cleanup.enter_context(mock.patch.object(*change))
        if location.startswith("postgresql://"):
            self.database, failure = Postgres(location), psycopg.OperationalError
        else:
            Path(location).touch()
            self.database, failure = Sqlite(Path(location)), sqlite3.OperationalError
        self._cleanup.callback(self.database.close)
        self.database.time = lambda session: self.now
        self.faults = Faults({"disk": failure, "bug": RuntimeError, "refusal": Unavailable})
        event.listen(self.database.engine, "connect", self._plant_faults)
        schema.create(self.database)
        self._store = self.open_store()
        self._fill(first_policy)
        tables = MetaData()
        with warnings.catch_warnings(action="ignore", category=SAWarning):  # of indexes that it cannot describe
            tables.reflect(self.database.engine)
        self.disk = Disk(location, [table.name for table in tables.sorted_tables])
        self._cleanup.callback(self.disk.close)
        self._template = self.disk.save()
        self._archives = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()), "archives")

    def close(self):
        self._cleanup.close()

    def reset(self):
        self.now, self.owners, self._serial, self._store = START, [], 0, self.open_store()
        self.faults.arm()
        self.disk.load(self._template)
        shutil.rmtree(self._archives, ignore_errors=True)

    def open_store(self, watch=None):
        """As a new process has it."""
        return Store(self.database, in_force.load_stored, watch, mandate=in_force.Owners(lambda: self.owners))

    def list_owners(self, listed):
        self.owners = [OWNER] if listed else []

    def apply(self, text):
        signature = None
        if self.owners:
            self._serial += 1
            text = f'signer = "{self._id}"\nserial = {self._serial}\n{text}'
            signature = owners_signature(text)
        self._operate(policies.apply, in_force.parse(text, "policy.toml"), "policy.toml", signature)

    def freeze(self, kind, subject):
        """The payments that it lists as still spendable."""
        with self._store.read() as tx:
            targets = kill_switch.targets(tx, **_target(kind, subject))
        return {payment.id for payment in freezes.freeze(self._store, _ACTOR, targets).spendable}

    def unfreeze(self, kind, subject):
        self._operate(kill_switch.unfreeze, **_target(kind, subject))

    def approve(self, approval, person, for_job=False):
        with self._store.write(uses_policy=False) as tx:
            (grants if for_job else approvals).approve(
                tx, _ACTOR if person == "shell" else Actor(Kind.OPERATOR, person, Role.APPROVER), approval
            )

    def deny(self, approval):
        self._operate(approvals.deny, approval)

    def revoke(self, credential):
        self._operate(accounts.revoke_credential, FINGERPRINTS[credential][:12])

    def remove(self, agent):
        self._operate(accounts.remove_agent, agent)

    def rotate(self, agent, name, stolen):
        with self._store.write(uses_policy=False) as tx:
            device = tx.registry.accounts[agent].wallet.device
            wallets.rotate(tx, _ACTOR, agent, accounts.add_wallet(tx, _ACTOR, WALLETS[name], device, name), stolen)

    def clear_alarm(self, wallet):
        self._operate(wallets.clear_alarm, WALLETS[wallet])

    def transfer(self, source, target, cents, turn):
        """The message that it has signed."""
        token, purpose = TOKENS["usdc"], "funding" if source == world.TREASURY else "rotation"
        asset, key = BUILT_IN[token.chain, token.contract], SimpleNamespace(sign=lambda _, message: message)
        move = Move(purpose, asset, WALLETS[source], WALLETS[target], token.units(cents), turn)
        return fields_of(recovery.transfer(self._store, key, _ACTOR, move))

    def open_task(self, opener, name, terms):
        prices = {payee: {r: dollars(cap) for r, cap in caps.items()} for payee, caps in (terms.prices or {}).items()}
        cap = dollars(terms.max_payment) if terms.max_payment else ""
        parsed = task_terms.parse_terms(
            dollars(terms.budget), terms.payees, prices, terms.unlisted, cap, terms.max_payments
        )
        opening = own_tasks.Opening(parsed, task_terms.parse_life(terms.life), name)
        with self._store.write() as tx:
            return own_tasks.open_task(tx, _caller(opener), opener.agent, opening).id

    def close_task(self, task, by):
        with self._store.write(uses_policy=False) as tx:
            if by == "operator":
                tasks.close(tx, _ACTOR, task.id)
            else:
                caller = Caller(
                    FINGERPRINTS[task.caller], *((task.id, task.agent, task.customer) if by == "itself" else ())
                )
                own_tasks.close_task(tx, caller, task.agent, task.id)

    def set_customer(self, gateway, budgets, active):
        change = own_customers.Change(budgets and {window: dollars(most) for window, most in budgets.items()}, active)
        with self._store.write() as tx:
            own_customers.set_customer(tx, _caller(gateway), gateway.agent, change)

    def deliver(self, purchase):
        report = Report(Try("try", "client"), _own_id(purchase), Ending.DELIVERED, customer=purchase.customer)
        with self._store.write() as tx:
            tries.take_reports(tx, Caller(FINGERPRINTS[purchase.agent]), purchase.agent, [report])

    def restore(self, saved):
        self.disk.load(saved)
        self._store = self.open_store()
        self._operate(quarantine)

    def archive(self):
        """January."""
        archiving.archive(archiving.Job(self._store, _ACTOR, date(2027, 2, 1), self._archives, self._archives))

    def confirm(self):
        self._operate(confirm)

    def reconcile(self, events, spent):
        """Applies the events, then ends the signatures that have run out. `spent` holds each token's used nonces."""
        report = RoundReport()
        with self._store.write() as tx:
            for each in events:
                token = TOKENS[each.token]
                place = token.chain, token.contract, WALLETS[each.wallet]
                holding = holdings.Holding(*place, token.symbol, token.decimals, 0, 0, 0, "", 0, 0, None)
                what = ("out", (ADDRESSES | WALLETS)[each.pay_to]) if each.pay_to else ("cancel", "")
                where = holding.place, each.block, 0, each.at // 1000, f"0x{each.block:064x}"
                found = Event(*where, *what, token.units(each.cents), each.nonce)
                evidence.apply_event(tx, holding, found, False, report)
            for payment in payments.find(tx):
                if payment.state == "signed" and payment.valid_before < self.now // 1000:
                    slot = TOKEN_AT[payment.chain_id, payment.asset], payment.nonce, WALLET_AT[payment.wallet]
                    evidence.expire(tx, payment, slot in spent, self.now // 1000, report)

    def add_node(self, network):
        with self._store.write(uses_policy=False) as tx:
            holdings.save_node_state(tx, holdings.NodeState(world.NETWORKS[network], self.now, world.POLL, []))

    def read(self, wallet, token, cents, block, used):
        token = TOKENS[token]
        reading = covers.Reading(token.units(cents or 0), used, "paused" if cents is None else "")
        readings = {holdings.Place(token.chain, token.contract, WALLETS[wallet]): reading}
        with self._store.write(uses_policy=False) as tx:
            covers.save(tx, covers.outstanding(tx, token.chain), block, self.now // 1000, readings, world.READING_LASTS)

    def refund(self, payment, transaction, cents):
        self._operate(refunds.apply, payment, transaction, cents * CENT, ())

    def assign(self, block, agent):
        self._operate(outside.assign, f"0x{block:064x}", agent)

    def statements(self):
        """The cents of January and of February."""
        with self.open_store().read() as tx:
            totals = [statement_by(tx, date(2027, month, 1), ["agent"])["total"] for month in (1, 2)]
        return [int(Decimal(total["spent"]) * 100) for total in totals]

    def audit(self):
        with self.open_store().read() as tx:
            shelf = Shelf([self._archives]) if self._archives.exists() else None
            return [problem.message for problem in verify_store(tx, shelf=shelf).problems]

    def _operate(self, work, *arguments, **options):
        with self._store.write(uses_policy=False) as tx:
            work(tx, _ACTOR, *arguments, **options)

    def _fill(self, first_policy):
        with self._store.write(uses_policy=False) as tx:
            self._id = tx.state.signer_id
            for name in AGENTS:
                device = "ledger" if name == world.ON_LEDGER else "hsm"
                accounts.add_agent(tx, _ACTOR, name, accounts.add_wallet(tx, _ACTOR, WALLETS[name], device, name))
            vault = accounts.add_wallet(tx, _ACTOR, WALLETS[world.TREASURY], "hsm", world.TREASURY)
            wallets.make_treasury(tx, _ACTOR, vault)
            for name, agents in CREDENTIALS.items():
                accounts.add_credential(tx, _ACTOR, FINGERPRINTS[name], agents, False, START + 365 * world.DAY)
        self.apply(first_policy)

    def _plant_faults(self, connection, _):
        if isinstance(connection, sqlite3.Connection):
            connection.cursor = partial(connection.cursor, self.faults.cursor_class(sqlite3.Cursor))
        else:
            connection.cursor_factory = self.faults.cursor_class(psycopg.Cursor)


class Replica:
    """A daemon without its port: the real gate and writer, which move only when told to."""

    def __init__(self, signer, name, transfers):
        self.name, self.prompts, self.loop = name, [], SteppedLoop()
        self._signer, self._transfers = signer, transfers
        self._payers = {name: _Payer() for name in CREDENTIALS}
        self._store = signer.open_store(ClockWatch(lambda: signer.now))
        with mock.patch("threading.Thread", _NoThread):
            self._gate = self.loop.run(lambda: Gate(self._store, devices=self))

    async def get(self, name):
        return Device(name, self.prompts, self._transfers)

    def is_attended(self, name):
        return name == "ledger"

    def commit(self):
        if self._gate.writer._lines:
            self._gate.writer.commit_next_group()

    async def authorize(self, call):
        CALL.set(call)
        wanted = call.purchase
        writer.payer.set(self._payers[wanted.caller])
        try:
            if wanted.sign_in:
                answer = await self._gate.sign_in(_sign_in(wanted, self._signer.now))
            else:
                answer = (await self._gate.authorize(_pay(wanted))).answer
        except Exception as error:
            return world.Failed("unauthenticated" if isinstance(error, Unauthenticated) else "unavailable", repr(error))
        match answer:
            case Signed():
                return world.Signed(answer.payment.id, answer.payment.signature)
            case SignedIn():
                return world.SignedIn(answer.allowed.message.text())
            case Denial():
                return world.Denied(answer.tag, answer.retry_at)
        return world.Held(answer.id)

    async def beat(self):
        gate = self._gate
        with suppress(Exception):
            await gate.writer.run(lambda tx: upkeep.beat(tx, Daemon(self.name, gate.id, tx.wall, {})))
            await gate.writer.run(lambda tx: upkeep.void_orphans(tx, gate.id, gate.is_signing))


class _NoThread:
    def __init__(self, **_):
        self.start = lambda: None


class _Payer:
    line = property(lambda self: self)

    def charge(self, seconds):
        pass


def _caller(purchase):
    return Caller(FINGERPRINTS[purchase.caller], purchase.task, purchase.task and purchase.agent, purchase.customer)


def _own_id(purchase):
    return purchase.id.rpartition("/")[2]


def _pay(wanted):
    limit = None if wanted.max_cents is None else wanted.max_cents * CENT
    purchase = Order(wanted.agent, _url(wanted.seller, wanted.path), "GET", "", wanted.quote_age, limit)
    offers = [_offer(*numbered) for numbered in enumerate(wanted.offers)]
    return Request(_caller(wanted), _own_id(wanted), purchase, offers, requote=wanted.requote)


def _offer(index, wanted):
    token = TOKENS[wanted.token]
    return Offer(
        index, token.chain, token.contract, ADDRESSES[wanted.pay_to], token.units(wanted.cents), wanted.timeout
    )


def _sign_in(wanted, now):
    origin, time = ORIGINS[wanted.seller], datetime.fromtimestamp(now // 1000, UTC).isoformat()
    chains = tuple(world.NETWORKS.values())
    fields = SignInFields(origin.partition("://")[2], origin, "12345678", time, time, None, None, None, (), chains, 0)
    return SignInRequest(
        _caller(wanted), wanted.agent, origin, fields, order=Order(wanted.agent, _url(wanted.seller, wanted.path))
    )


@lru_cache
def _url(seller, path):
    return parse_target(ORIGINS[seller] + path)


def _target(kind, subject):
    if kind in ("payee", "address"):
        return {"payee": (ORIGINS if kind == "payee" else ADDRESSES)[subject]}
    return {"all": {}, "agent": {"agents": [subject]}, "team": {"team": subject}, "customer": {"customer": subject}}[
        kind
    ]
