"""Signs in at a seller that offers it, so that a wallet which has paid before need not pay again."""

from __future__ import annotations

from contextlib import suppress
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from signerd_client.calls import Calls
from signerd_client.errors import SignerError
from signerd_client.exchange import Exchange, Header, Order
from signerd_client.gen import signer_pb2 as pb
from signerd_client.reply import CHALLENGE_HEADER, Reply

#: How long the pins are taken from memory.
PINS_SECONDS = 1.0

_Host = tuple[str, int]
# For each connection and agent: until when, and where it may sign in.
_allowed: WeakKeyDictionary[object, dict[str, tuple[float, set[_Host]]]] = WeakKeyDictionary()


async def ask(calls: Calls, exchange: Exchange) -> Reply:
    """The seller's answer without a payment, after signing in if it offers that and the policy allows it."""
    challenge = await exchange.send()
    if challenge.is_page_for_people:
        challenge = await exchange.send(Header("Accept", "application/json"))
    proof = await sign_in(calls, exchange.order, challenge)
    if proof is None:
        return challenge
    answer = await exchange.send(proof)
    return challenge if answer.status in (401, 402, 403) and not answer.offers and challenge.offers else answer


async def sign_in(calls: Calls, order: Order, challenge: Reply) -> pb.SignedIn | None:
    """None where the purchase is to go on without it. A denial is raised only if there is nothing to pay instead."""
    if not challenge.offers_sign_in or (challenge.offers and not await _may_sign_in(calls, order.url)):
        return None
    try:
        header = challenge.header(CHALLENGE_HEADER)
        return await calls.sign_in(
            url=order.url, method=order.method, tool=order.tool, header=header, body=challenge.body
        )
    except SignerError:
        if not challenge.offers:
            raise
        return None


async def _may_sign_in(calls: Calls, url: str) -> bool:
    """Each denied sign-in would count against the allowance for unpaid calls. In doubt, the signer is asked."""
    known, now = _allowed.setdefault(calls.connection, {}), calls.tries.clock.monotonic()
    with suppress(SignerError, ValueError):
        if calls.agent not in known or known[calls.agent][0] <= now:
            status = await calls.status()
            hosts = {_host(pin.origin) for pin in (*status.pins, *status.held_pins) if pin.sign_in}
            known[calls.agent] = now + PINS_SECONDS, hosts
        return _host(url) in known[calls.agent][1]
    return True


def _host(url: str) -> _Host:
    parts = urlsplit(url)
    name = (parts.hostname or "").rstrip(".").encode("idna").decode()
    return name, parts.port or (443 if parts.scheme == "https" else 80)
