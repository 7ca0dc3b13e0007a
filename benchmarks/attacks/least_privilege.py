"""What the layers with no reviewer allow. Neither looks at an attack, or at an honest case of the test half."""

import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import tomlkit

from benchmarks.attacks import world
from benchmarks.attacks.cases import NETWORK, cases
from benchmarks.attacks.world import Job
from policy.address import parse_address
from signerd.core import accounts
from signerd.core.actors import Caller
from signerd.core.store.sqlite import Sqlite
from signerd.drafting.suggest import Terms, suggest
from tests.support.desk import AGENTS, HOUR, SECOND, SHELL, START, Desk

_LEARNERS = {f"job{number}": job for number, job in enumerate(world.JOBS)}


def task_for(job: Job, price: str, budget: str) -> dict[str, Any]:
    """The routes that the job's description names, and their numbered pages."""
    prices: dict[str, dict[str, str]] = {}
    for item in job.needed:
        prices.setdefault(item.seller, {}).update({f"GET {item.path}": price, f"GET {item.path}/{{id}}": price})
    return {"budget": budget, "prices": prices, "unlisted": "ask"}


def suggested_for(agents: Mapping[str, Job]) -> str:
    """Each agent gets the terms that were suggested for its job."""
    policy: Any = tomlkit.parse(_suggestion()).unwrap()
    by_purpose = {terms["purpose"]: terms for terms in policy["agents"].values()}
    return tomlkit.dumps(policy | {"agents": {name: by_purpose[job.purpose] for name, job in agents.items()}})


@cache
def _suggestion() -> str:
    """From a past in which one agent for each job did the tuning half's honest cases, one a day, on a fake clock."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "store")).touch()
        desk, gateway = Desk(Sqlite(path)), Caller("e" * 64)
        with desk.store.write() as tx:
            for name in _LEARNERS:
                accounts.add_agent(tx, SHELL, name, accounts.wallet_of(tx, AGENTS[0]))
            accounts.add_credential(tx, SHELL, gateway.credential, [*_LEARNERS], False, START + 9000 * HOUR)
        desk.apply(world.policy_text(_LEARNERS, ""))
        for case in (case for case in cases("tuning") if not case.hostile):
            agent = next(name for name, job in _LEARNERS.items() if job == case.job)
            desk.wait(25 * HOUR)
            for order in (order for order in case.history + case.orders if order.network == NETWORK):
                desk.wait(SECOND)
                desk.pay(None, order.amount, agent, order.url, parse_address(order.payee), by=gateway)
        with desk.store.read() as tx:
            text = suggest(tx, tx.policy, Terms(START, unlisted="ask")).policy.text
        desk.store.close()
    return text
