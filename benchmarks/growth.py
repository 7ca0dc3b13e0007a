"""How commands' time and memory grow with the store. Run: python -m benchmarks.growth [--agents N] [--payments N]

Each command runs as a process of its own, on a signer of the given size and on one a tenth of it. The figure is
processor time, less that of the same command on a signer with two agents, which is start-up.

Each agent has a payee, a credential and ten open tasks, and ten agents make a team. Half of the agents have made the
payments, and wait for two approvals each. The others have paid nothing, and are frozen one by one. All of it goes
through the gate's two transactions, with no device.
"""

import argparse
import json
import os
import secrets
import subprocess
import tempfile
import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from sqlalchemy import insert

from policy.address import parse_address
from policy.freezes import Freeze
from policy.model import TaskTerms
from signerd.core import freezes, policies
from signerd.core.actors import Caller
from signerd.core.approvals import Approval
from signerd.core.gate import steps
from signerd.core.gate.own_tasks import Opening, open_task
from signerd.core.mandates import in_force
from signerd.core.store.entries import AgentAdded, CredentialIssued
from signerd.core.store.registry import Credential
from signerd.core.store.tables import core
from signerd.core.store.transaction import Transaction
from tests.support.desk import HOUR, SHELL, request
from tests.support.signer import RunningSigner

MONTH = time.strftime("%Y-%m", time.gmtime())
COMMANDS = [
    "payments --json",
    f"payments --month {MONTH} --csv",
    "payments --limit 0 --state settled",
    "statement --by team,payee",
    "status --json",
    "task list",
    "task list --json",
    "approvals",
    "approvals --json",
    "agent list",
    "credential list",
    "events",
    "audit verify",
    "audit export",
    "doctor",
    "freeze",
    "policy apply --yes",
    "authority replace --yes",
]
# A difference below this many seconds is noise, and no ratio is taken against it.
NOISE = 0.05


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=3_000, help="and as many payees and credentials")
    parser.add_argument("--payments", type=int, default=100_000)
    parser.add_argument("--only", default="", help="only the commands that hold this text")
    size = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sizes = (2, 1), (size.agents // 10, size.payments // 10), (size.agents, size.payments)
        signers = [filled(Path(folder, str(number)), *each) for number, each in enumerate(sizes)]
        print_table((each, *(measure(signer, each) for signer in signers)) for each in COMMANDS if size.only in each)


def print_table(rows: Iterable[tuple]) -> None:
    """Each row is a command, and what `measure` found for it on the least store, a tenth and the whole."""
    print(f"{'command':38}{'a tenth':>9}{'whole':>9}{'ratio':>7}{'memory':>16}")
    for command, (start, _), (small, low), (large, high) in rows:
        small, large = max(small - start, 0), max(large - start, 0)
        ratio = f"{large / small:.1f}" if small > NOISE else "-"
        print(f"{command:38}{small:8.2f}s{large:8.2f}s{ratio:>7}{low:7} ->{high:4} MB", flush=True)


def measure(signer: RunningSigner, command: str) -> tuple[float, int]:
    """Seconds and megabytes. The peak is read as it runs, since `ru_maxrss` starts from this process's own."""
    process = subprocess.Popen(signer.command(*command.split()), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak = 0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = int(status.partition("VmHWM:")[2].partition("kB")[0] or peak)
        time.sleep(0.02)
    process.returncode = os.waitstatus_to_exitcode(ended[1])
    assert process.returncode == 0, command
    return ended[2].ru_utime + ended[2].ru_stime, peak // 1024


def filled(folder: Path, agents: int, payments: int) -> RunningSigner:
    signer, names = RunningSigner(folder), [f"a{number}" for number in range(agents)]
    signer.add_agent(names[0])
    with closing(signer.store()) as store, store.write(uses_policy=False) as tx:
        callers = add_agents(tx, names)
        policies.apply(tx, SHELL, in_force.parse(policy(names, "1.00"), "policy"), "policy")
        in_tasks = [open_tasks(tx, name, caller) for name, caller in zip(names, callers, strict=True)]
        busy = agents // 2

        def reserve(number: int, amount: int) -> object:
            n = number % busy
            url, payee = f"{origin(n)}/v1/{number}", parse_address(address(n))
            return steps.reserve(tx, request(None, amount, names[n], url, payee, by=in_tasks[n]), "daemon")

        for number in range(payments):
            reserved = reserve(number, 10_000)
            assert isinstance(reserved, steps.Reserved), reserved
            steps.commit(tx, reserved, secrets.token_bytes(65))
        for number in range(2 * busy):
            assert isinstance(reserve(number, 900_000), Approval)
        for name in names[busy:]:
            freezes.put(tx, SHELL, Freeze("agent", name))
    (signer.home / "policy.toml").write_text(policy(names, "0.50"))
    return signer


def add_agents(tx: Transaction, names: list[str]) -> list[Caller]:
    """The first is there already. `core.accounts` would read the whole registry again for each of the others."""
    wallet, expires_at = tx.registry.accounts[names[0]].wallet, tx.now + 2400 * HOUR
    callers = [Caller(fingerprint) for fingerprint in tx.registry.credentials]
    for name in names[1:]:
        made = Credential(secrets.token_hex(32), frozenset([name]), False, tx.now, expires_at, None)
        tx.session.execute(insert(core.agents).values(name=name, wallet=wallet.address, at=tx.now))
        row = {"fingerprint": made.fingerprint, "guard": False, "at": tx.now, "expires_at": expires_at}
        tx.session.execute(insert(core.credentials).values(**row, agents=json.dumps([name])))
        tx.registry_changed()
        tx.record(SHELL, AgentAdded(agent=name, wallet=wallet.address, device=wallet.device, key=wallet.key))
        tx.record(SHELL, CredentialIssued(credential=made.id, agents=[name], guard=False, expires_at=expires_at))
        callers.append(Caller(made.fingerprint))
    return callers


def open_tasks(tx: Transaction, agent: str, caller: Caller) -> Caller:
    """Five, with one below each. Returns the caller of the last."""
    opening = Opening(TaskTerms(10**12, purpose="The forecast for one city. " * 8), 24 * HOUR)
    for _ in range(5):
        outer = open_task(tx, caller, agent, opening)
        inner = open_task(tx, Caller(caller.credential, outer.id, agent), agent, opening)
    return Caller(caller.credential, inner.id, agent)


def address(number: int) -> str:
    return f"0x{number + 1:040x}"


def origin(number: int) -> str:
    return f"https://api.seller{number}.example"


def policy(agents: list[str], max_payment: str) -> str:
    lines = ['currency = "USD"', "[defaults]", 'payees = "*"', 'networks = ["base-sepolia"]', 'approval.at = "0.40"']
    lines += [f'max_payment = "{max_payment}"', 'budgets = { "24h" = "90000" }', 'approval.expires_after = "1d"']
    lines += [f'[payees.p{n}]\norigin = "{origin(n)}"\npay_to = "{address(n)}"' for n in range(len(agents))]
    lines += [f'[teams.t{n // 10}]\nbudgets.month = "90000"' for n in range(0, len(agents), 10)]
    return "\n".join(lines + [f'[agents.{name}]\nteam = "t{n // 10}"' for n, name in enumerate(agents)])


if __name__ == "__main__":
    main()
