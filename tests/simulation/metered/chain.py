"""One wallet's token, Permit2 and x402's proxy, written from their standards, behind a node's JSON-RPC."""

from typing import NamedTuple

from coincurve import PublicKey
from eth_utils import keccak

from tests.simulation.eip712 import DOMAIN, struct
from tests.simulation.world import TOKENS

TOKEN = TOKENS["usdc"]
PERMIT2, PROXY = "0x000000000022d473030f116ddee9f6b43ac78ba3", "0x4020a4f3b7b90cca423b9fabcc0ce57c6c240002"
FUNDS = 10**9

_PERMISSIONS = "TokenPermissions(address token,uint256 amount)"
_WITNESS = "Witness(address to,address facilitator,uint256 validAfter)"
_PAYMENT = (
    "PermitWitnessTransferFrom(TokenPermissions permitted,address spender,uint256 nonce,uint256 deadline,"
    f"Witness witness){_PERMISSIONS}{_WITNESS}"
)
_PERMIT = "Permit(address owner,address spender,uint256 value,uint256 nonce,uint256 deadline)"
_TRANSFER, _APPROVAL = (
    f"0x{keccak(text=f'{name}(address,address,uint256)').hex()}" for name in ("Transfer", "Approval")
)
_VIEWS = ("balanceOf(address)", "allowance(address,address)", "nonces(address)", "nonceBitmap(address,uint256)")
_BALANCE, _ALLOWANCE, _NONCES, _BITMAP = (f"0x{keccak(text=each)[:4].hex()}" for each in _VIEWS)


class Permit(NamedTuple):
    value: int
    nonce: int
    deadline: int

    def signer(self, wallet, signature):
        names = keccak(text=TOKEN.name), keccak(text=TOKEN.version)
        domain = struct(DOMAIN, *names, TOKEN.chain, TOKEN.contract)
        return _recover(domain, struct(_PERMIT, wallet, PERMIT2, *self), signature)


class Cheque(NamedTuple):
    """A metered payment, as its seller holds it."""

    ceiling: int
    nonce: int
    deadline: int
    payee: str
    facilitator: str
    permit: Permit | None

    def signer(self, signature):
        kind = "EIP712Domain(string name,uint256 chainId,address verifyingContract)"
        domain = struct(kind, keccak(text="Permit2"), TOKEN.chain, PERMIT2)
        permitted = struct(_PERMISSIONS, TOKEN.contract, self.ceiling)
        witness = struct(_WITNESS, self.payee, self.facilitator, 0)
        return _recover(domain, struct(_PAYMENT, permitted, PROXY, self.nonce, self.deadline, witness), signature)


class Block(NamedTuple):
    """With the state after it, and its one transaction."""

    time: int
    balance: int = FUNDS
    allowance: int = 0
    permit_nonce: int = 0
    used: frozenset = frozenset()
    logs: tuple = ()  # each a topic, the other party and an amount
    to: str = ""
    input: str = "0x"


class Chain:
    def __init__(self, wallet, seconds):
        self.wallet, self.blocks = wallet, [Block(seconds - 3600), Block(seconds)]
        self.lag, self.is_pruned, self.lie = 0, False, None  # of its node

    @property
    def head(self):
        return self.blocks[-1]

    def begin(self, seconds):
        return self.head._replace(time=seconds, logs=(), to=TOKEN.contract, input="0x")

    def permitted(self, block, permit):
        """None if it reverts."""
        if permit.nonce != block.permit_nonce or block.time > permit.deadline:
            return None
        logs = *block.logs, (_APPROVAL, PERMIT2, permit.value)
        return block._replace(allowance=permit.value, permit_nonce=permit.nonce + 1, logs=logs)

    def moved(self, block, payee, amount):
        return block._replace(balance=block.balance - amount, logs=(*block.logs, (_TRANSFER, payee, amount)))

    def settled(self, block, cheque, amount, direct):
        """None if it reverts. One that is not `direct` goes through a contract, with input that says it took 1."""
        block = (cheque.permit and self.permitted(block, cheque.permit)) or block
        if block.time > cheque.deadline or cheque.nonce in block.used or amount > block.allowance:
            return None
        words = [TOKEN.contract, *cheque[:3], amount if direct else 1, self.wallet, cheque.payee, cheque.facilitator, 0]
        start = "0x016c1748" + "0" * 320 if cheque.permit else "0xff11e7b4"
        call = {"to": PROXY if direct else cheque.facilitator, "input": start + "".join(_word(e)[2:] for e in words)}
        drawn = block._replace(allowance=block.allowance - amount, used=block.used | {cheque.nonce}, **call)
        return self.moved(drawn, cheque.payee, amount)

    def answer(self, method, params):
        """Raises LookupError for state that the node no longer has."""
        newest = max(len(self.blocks) - 1 - self.lag, 0)
        match method, params:
            case "eth_getBlockByNumber", [which, _]:
                number = newest if which == "latest" else int(which, 16)
                return {"number": hex(number), "hash": _word(number), "timestamp": hex(self.blocks[number].time)}
            case "eth_getCode", [address, _]:
                return "0x60" if address.lower() in (PERMIT2, PROXY) else "0x"
            case "eth_call", [call, number]:
                if self.is_pruned and int(number, 16) < newest:
                    raise LookupError
                return _word(self._view(self.blocks[int(number, 16)], call["data"]))
            case "eth_getLogs", [wanted]:
                numbers = range(int(wanted["fromBlock"], 16), int(wanted["toBlock"], 16) + 1)
                is_own = wanted["address"] == TOKEN.contract and _word(self.wallet) in (wanted["topics"][1] or ())
                return [log for number in numbers if is_own for log in self._logs(number)]
            case "eth_getTransactionReceipt", [number]:
                return {"logs": self._logs(int(number, 16))}
            case "eth_getTransactionByHash", [number]:
                return self.blocks[int(number, 16)]._asdict()

    def _view(self, block, data):
        if data[10:74] != _word(self.wallet)[2:]:
            return 0
        if data[:10] == _BITMAP:
            return sum(1 << (nonce & 255) for nonce in block.used if nonce >> 8 == int(data[74:], 16))
        allowance, nonce = self.lie or (block.allowance, block.permit_nonce)
        return {_BALANCE: block.balance, _ALLOWANCE: allowance, _NONCES: nonce}.get(data[:10], 0)

    def _logs(self, number):
        where = {"address": TOKEN.contract, "blockNumber": hex(number), "transactionHash": _word(number)}
        return [
            where | {"topics": [topic, _word(self.wallet), _word(other)], "data": _word(amount), "logIndex": hex(index)}
            for index, (topic, other, amount) in enumerate(self.blocks[number].logs)
        ]


def _word(value):
    return f"0x{int(value, 16) if isinstance(value, str) else value:064x}"


def _recover(domain, message, signature):
    raw = bytes.fromhex(signature[2:])
    digest = keccak(b"\x19\x01" + domain + message)
    key = PublicKey.from_signature_and_message(raw[:64] + bytes([raw[64] - 27]), digest, hasher=None)
    return f"0x{keccak(key.format(compressed=False)[1:])[12:].hex()}"
