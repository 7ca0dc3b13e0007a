"""Checks each url of each network's node, and whether the wallets can pay there."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing

from policy.assets import Asset, network_name
from policy.window import format_duration
from signerd.chain.balances import advice, assessed
from signerd.chain.batches import grouped
from signerd.chain.errors import NodeError
from signerd.chain.node import STALE_HEAD, Node
from signerd.chain.positions import watched
from signerd.chain.token import Token
from signerd.core.balances import Seen
from signerd.core.holdings import Place
from signerd.core.transfers import TREASURY_ALARMED
from signerd.doctor.diagnosis import Diagnosis
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.queries.payments import paces
from signerd.settings.chain import ChainSettings, by_chain_id


def check_chains(home: Home) -> Iterator[Diagnosis]:
    try:
        nodes = by_chain_id(home.settings().chains)
    except SignerdError as error:
        yield Diagnosis("chain", "problem", str(error))
        return
    for chain_id, settings in nodes.items():
        name, working = network_name(chain_id), []
        for url in settings.url:
            with closing(Node(chain_id, settings.model_copy(update={"url": (url,)}), hurried=True)) as node:
                if trouble := _trouble(node):
                    yield Diagnosis("chain", "warning", f"{name}: {trouble}")
                else:
                    working.append(url)
                    yield Diagnosis("chain", "ok", f"{name}: {node.name} answers")
        if working:
            usable, assets = settings.model_copy(update={"url": tuple(working)}), _in_use(home, chain_id)
            yield from _tokens(chain_id, usable, assets)
            yield from _funds(home, chain_id, usable, assets) if assets else ()


def _trouble(node: Node) -> str | None:
    try:
        node.final(head := node.head())
    except NodeError as error:
        return f"{error} Payments do not need a node, but the theft alarm does."
    if (time.time() - head.timestamp) * 1000 > STALE_HEAD:
        return f"{node.name} is over {format_duration(STALE_HEAD)} behind. Add another url in signerd.toml."
    return None


def _in_use(home: Home, chain_id: int) -> dict[Place, Asset]:
    try:
        with closing(home.open_store(lenient=True)) as store, store.read() as tx:
            wallets = {each.wallet.address for each in tx.registry.accounts.values() if each.removed_at is None}
            return {place: asset for place, asset in watched(tx, chain_id).items() if place.wallet in wallets}
    except SignerdError:
        return {}  # the checks of the store and the policy say why


def _tokens(chain_id: int, settings: ChainSettings, assets: Mapping[Place, Asset]) -> Iterator[Diagnosis]:
    name, found = network_name(chain_id), []
    with closing(Node(chain_id, settings)) as node:
        try:
            for group in grouped(assets, lambda place: place.asset):
                listed = Token(node, group[0].asset).obstacles([place.wallet for place in group], node.head().number)
                for place, obstacles in zip(group, listed, strict=True):
                    found += [advice(each, place.wallet, assets[place].symbol) for each in obstacles]
        except NodeError as error:
            yield Diagnosis("token", "warning", f"{name}: The token's state was not checked. {error}")
        else:
            if assets and not found:
                yield Diagnosis("token", "ok", f"{name}: no token is paused, and no wallet is blacklisted or has code")
    for message in dict.fromkeys(found):
        yield Diagnosis("token", "problem", f"{name}: {message}")


def _funds(home: Home, chain_id: int, settings: ChainSettings, assets: Mapping[Place, Asset]) -> Iterator[Diagnosis]:
    name, held = network_name(chain_id), dict[Place, int]()
    try:
        with closing(Node(chain_id, settings)) as node:
            for group in grouped(assets, lambda place: place.asset):
                read = Token(node, group[0].asset).balances([place.wallet for place in group], node.head().number)
                held.update(zip(group, read, strict=True))
        with closing(home.open_store(lenient=True)) as store, store.read() as tx:
            pace = paces(tx)
            seen = (
                Seen(p, a.symbol, a.decimals, held[p], tx.wall, None, [], pace.get(p, 0)) for p, a in assets.items()
            )
            found, robbed = assessed(tx, seen).values(), tx.registry.treasury in tx.registry.alarmed
    except SignerdError as error:
        yield Diagnosis("wallet", "warning", f"{name}: The balances were not checked. {error}")
        return
    if robbed:
        yield Diagnosis("wallet", "warning", TREASURY_ALARMED)
    low = [each for each in found if each.is_low or (each.spenders and not each.value)]
    yield from (Diagnosis("wallet", "warning", each.warning) for each in low if each.warning)
    if not low:
        yield Diagnosis("wallet", "ok", f"{name}: no wallet is empty, or about to run dry")
