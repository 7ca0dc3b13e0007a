"""How commands' time and memory grow with the store. Run: python -m benchmarks.growth [--agents N] [--payments N]

Each command runs as a process of its own, on a signer of the given size and on one a tenth of it. The figure is
processor time, less that of the same command on a signer with one agent, which is start-up.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

from sqlalchemy import insert

from signerd.admin import policies
from signerd.mandates import in_force
from signerd.store import accounts
from signerd.store.payments import Payment
from signerd.store.registry import Credential
from signerd.store.tables import core
from tests.support.signer import PAYEE, USDC, RunningSigner

MONTH = time.strftime("%Y-%m", time.gmtime())
COMMANDS = [
    "payments --json",
    f"payments --month {MONTH} --csv",
    "payments --limit 0 --state settled",
    "status --json",
    "agent list",
    "credential list",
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
    size = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sizes = (1, 1), (size.agents // 10, size.payments // 10), (size.agents, size.payments)
        signers = [filled(Path(folder, str(number)), *each) for number, each in enumerate(sizes)]
        print(f"{'command':38}{'a tenth':>9}{'whole':>9}{'ratio':>7}{'memory':>16}")
        for command in COMMANDS:
            (start, _), (small, low), (large, high) = (measure(signer, command) for signer in signers)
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
    with signer.store().write(uses_policy=False) as tx:
        wallet = tx.registry.accounts[names[0]].wallet
        for name in names[1:]:
            accounts.add_agent(tx, name, wallet)
            expires_at = tx.now + 100 * 86_400_000
            accounts.add_credential(tx, Credential(os.urandom(32).hex(), frozenset([name]), False, 0, expires_at, None))
        policies.apply(tx, "benchmark", in_force.parse(policy(names, "1.00"), "policy"), "policy")
        rows = []
        for number in range(1, payments + 1):
            whose = names[number % agents], wallet.address, f"order-{number}", f"0x{number:064x}"
            terms = origin(number % agents), "GET", "/v1/report", 84532, USDC, PAYEE, "10000", 10_000, tx.now // 1000
            rows.append(Payment(number, tx.now, "settled", *whose, *terms, tx.state.policy_hash)._asdict())
        tx.session.execute(insert(core.payments), rows)
        tx.state.last_payment = payments
        tx.totals.drop()
    (signer.home / "policy.toml").write_text(policy(names, "0.50"))
    return signer


def origin(number: int) -> str:
    return f"https://api.seller{number}.example"


def policy(agents: list[str], max_payment: str) -> str:
    lines = ['currency = "USD"', "[defaults]", 'payees = "*"', 'networks = ["base-sepolia"]']
    lines += [f'max_payment = "{max_payment}"', 'budgets = { "24h" = "90000" }']
    lines += [f'[payees.p{n}]\norigin = "{origin(n)}"\npay_to = "0x{n + 1:040x}"' for n in range(len(agents))]
    return "\n".join(lines + [f"[agents.{name}]" for name in agents])


if __name__ == "__main__":
    main()
