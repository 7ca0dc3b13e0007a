"""Signs in at a seller that offers it, so that a wallet which has paid before need not pay again."""

from __future__ import annotations

from signerd_client.calls import Calls
from signerd_client.errors import SignerError
from signerd_client.exchange import Exchange, Order
from signerd_client.gen import signer_pb2 as pb
from signerd_client.reply import CHALLENGE_HEADER, Reply


async def ask(calls: Calls, exchange: Exchange) -> Reply:
    """The seller's answer without a payment, after signing in if it offers that and the policy allows it."""
    challenge = await exchange.send()
    proof = await sign_in(calls, exchange.order, challenge)
    if proof is None:
        return challenge
    answer = await exchange.send(proof)
    return challenge if answer.status in (401, 402, 403) and not answer.offers and challenge.offers else answer


async def sign_in(calls: Calls, order: Order, challenge: Reply) -> pb.SignedIn | None:
    """None where the purchase is to go on without it. A denial is raised only if there is nothing to pay instead."""
    if not challenge.offers_sign_in:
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
