"""What a node can tell `cancel` and `sweep`. Both work without one, and the gate signs both."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

from policy.address import Address
from policy.assets import BUILT_IN, Asset, network_name
from policy.freezes import Freeze
from signerd.chain.balances import advice
from signerd.chain.errors import NodeError
from signerd.chain.node import Node
from signerd.chain.token import Token
from signerd.core import freezes
from signerd.core.accounts import account
from signerd.core.balances import Obstacle
from signerd.core.payments import Payment
from signerd.core.schemes import SCHEMES
from signerd.core.store.transaction import Store
from signerd.settings.chain import ChainSettings


class Sweepable(NamedTuple):
    amount: int
    obstacles: list[str]  # why the token may refuse the sweep, and what can still be done


def still_spendable(store: Store, agent: str, nodes: Mapping[int, ChainSettings]) -> tuple[list[Payment], list[str]]:
    """One payment for each nonce that is worth cancelling, the longest-lived first, and warnings."""
    with store.read() as tx:
        found = account(tx, agent)
        signed = freezes.spendable(tx, [Freeze("agent", found.name)])
        policy = store.checked_policy(tx)
    assets, wallet = BUILT_IN if isinstance(policy, str) else policy.assets, found.wallet.address
    tokens: dict[tuple[int, Address, str], dict[str, Payment]] = defaultdict(dict)
    for payment in sorted(signed, key=lambda each: each.cost):
        tokens[payment.chain_id, payment.asset, payment.scheme][payment.nonce] = payment
    spendable, warnings = [], []
    for (chain_id, asset, scheme), by_nonce in tokens.items():
        spent = [False] * len(by_nonce)
        if chain_id in nodes:
            try:
                with _token(chain_id, nodes[chain_id], asset, now=tx.wall) as (token, block):
                    spent = token.spent(SCHEMES[scheme], [(wallet, nonce) for nonce in by_nonce], block)
                    symbol = known.symbol if (known := assets.get((chain_id, asset))) else asset
                    warnings += _explained(chain_id, _obstacles(token, [wallet], block)[0], wallet, symbol)
            except NodeError as error:
                warnings.append(f"{error} Cancelling a payment that has settled already will revert, and do no harm.")
        spendable += [payment for payment, gone in zip(by_nonce.values(), spent, strict=True) if not gone]
    return sorted(spendable, key=lambda payment: -payment.valid_before), warnings


def sweepable(wallet: Address, payee: Address, asset: Asset, settings: ChainSettings, now: int) -> Sweepable:
    with _token(asset.chain_id, settings, asset.address, now) as (token, block):
        (amount,) = token.balances([wallet], block)
        own, of_payee = _obstacles(token, [wallet, payee], block)
    obstacles = _explained(asset.chain_id, own, wallet, asset.symbol)
    if "blacklisted" in of_payee:
        obstacles.append(
            f"{network_name(asset.chain_id)}: The recovery address {payee} is blacklisted by the issuer of "
            f"{asset.symbol}, so no sweep to it can be mined. Pin another in the policy, and sweep again."
        )
    return Sweepable(amount, obstacles)


def _obstacles(token: Token, addresses: Sequence[Address], block: int) -> list[list[Obstacle]]:
    with suppress(NodeError):  # a node that cannot tell must not stand in the way
        return token.obstacles(addresses, block)
    return [[] for _ in addresses]


def _explained(chain_id: int, obstacles: list[Obstacle], wallet: Address, symbol: str) -> list[str]:
    return [f"{network_name(chain_id)}: {advice(each, wallet, symbol)}" for each in obstacles]


@contextmanager
def _token(chain_id: int, settings: ChainSettings, asset: Address, now: int) -> Iterator[tuple[Token, int]]:
    """With the number of the newest block."""
    with closing(Node(chain_id, settings, hurried=True)) as node:
        try:
            yield Token(node, asset), node.start(now).number
        except NodeError as error:
            raise NodeError(f"{network_name(chain_id)}: {error}") from error
