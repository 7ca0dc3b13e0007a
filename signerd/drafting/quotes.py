"""Asks sellers what a request costs, and pays nothing."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

import httpx

from policy.address import ZERO_ADDRESS, Address
from policy.assets import network_name
from policy.model import Policy, Probe
from policy.money import MAX_MONEY, Money
from policy.order import Offer, Unreadable
from policy.origin import Origin
from policy.quoting import printable
from signerd.core.store.pages import Progress
from signerd.x402.challenge import Challenge, read_challenge
from signerd.x402.wire import MAX_BYTES, InvalidChallenge
from signerd_client import web

_AT_ONCE = 32
_AT_ONE_SELLER = 4


class Failure(NamedTuple):
    tag: Literal["no_answer", "not_for_sale", "cannot_pay"]
    message: str


class Quote(NamedTuple):
    chain_id: int
    symbol: str
    address: Address
    cost: Money


def fetch_all(
    requests: Sequence[tuple[Origin, Probe]], seconds: float, progress: Progress
) -> list[Challenge | Failure]:
    """In parallel, each within `seconds` of its turn. No redirect is followed: a pin is for one origin."""

    async def run() -> list[Challenge | Failure]:
        overall, done = asyncio.Semaphore(_AT_ONCE), 0
        sellers: dict[Origin, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_AT_ONE_SELLER))

        async def in_turn(origin: Origin, probe: Probe) -> Challenge | Failure:
            nonlocal done
            async with sellers[origin], overall:
                answer = await _fetch(client, origin, probe, seconds)
            done += 1
            progress("Asking sellers", done, len(requests))
            return answer

        # A body is read as it comes, since a small compressed one can unpack into any size.
        headers = {"Accept-Encoding": "identity"}
        async with web.async_client(
            timeout=None, headers=headers, event_hooks={"response": [_drop_location]}
        ) as client:
            return await asyncio.gather(*(in_turn(*request) for request in requests))

    progress("Asking sellers", 0, len(requests))
    return asyncio.run(run())


def payable_by_agents(policy: Policy) -> set[tuple[int, str]]:
    """Each chain id and symbol in which some agent may pay."""
    kinds = {(agent.networks, agent.assets) for agent in policy.agents.values()}
    return {(chain_id, symbol) for networks, assets in kinds for chain_id in networks for symbol in assets}


def quotes_of(
    challenge: Challenge, policy: Policy, payable: Collection[tuple[int, str]], pinned: Collection[Address]
) -> list[Quote] | Failure:
    """One for each network: the cheapest at a pinned address, or else the cheapest.

    Those that no agent may pay are left out, unless there are no others.
    """
    read = [_quote(offer, policy) for offer in challenge.offers]
    if not (quotes := [each for each in read if isinstance(each, Quote)]):
        return Failure("cannot_pay", " ".join(list(dict.fromkeys(map(str, read)))[:3]))
    best: dict[int, Quote] = {}
    usable = [quote for quote in quotes if (quote.chain_id, quote.symbol) in payable] or quotes
    for quote in sorted(usable, key=lambda quote: (quote.address not in pinned, quote.cost)):
        best.setdefault(quote.chain_id, quote)
    return list(best.values())


def out_of_reach(quotes: Sequence[Quote], payable: Collection[tuple[int, str]]) -> str | None:
    if not payable or any((quote.chain_id, quote.symbol) in payable for quote in quotes):
        return None
    wanted = ", ".join(f"{quote.symbol} on {network_name(quote.chain_id)}" for quote in quotes)
    return f"It takes {wanted}, which no agent's `networks` and `assets` allow."


def _quote(offer: Offer | Unreadable, policy: Policy) -> Quote | str:
    if isinstance(offer, Unreadable):
        return printable(offer.denial.message, 400)
    asset = policy.assets.get((offer.chain_id, offer.asset))
    if asset is None or asset.currency != policy.currency:
        return (
            f"{offer.asset} on {network_name(offer.chain_id)} is not a token in {policy.currency} that signerd knows."
        )
    if offer.domain_name not in (None, asset.eip712_name) or offer.domain_version not in (None, asset.eip712_version):
        return f"The offer has the wrong EIP-712 domain for {asset.symbol}, so a payment could never settle."
    if offer.payee == ZERO_ADDRESS or any(offer.payee == contract for _, contract in policy.assets):
        return f"Money sent to {offer.payee} is lost: it is the zero address or a token's contract."
    if (cost := asset.cost(offer.amount)) > MAX_MONEY:
        return "Its price is above any limit that a policy can hold."
    return Quote(offer.chain_id, asset.symbol, offer.payee, cost)


async def _fetch(client: httpx.AsyncClient, origin: Origin, probe: Probe, seconds: float) -> Challenge | Failure:
    headers = {"Content-Type": _content_type(probe.body)} if probe.body else {}
    try:
        async with (
            asyncio.timeout(seconds),
            client.stream(probe.method, origin + probe.path, content=probe.body.encode(), headers=headers) as response,
        ):
            if (status := response.status_code) != 402:
                if status >= 500 or status in (408, 429):
                    return Failure("no_answer", f"It answered {status}.")
                hint = " A redirect is not followed: give the URL that it leads to." if 300 <= status < 400 else ""
                return Failure("not_for_sale", f"It answered {status}, and not 402 Payment Required.{hint}")
            header, body = response.headers.get("PAYMENT-REQUIRED", "").strip(), b""
            if not header:
                async for chunk in response.aiter_raw():
                    if len(body := body + chunk) > MAX_BYTES:
                        break
            return read_challenge(header, body, response.headers.get("WWW-Authenticate", ""))
    except InvalidChallenge as error:
        return Failure("cannot_pay", printable(error.denial.message, 400))
    except TimeoutError:
        return Failure("no_answer", f"It did not answer within {seconds:g}s.")
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        return Failure("no_answer", f"It cannot be reached: {printable(str(error) or type(error).__name__, 200)}")


async def _drop_location(response: httpx.Response) -> None:
    """httpx parses a Location that it does not follow, and would report a bad one as a failed connection."""
    response.headers.pop("Location", None)


def _content_type(body: str) -> str:
    return "application/json" if body.lstrip()[:1] in "{[" else "application/x-www-form-urlencoded"
