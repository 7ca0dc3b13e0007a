"""What a node can tell `cancel` and `sweep`. The gate signs both."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager

from policy.address import Address
from policy.assets import Asset, network_name
from policy.freezes import Freeze
from signerd.admin import freezes
from signerd.admin.accounts import account
from signerd.chain.node import Node, NodeError
from signerd.chain.token import Token
from signerd.settings.chain import ChainSettings
from signerd.store.payments import Payment
from signerd.store.transaction import Store


def still_spendable(store: Store, agent: str, nodes: Mapping[int, ChainSettings]) -> tuple[list[Payment], list[str]]:
    """One payment for each nonce that is worth cancelling, the longest-lived first, and warnings."""
    with store.read() as tx:
        signed = freezes.spendable(tx, [Freeze("agent", account(tx, agent).name)])
    tokens: dict[tuple[int, Address], dict[str, Payment]] = defaultdict(dict)
    for payment in signed:
        tokens[payment.chain_id, payment.asset][payment.nonce] = payment
    found, warnings = [], []
    for (chain_id, asset), by_nonce in tokens.items():
        spent = [False] * len(by_nonce)
        if chain_id in nodes:
            try:
                with _token(chain_id, nodes[chain_id], asset) as (token, block):
                    spent = token.spent([(each.wallet, each.nonce) for each in by_nonce.values()], block)
            except NodeError as error:
                warnings.append(f"{error} Cancelling a payment that has settled already will revert, and do no harm.")
        found += [payment for payment, gone in zip(by_nonce.values(), spent, strict=True) if not gone]
    return sorted(found, key=lambda payment: -payment.valid_before), warnings


def balance_of(wallet: Address, asset: Asset, settings: ChainSettings) -> int:
    with _token(asset.chain_id, settings, asset.address) as (token, block):
        return token.balances([wallet], block)[0]


@contextmanager
def _token(chain_id: int, settings: ChainSettings, asset: Address) -> Iterator[tuple[Token, int]]:
    """With the number of the newest block."""
    with closing(Node(chain_id, settings)) as node:
        try:
            node.check_network()
            yield Token(node, asset), node.head().number
        except NodeError as error:
            raise NodeError(f"{network_name(chain_id)}: {error}") from error
