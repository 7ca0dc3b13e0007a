"""What a seller's 402 would cost under a policy."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from policy.address import ZERO_ADDRESS, Address
from policy.assets import network_name
from policy.model import Policy
from policy.money import MAX_MONEY, Money
from policy.order import EXACT, UPTO, Offer, Unreadable
from policy.quoting import printable
from signerd.drafting.unpaid_requests import Answer, Failure


class Quote(NamedTuple):
    chain_id: int
    symbol: str
    address: Address
    cost: Money
    is_ceiling: bool = False


def payable_by_agents(policy: Policy) -> set[tuple[int, str]]:
    """Each chain id and symbol in which some agent may pay."""
    kinds = {(agent.networks, agent.assets) for agent in policy.agents.values()}
    return {(chain_id, symbol) for networks, assets in kinds for chain_id in networks for symbol in assets}


def quotes_of(
    answer: Answer,
    policy: Policy,
    payable: Collection[tuple[int, str]],
    pinned: Collection[Address],
    schemes: Collection[str] = (EXACT,),
) -> list[Quote] | Failure:
    """One for each network: the cheapest at a pinned address, or else the cheapest.

    Those that no agent may pay are left out, unless there are no others.
    """
    if isinstance(answer, Failure):
        return answer
    if not answer.challenge.offers:
        return Failure("cannot_pay", "It asks for a sign-in, and offers no way to pay.", 402)
    read = [_quote(offer, policy, schemes) for offer in answer.challenge.offers]
    if not (quotes := [each for each in read if isinstance(each, Quote)]):
        return Failure("cannot_pay", " ".join(list(dict.fromkeys(map(str, read)))[:3]), 402)
    best: dict[int, Quote] = {}
    usable = [quote for quote in quotes if (quote.chain_id, quote.symbol) in payable] or quotes
    for quote in sorted(usable, key=lambda quote: (quote.address not in pinned, quote.cost)):
        best.setdefault(quote.chain_id, quote)
    return list(best.values())


def quotes_or_ceilings(
    answer: Answer,
    policy: Policy,
    payable: Collection[tuple[int, str]],
    pinned: Collection[Address],
    schemes: Collection[str],
) -> list[Quote] | Failure:
    """The same, but in `upto` as well where the seller has nothing else that an agent could pay."""
    allowed = quotes_of(answer, policy, payable, pinned, schemes)
    if isinstance(allowed, list) and not out_of_reach(allowed, payable):
        return allowed
    wider = quotes_of(answer, policy, payable, pinned, {*schemes, UPTO})
    return allowed if isinstance(allowed, list) and isinstance(wider, list) and out_of_reach(wider, payable) else wider


def out_of_reach(quotes: Sequence[Quote], payable: Collection[tuple[int, str]]) -> str | None:
    if not payable or any((quote.chain_id, quote.symbol) in payable for quote in quotes):
        return None
    wanted = ", ".join(f"{quote.symbol} on {network_name(quote.chain_id)}" for quote in quotes)
    return f"It takes {wanted}, which no agent's `networks` and `assets` allow."


def _quote(offer: Offer | Unreadable, policy: Policy, schemes: Collection[str]) -> Quote | str:
    if isinstance(offer, Unreadable):
        return printable(offer.denial.message, 400)
    if offer.scheme not in schemes:
        fix = " To allow it: signerd payee add URL --upto" * (offer.scheme == UPTO)
        return f'The offer\'s scheme is "{offer.scheme}", which a payee has to list in `schemes`.{fix}'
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
    return Quote(offer.chain_id, asset.symbol, offer.payee, cost, offer.scheme == UPTO)
