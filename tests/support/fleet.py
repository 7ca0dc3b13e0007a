"""A signer whose agents share one wallet, and pay through the gate's two transactions with no daemon or device."""

import copy
import secrets
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

from policy.model import TaskTerms
from signerd.core import payments
from signerd.core.actors import Caller
from signerd.core.gate import steps
from signerd.core.gate.own_tasks import Opening, open_task
from tests.support.desk import HOUR, SHELL, request
from tests.support.signer import RunningSigner, policy_text, unused_port

AGENTS = ("ann", "bob", "cy")


def fleet_policy(red=("ann", "bob"), top="", **keys):
    """`red` is a team. A payment of 0.50 or more is held."""
    top += '\n[teams.red]\nbudgets = { "24h" = "50.00" }\n'
    text = policy_text(AGENTS, top=top, approval='{ at = "0.50" }', **keys)
    for name in red:
        text = text.replace(f"[agents.{name}]\n", f'[agents.{name}]\nteam = "red"\n')
    return text


class Fleet(RunningSigner):
    def __init__(self, folder):
        super().__init__(folder)
        self.add_agent(AGENTS[0])
        for name in AGENTS[1:]:
            self.add_agent(name, "--wallet", AGENTS[0])
        self.apply(fleet_policy())

    def copy(self, folder):
        with closing(sqlite3.connect(self.home / "signerd.db")) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        shutil.copytree(self.folder, folder, ignore=shutil.ignore_patterns("*-wal", "*-shm"))
        twin = copy.copy(self)
        twin.folder, twin.home, twin.log, twin.port = folder, folder / "home", folder / "daemon.log", unused_port()
        for file in [twin.home / "signerd.toml", *folder.glob("*.credential")]:
            file.write_text(file.read_text().replace(f"127.0.0.1:{self.port}", f"127.0.0.1:{twin.port}"))
        return twin

    def sql(self, statement):
        with closing(sqlite3.connect(self.home / "signerd.db")) as database, database:
            database.execute(statement)

    def pay(self, agent, amount=10_000, task=None, void=False, **fields):
        """`fields` are those of the request, such as its reason."""
        with closing(self.store()) as store, store.write() as tx:
            asked = replace(request(None, amount, agent), caller=self._caller(tx, agent, task), **fields)
            outcome = steps.reserve(tx, asked, "daemon")
            if not isinstance(outcome, steps.Reserved):
                return outcome
            if void:
                return payments.void(tx, outcome.payment, "The device failed.", SHELL)
            return steps.commit(tx, outcome, secrets.token_bytes(65))

    def open_task(self, agent, parent=None, name="", life=HOUR, **terms):
        with closing(self.store()) as store, store.write() as tx:
            opening = Opening(TaskTerms(10**9, **terms), life, name)
            return open_task(tx, self._caller(tx, agent, parent), agent, opening)

    def _caller(self, tx, agent, task):
        if task:
            return Caller(task.credential, task.id, agent)
        return Caller(next(key for key, each in tx.registry.credentials.items() if agent in each.agents))
