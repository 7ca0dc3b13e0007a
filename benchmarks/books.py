"""How the chain's commands grow with the store. Run: python -m benchmarks.books [--agents N] [--payments N]

The method is that of benchmarks.growth. Each agent has a wallet and each payment a label of its own. A made-up node,
whose time is not counted, says that the payments have settled, except for one in fifty, which `cancel` then signs for.
"""

import argparse
import json
import tempfile
import time
from collections import defaultdict

from benchmarks.growth import measure, origin, policy, print_table
from benchmarks.speed.filling import insert_signed
from policy.address import parse_address
from signerd.chain.events import TRANSFER, USED
from signerd.core import accounts
from signerd.core.payments import Payment
from tests.support.chain import CHAIN_ID
from tests.support.desk import SHELL
from tests.support.provider import Provider
from tests.support.signer import PAYEE, USDC, RunningSigner
from tests.support.treasury import RECOVERY

COMMANDS = [
    "reconcile",
    "statement",
    "statement --json",
    "statement --by team,payee",
    "statement --by label --csv",
    "status",
    "cancel a0",
    "sweep a0",
]
BLOCKS, FUNDS, PRICE = 1000, 10**12, 10_000
_BALANCE_OF = "0x70a08231"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=1_000, help="and as many wallets and payees")
    parser.add_argument("--payments", type=int, default=100_000)
    size = parser.parse_args()
    sizes = (1, 1), (size.agents // 10, size.payments // 10), (size.agents, size.payments)
    print_table(zip(COMMANDS, *(measured(*each) for each in sizes), strict=True))


def measured(agents: int, payments: int) -> list[tuple[float, int]]:
    with tempfile.TemporaryDirectory() as folder:
        signer = RunningSigner(folder)
        with Provider(Chain(fill(signer, agents, payments))) as node:
            signer.configure(sections=f'[chains.base-sepolia]\nurl = "{node.url}"')
            # The least of three, since start-up varies by more than a small store costs. `reconcile` works only once.
            found = [min(measure(signer, each) for _ in range(1 if each == "reconcile" else 3)) for each in COMMANDS]
        assert signer.json("statement", "--by", "team")["total"]["settled"] == f"{payments / 100:.2f}"
    return found


def fill(signer: RunningSigner, agents: int, payments: int) -> list[Payment]:
    """Returns the payments that are to settle."""
    names = [f"a{number}" for number in range(agents)]
    wallets = [signer.add_agent(names[0]), *(parse_address(f"0x{'9' * 30}{n:010}") for n in range(1, agents))]
    with signer.store().write() as tx:
        for name, wallet in zip(names[1:], wallets[1:], strict=True):
            accounts.add_agent(tx, SHELL, name, accounts.add_wallet(tx, SHELL, wallet, "softhsm", f"label:{name}"))
    signer.apply(f'recovery_address = "{RECOVERY}"\n{policy(names, "1.00")}')
    with signer.store().write(uses_policy=False) as tx:
        rows = []
        for number in range(1, payments + payments // 50 + 1):
            agent = number % agents if number <= payments else 0
            whose = names[agent], wallets[agent], f"order-{number}", f"0x{number:064x}"
            terms = origin(agent), "GET", "/", CHAIN_ID, USDC, PAYEE, str(PRICE), PRICE, tx.now // 1000 + 3600
            row = Payment(number, tx.now, "signed", *whose, *terms, tx.state.policy_hash)
            rows.append(row._replace(labels=json.dumps({"job": str(number)})))
        insert_signed(tx, rows)
    return rows[:payments]


class Chain:
    """Its first block is an hour old, and the others, which are all final, hold the payments."""

    def __init__(self, settled: list[Payment]) -> None:
        self._now = int(time.time())
        self._logs = defaultdict(list)  # by the wallet's topic
        for each in settled:
            row, block = divmod(each.id, BLOCKS)
            both = {"address": USDC, "blockNumber": hex(block + 1), "blockTimestamp": hex(self._now)}
            both |= {"transactionHash": each.nonce, "data": f"0x{PRICE:064x}"}
            wallet = _topic(each.wallet)
            self._logs[wallet] += [
                both | {"topics": [USED, wallet, each.nonce], "logIndex": hex(2 * row)},
                both | {"topics": [TRANSFER, wallet, _topic(PAYEE)], "logIndex": hex(2 * row + 1)},
            ]

    def rpc(self, method: str, *params: object) -> object:
        match method, params:
            case "eth_getBlockByNumber", [str(which), _]:
                number = int(which, 16) if which.startswith("0x") else BLOCKS
                timestamp = self._now if number else self._now - 3600
                return {"number": hex(number), "hash": f"0x{number:064x}", "timestamp": hex(timestamp)}
            case "eth_getLogs", [{"topics": [_, list(senders)], "fromBlock": first, "toBlock": last}]:
                return [log for sender in senders for log in self._between(sender, int(first, 16), int(last, 16))]
            case "eth_call", [{"data": data}, str(block)] if data.startswith(_BALANCE_OF):
                paid = len(self._between(f"0x{data[-64:]}", 0, int(block, 16))) // 2
                return f"0x{FUNDS - PRICE * paid:064x}"
        return {"eth_chainId": hex(CHAIN_ID), "eth_getLogs": [], "eth_getCode": "0x", "eth_call": f"0x{0:064x}"}[method]

    def _between(self, wallet: str, first: int, last: int) -> list[dict]:
        return [log for log in self._logs[wallet] if first <= int(log["blockNumber"], 16) <= last]


def _topic(address: str) -> str:
    return f"0x{int(address, 16):064x}"


if __name__ == "__main__":
    main()
