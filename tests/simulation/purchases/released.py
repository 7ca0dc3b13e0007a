"""Searches the last release's daemon and client, in a process that has their code, and prints what broke as JSON.

It names the modules as that release had them, so it does not follow a change to today's.
"""

import json
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from signerd.agent_calls import tasks
from signerd.chain.report import RoundReport
from signerd.gate.gate import Gate
from signerd.identity.caller import Caller
from signerd.mandates import in_force
from signerd.server import upkeep
from signerd.server.port import Port
from signerd.server.refusals import Refusals
from signerd.server.service import SERVICE, SignerService
from signerd.server.task_calls import TaskCalls
from signerd.server.throttle import Throttle
from signerd.server.work import Work
from signerd.settings.throttle import ThrottleSettings
from signerd.store import daemons, holdings, payments, schema
from signerd.store.sqlite import Sqlite

import signerd
from policy import task_terms
from signerd.admin import accounts, approvals, policies
from signerd.audit.verify import verify_store
from signerd.chain import evidence
from signerd.chain.events import Event
from tests.simulation.devices import WALLETS
from tests.simulation.purchases.daemon import NO_LIMITS, SimulatedDaemon
from tests.simulation.purchases.generator import Generator
from tests.simulation.purchases.seller import TOKEN
from tests.simulation.purchases.simulation import Simulation
from tests.simulation.search import Search, describe
from tests.simulation.world import ADDRESSES, AGENTS, DAY, FINGERPRINTS, START, dollars


class Signer:
    def __init__(self, file):
        self.now, self._file = START, file
        file.touch()
        self._open()
        schema.create(self.database)
        with self.open_store().write(uses_policy=False) as tx:
            for name in AGENTS:
                accounts.add_agent(tx, "shell", name, accounts.add_wallet(tx, WALLETS[name], "hsm", name))
                accounts.add_credential(tx, "shell", FINGERPRINTS[name], (name,), False, START + 365 * DAY)
        self.database.close()
        self._empty = file.read_bytes()

    def reset(self):
        self.database.close()
        self.now = START
        self._file.write_bytes(self._empty)
        self._open()

    def open_store(self):
        return in_force.OwnedStore(self.database, list, None, lenient=False)

    def apply(self, text):
        self._operate(policies.apply, in_force.parse(text, "policy.toml"), "policy.toml", None)

    def open_task(self, opener, name, terms):
        parsed = task_terms.parse_terms(dollars(terms.budget), (), {}, "deny", "", None)
        opening = tasks.Opening(parsed, task_terms.parse_life(terms.life), name)
        with self.open_store().write() as tx:
            return tasks.open_task(tx, Caller(FINGERPRINTS[opener.caller]), opener.agent, opening).task.id

    def approve(self, approval, person):
        self._operate(approvals.approve, approval, overrides_quorum=True)

    def deny(self, approval):
        self._operate(approvals.deny, approval)

    def reconcile(self, events, spent):
        report, now = RoundReport(), self.now // 1000
        with self.open_store().write() as tx:
            for each in events:
                place = TOKEN.chain, TOKEN.contract, WALLETS[each.wallet]
                holding = holdings.Holding(*place, "USDC", 6, 0, 0, 0, "", 0, 0, None)
                where = holding.place, each.block, 0, each.at // 1000, f"0x{each.block:064x}"
                found = Event(*where, "out", ADDRESSES[each.pay_to], TOKEN.units(each.cents), each.nonce)
                evidence.apply_event(tx, holding, found, False, report)
            for payment in payments.find(tx):
                if payment.state == "signed" and payment.valid_before < now:
                    evidence.expire(tx, payment, ("usdc", payment.nonce, payment.agent) in spent, now, report)

    def audit(self):
        with self.open_store().read() as tx:
            return [problem.message for problem in verify_store(tx).problems]

    def _open(self):
        self.database = Sqlite(self._file)
        self.database.time = lambda session: self.now

    def _operate(self, work, *arguments, **options):
        with self.open_store().write(uses_policy=False) as tx:
            work(tx, "shell", *arguments, **options)


class Daemon(SimulatedDaemon):
    def __init__(self, signer, host):
        with mock.patch("threading.Thread"):
            gate = Gate(signer.open_store(), devices=self)
        super().__init__(signer, host, gate)
        known = NO_LIMITS.keys() & ThrottleSettings.model_fields.keys()
        throttle = Throttle(ThrottleSettings(**{key: NO_LIMITS[key] for key in known}))
        self._port, work = Port(throttle, Refusals(), signer.database), Work(gate, throttle)
        service = SignerService(gate, self._port, work, TaskCalls(gate.writer, work, None, list), lambda *_: None)
        self._port.add(SERVICE, service.methods())

    async def serve(self, caller, stream):
        await self._port.answer(Caller(*caller), stream)

    async def beat(self):
        gate = self.gate
        await gate.writer.run(lambda tx: upkeep.beat(tx, daemons.Daemon(self.host.name, gate.id, tx.wall, {})))
        await gate.writer.run(partial(upkeep.void_orphans, daemon=gate.id, is_signing=gate.is_signing))


def main(seeds, *wanted):
    """Stops once it has found all of the wanted promises broken. With none, it lists all that it finds."""
    found = {}
    with TemporaryDirectory() as folder:
        search = Search(partial(Simulation, Signer(Path(folder, "signerd.db")), Daemon), Generator)
        for seed in range(int(seeds)):
            run = search.run(seed)
            for broken in [run.broken, *run.broken.others] if run.broken else ():
                found.setdefault(broken.promise, describe(seed, run._replace(broken=broken)))
            if wanted and found.keys() >= set(wanted):
                break
    print(json.dumps({"code": signerd.__file__, "seeds": seed + 1, "found": found}, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
