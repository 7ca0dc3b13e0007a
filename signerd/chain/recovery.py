"""What a node can tell `cancel`, `sweep`, `fund`, `permit` and `agent rotate`. The gate signs for all of them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

from policy.address import Address
from policy.assets import BUILT_IN, Asset, network_name
from policy.freezes import Freeze
from signerd.chain.balances import advice
from signerd.chain.batches import batched, grouped
from signerd.chain.errors import NodeError
from signerd.chain.node import STALE_HEAD, Block, Node
from signerd.chain.token import Token, has_metering
from signerd.core import freezes, transfers
from signerd.core.accounts import account
from signerd.core.balances import Obstacle
from signerd.core.covers import Allowance
from signerd.core.holdings import Place
from signerd.core.payments import Payment
from signerd.core.schemes import SCHEMES
from signerd.core.schemes.eip3009 import Eip3009
from signerd.core.store.transaction import Store
from signerd.queries.owed import promised
from signerd.settings.chain import ChainSettings
from signerd.text.values import iso

_MOST_TURNS = 1000  # that a restored store may have forgotten


class Sweepable(NamedTuple):
    amount: int
    obstacles: list[str]  # why the token may refuse the sweep, and what can still be done


class Funds(NamedTuple):
    balance: int
    owed: int  # under nonces that were unspent at that balance's block
    obstacles: list[Obstacle]


class Route(NamedTuple):
    """From one of signerd's wallets to another."""

    turn: int  # the first that is unspent: see `transfers.nonce_of`
    signed: int  # the largest amount under it that can still be mined


class Reading(NamedTuple):
    funds: dict[Address, Funds]
    routes: dict[tuple[Address, Address], Route]
    warnings: list[str]


def still_spendable(store: Store, agent: str, nodes: Mapping[int, ChainSettings]) -> tuple[list[Payment], list[str]]:
    """One payment for each nonce that is worth cancelling, the longest-lived first, and warnings."""
    with store.read() as tx:
        found = account(tx, agent)
        signed = freezes.spendable(tx, [Freeze("agent", found.name)])
        policy = store.checked_policy(tx)
    assets = BUILT_IN if isinstance(policy, str) else policy.assets
    tokens: dict[tuple[int, Address, Address, str], dict[str, Payment]] = defaultdict(dict)
    for payment in sorted(signed, key=lambda each: each.cost):
        tokens[payment.chain_id, payment.asset, payment.wallet, payment.scheme][payment.nonce] = payment
    spendable, warnings = [], []
    for (chain_id, asset, wallet, scheme), by_nonce in tokens.items():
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
            f"{network_name(asset.chain_id)}: The address {payee} is blacklisted by the issuer of "
            f"{asset.symbol}, so no sweep to it can be mined. Pin another in the policy, and sweep again."
        )
    return Sweepable(amount, obstacles)


def read_allowance(wallet: Address, asset: Asset, settings: ChainSettings, now: int) -> Allowance:
    with closing(Node(asset.chain_id, settings, hurried=True)) as node:
        try:
            block = node.start(now).number
            (found,) = Token(node, asset.address).allowances([wallet], block)
            return found if has_metering(node, block) else found._replace(permit_nonce=None)
        except NodeError as error:
            raise NodeError(f"{network_name(asset.chain_id)}: {error}") from error


def read_funds(
    store: Store,
    settings: ChainSettings,
    asset: Asset,
    wallets: Sequence[Address],
    routes: Sequence[tuple[Address, Address]],
) -> Reading:
    """All at one block. So a transfer is either in its payee's balance, or its turn is still the one to sign under."""
    with store.read() as tx:
        now, promises, last = tx.wall, promised(tx, asset, wallets), transfers.last_turns(tx, asset)
    name, funds, owed = network_name(asset.chain_id), dict[Address, Funds](), Counter[Address]()
    with closing(Node(asset.chain_id, settings)) as node:
        try:
            head, token = node.start(now), Token(node, asset.address)
            for group in grouped(promises, lambda each: each.scheme):
                spent = token.spent(SCHEMES[group[0].scheme], [each[1:] for each in group], head.number)
                for each, gone in zip(group, spent, strict=True):
                    owed[each.wallet] += 0 if gone else promises[each]
            for batch in batched(wallets):
                found = zip(token.balances(batch, head.number), _obstacles(token, batch, head.number), strict=True)
                funds |= {each: Funds(a, owed[each], b) for each, (a, b) in zip(batch, found, strict=True)}
            # From one before the last on record. A node that is behind then leads to a spent nonce, and not to a
            # second payment for a balance that it has not seen yet.
            turns = {route: max(last.get(route, 0) - 1, 0) for route in routes}
            open_routes = _first_unspent(store, token, asset, head, turns)
        except NodeError as error:
            raise NodeError(f"{name}: {error}") from error
    stale = f"{name}: The node's newest block is from {iso(head.timestamp * 1000)}, so the balances may be out of date."
    return Reading(funds, open_routes, [stale] if now - head.timestamp * 1000 > STALE_HEAD else [])


def _first_unspent(
    store: Store, token: Token, asset: Asset, head: Block, turns: dict[tuple[Address, Address], int]
) -> dict[tuple[Address, Address], Route]:
    found = {}
    for _ in range(_MOST_TURNS):
        asked = []
        with store.read() as tx:
            for (wallet, payee), turn in turns.items():
                nonce = transfers.nonce_of(tx, Place(asset.chain_id, asset.address, wallet), payee, turn)
                live = [int(each.amount) for each in transfers.under(tx, nonce) if each.valid_before * 1000 > tx.wall]
                found[wallet, payee] = Route(turn, max(live, default=0))
                asked.append((wallet, nonce))
        spent = [each for batch in batched(asked) for each in token.spent(Eip3009(), batch, head.number)]
        if not (turns := {route: turn + 1 for (route, turn), gone in zip(turns.items(), spent, strict=True) if gone}):
            return found
    raise NodeError("The node calls every nonce spent. Check that its url is right.")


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
