"""Handing a sweep to an x402 facilitator, which pays the gas. It cannot change where the money goes."""

from contextlib import closing
from urllib.parse import urlsplit

from hardware.messages import Transfer
from policy.address import parse_address
from policy.assets import network_id
from signerd.chain.web import JsonServer
from signerd.errors import SignerdError
from signerd.gate.recovery import SWEEP_VALIDITY, SignedCall

TIMEOUT = 120  # it answers once the transaction is mined


def settle(url: str, sweep: SignedCall) -> str:
    """Returns the transaction that the facilitator says it sent."""
    transfer, asset = sweep.message, sweep.asset
    assert isinstance(transfer, Transfer)
    payee = parse_address(f"0x{transfer.recipient.hex()}")
    terms = {
        "scheme": "exact",
        "network": network_id(asset.chain_id),
        "asset": asset.address,
        "amount": str(transfer.value),
        "payTo": payee,
        "maxTimeoutSeconds": SWEEP_VALIDITY,
        "extra": {"name": asset.eip712_name, "version": asset.eip712_version},
    }
    authorization = {
        "from": parse_address(f"0x{transfer.sender.hex()}"),
        "to": payee,
        "value": str(transfer.value),
        "validAfter": str(transfer.valid_after),
        "validBefore": str(transfer.valid_before),
        "nonce": f"0x{transfer.nonce.hex()}",
    }
    payload = {"signature": f"0x{sweep.signature.hex()}", "authorization": authorization}
    payment = {"x402Version": 2, "accepted": terms, "payload": payload}
    parts = urlsplit(url)
    endpoint = parts._replace(path=parts.path.rstrip("/").removesuffix("/settle") + "/settle").geturl()
    with closing(JsonServer(endpoint, TIMEOUT)) as server:
        name = f"The facilitator at {server.host}"
        try:
            answer = server.post({"x402Version": 2, "paymentPayload": payment, "paymentRequirements": terms})
        except (TimeoutError, ConnectionError) as error:
            raise SignerdError(f"{name} did not answer: {error}.") from error
        said = answer.body if isinstance(answer.body, dict) else {}
        if said.get("success") is not True or not isinstance(said.get("transaction"), str):
            raise SignerdError(f"{name} refused: {server.shown(said.get('errorReason') or f'HTTP {answer.status}')}.")
        return server.shown(said["transaction"])
