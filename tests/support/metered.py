"""Metered payments on an Anvil: the contracts, the official seller and facilitator, and a signer that pays them."""

import re
import subprocess
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

from eth_abi import encode
from eth_utils import function_signature_to_4byte_selector, to_checksum_address

from tests.support.chain import USDC, Anvil, compiled
from tests.support.signer import PAYEE, RunningSigner, policy_text
from tests.support.tools import ROOT, tool

PERMIT2 = "0x000000000022D473030F116dDEE9F6B43aC78BA3"
PROXY = "0x4020A4f3b7b90ccA423B9fabCc0CE57C6C240002"
FACILITATOR, RELAY = (to_checksum_address("0x" + each * 20) for each in ("fa", "4e"))
SCHEMES = 'schemes = ["exact", "upto"]'
CEILING = 100_000  # of the seller's routes

_MULTICALL = "0xcA11bde05977b3631167028862bE2a173976CA11"
_MODULES = ROOT / "tests/support/node_modules"
_SETTLE = ["((address,uint256),uint256,uint256)", "uint256", "address", "(address,address,uint256)", "bytes"]


def deploy(chain):
    """Permit2's own bytecode, Multicall3, a stand-in for the proxy, and two facilitators: an account and a contract."""
    permit2 = (_MODULES / "@uniswap/v4-periphery/lib/permit2/test/utils/DeployPermit2.sol").read_text()
    chain.rpc("anvil_setCode", PERMIT2, "0x" + re.search(r'hex"(\w+)"', permit2)[1])
    constants = (_MODULES / "viem/constants/contracts.ts").read_text()
    chain.deploy(_MULTICALL, re.search(r"multicall3Bytecode =\s+'(\w+)'", constants)[1])
    chain.deploy(PROXY, compiled("UptoProxy"))
    chain.deploy(RELAY, compiled("Relay"))
    chain.rpc("anvil_impersonateAccount", FACILITATOR)
    chain.rpc("anvil_setBalance", FACILITATOR, hex(10**20))
    chain.rpc("evm_mine")


def call(name, types, *values):
    return function_signature_to_4byte_selector(f"{name}({','.join(types)})") + encode(types, values)


def allowance(chain, wallet):
    data = call("allowance", ["address", "address"], wallet, PERMIT2)
    return int(chain.rpc("eth_call", {"to": USDC, "data": f"0x{data.hex()}"}, "latest"), 16)


def settlement(payment, amount):
    """The proxy's input, as a facilitator would make it from a row of `payments`."""
    ceiling, deadline = int(payment.amount), payment.valid_before - 1
    permitted, witness = ((USDC, ceiling), int(payment.nonce, 16), deadline), (payment.payee, payment.facilitator, 0)
    terms = permitted, amount, payment.wallet, witness, bytes.fromhex(payment.signature[2:])
    if not payment.permit_signature:
        return call("settle", _SETTLE, *terms)
    raw = bytes.fromhex(payment.permit_signature[2:])
    permit = ceiling, deadline, raw[:32], raw[32:64], raw[64]
    return call("settleWithPermit", ["(uint256,uint256,bytes32,bytes32,uint8)", *_SETTLE], permit, *terms)


def settle(chain, payment, amount, suffix=b""):
    """As FACILITATOR. Returns whether it worked."""
    return chain.submit(PROXY, settlement(payment, amount) + suffix, FACILITATOR)["status"] == "0x1"


def relay(chain, *calls, disguise=b""):
    """RELAY makes the calls, each an address and its input, in one transaction whose own input is `disguise`."""
    for each in calls:
        assert chain.submit(RELAY, call("queue", ["address", "bytes"], *each))["status"] == "0x1"
    assert chain.submit(RELAY, disguise)["status"] == "0x1"


@contextmanager
def selling(chain, pay_to=PAYEE):
    """npm's seller and facilitator. Yields the origin. Each route takes any method, and has a ceiling of 0.10.

    `/metered` advertises gas sponsoring, `/unsponsored` does not, and `/both` also takes `exact` for 0.10.
    `?charge=30000` settles that much and not the ceiling, and `?stream=1` answers with server-sent events.
    `?fail=503` answers with that status. Other sellers can use the facilitator at `/facilitator`.
    """
    command = [tool("node"), ROOT / "tests/support/node/metered.mjs", chain.url, FACILITATOR, pay_to]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            origin = process.stdout.readline().strip()
            assert origin, "the seller did not start"
            yield origin
        finally:
            process.kill()


@contextmanager
def metered_market(folder, agents=("researcher",)):
    """For a module's fixture: `chain`, the seller's `url`, a running `signer` with that node, and funded `wallets`.

    Blocks are final at once. `permit(agent, amount)` sets a standing allowance, and mines it.
    """
    with ExitStack() as stack:
        # A reading of a block that is two minutes old is not used, so the chain has to go on by itself.
        chain = stack.enter_context(Anvil("--accounts", "1", "--block-time", "10", "--mixed-mining"))
        deploy(chain)
        url, signer = stack.enter_context(selling(chain)), stack.enter_context(RunningSigner(folder))
        wallets = {name: signer.add_agent(name) for name in agents}
        for wallet in wallets.values():
            chain.mint(wallet, 100_000_000)
        signer.apply(policy_text(agents, origin=url, payee=SCHEMES))
        signer.configure(sections=f'[chains.base-sepolia]\nurl = "{chain.url}"\nconfirmations = 0\npoll = 2')

        def permit(agent, amount):
            signed = signer.json("permit", agent, "--amount", amount)
            assert chain.submit(signed["to"], signed["data"])["status"] == "0x1"

        yield SimpleNamespace(chain=chain, url=url, signer=signer.start(), wallets=wallets, permit=permit)
