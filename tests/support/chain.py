"""A real chain on loopback: anvil as Base Sepolia, with an EIP-3009 token at USDC's address."""

import re
import subprocess
import tempfile
from pathlib import Path

import httpx

from tests.support.tools import ROOT, tool, wait_for

CHAIN_ID = 84532
NETWORK = f"eip155:{CHAIN_ID}"
USDC = "0x036CbD53842c5426634e7929541eC2318f3dCF7e"

_MINT = "0x40c10f19"
_BALANCE_OF = "0x70a08231"


def compiled(contract):
    return (ROOT / f".tools/{contract}.hex").read_text()


class RpcError(Exception):
    pass


class Anvil:
    """Use as a context manager. `flags` go to anvil: `Anvil("--slots-in-an-epoch", "1")`. Amounts are base units."""

    def __init__(self, *flags):
        self._flags = flags

    def __enter__(self):
        command = [tool("anvil"), "--host", "127.0.0.1", "--port", "0", "--chain-id", str(CHAIN_ID), *self._flags]
        self._folder = tempfile.TemporaryDirectory(prefix="anvil-")
        self._log = Path(self._folder.name, "log")
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [*command, "--cache-path", self._folder.name], stdout=log, stderr=subprocess.STDOUT
            )
        self._http = httpx.Client(timeout=120, trust_env=False)
        try:
            self.url = f"http://{wait_for(self._listening, 'anvil')}"
            self._sender = self.rpc("eth_accounts")[0]
            self.deploy(USDC, compiled("TestUSDC"))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        self._http.close()
        self._folder.cleanup()

    def _listening(self):
        assert self._process.poll() is None, self._log.read_text()
        found = re.search(r"Listening on (\S+)\n", self._log.read_text())
        return found and found[1]

    def rpc(self, method, *params):
        answer = self._http.post(self.url, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).json()
        if "error" in answer:
            raise RpcError(f"{method}: {answer['error']}")
        return answer["result"]

    def deploy(self, address, creation_code):
        """Without what its constructor stores."""
        self.rpc("anvil_setCode", address, self.rpc("eth_call", {"data": creation_code}, "latest"))

    def submit(self, to, data, sender=None):
        """Mines a call from a funded account and returns the node's receipt. One that reverts has status "0x0"."""
        data = data if isinstance(data, str) else f"0x{data.hex()}"
        sent = self.rpc(
            "eth_sendTransaction", {"from": sender or self._sender, "to": to, "data": data, "gas": hex(1_000_000)}
        )
        if not self.rpc("anvil_getAutomine"):
            self.rpc("evm_mine")
        return wait_for(lambda: self.rpc("eth_getTransactionReceipt", sent), "a receipt")

    def mint(self, address, amount):
        receipt = self.submit(USDC, f"{_MINT}{int(str(address), 16):064x}{amount:064x}")
        assert receipt["status"] == "0x1", receipt
        return receipt

    def balance(self, address):
        return int(
            self.rpc("eth_call", {"to": USDC, "data": f"{_BALANCE_OF}{int(str(address), 16):064x}"}, "latest"), 16
        )
