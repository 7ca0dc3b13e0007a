"""What each wallet needs, and the transfers that would give it that. Nothing here signs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from policy import rules
from policy.address import Address
from policy.assets import Asset, network_name
from policy.model import Agent, Policy
from policy.money import UNIT, Money
from signerd.chain.alarm import TheftAlarm
from signerd.chain.balances import advice, allowed_in, unfrozen
from signerd.chain.errors import NodeError
from signerd.chain.node import Node
from signerd.chain.recovery import Funds, read_funds
from signerd.core.store.transaction import Store, Transaction
from signerd.core.transfers import Move
from signerd.settings.chain import ChainSettings
from signerd.text.values import tokens

Skipped = Literal["frozen", "alarm", "blocked"]


@dataclass
class Line:
    """One token in one wallet. Amounts are in base units."""

    wallet: Address
    asset: Asset
    agents: list[str] = field(default_factory=list)
    wanted: int = 0
    skipped: Skipped | None = None
    balance: int | None = None  # unknown without a node
    owed: int = 0  # to sellers, who have signatures for it
    inherited: int = 0  # from retired wallets
    signed: int = 0  # by the treasury, and not yet mined
    turn: int = 0

    @property
    def shortfall(self) -> int:
        return 0 if self.skipped else max(self.wanted + self.owed - (self.balance or 0) - self.inherited, 0)

    @property
    def needs(self) -> int:
        return max(self.shortfall - self.signed, 0)


class Retired(NamedTuple):
    move: Move  # of what can leave now, which may be nothing
    kept: int  # for its unfinished purchases


@dataclass
class Plan:
    treasury: Address | None
    lines: list[Line] = field(default_factory=list)
    retired: list[Retired] = field(default_factory=list)
    in_treasury: dict[Asset, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def moves(self) -> tuple[list[Move], list[str]]:
        """The transfers to sign, and why they are not enough. If the treasury is short, the emptiest come first."""
        moves, problems = [each.move for each in self.retired if each.move.amount], []
        for asset in dict.fromkeys(line.asset for line in self.lines if line.shortfall):
            wanting = [line for line in self.lines if line.asset == asset and line.shortfall]
            network = network_name(asset.chain_id)
            if self.treasury is None:
                return moves, ["This signer has no treasury to fund wallets from. To make one: signerd treasury add"]
            if asset not in self.in_treasury:
                problems.append(f"No node has told the balances on {network}, so no wallet is funded there.")
                continue
            left = self.in_treasury[asset]
            left += sum(each.amount for each in moves if (each.asset, each.payee) == (asset, self.treasury))
            if (lacking := sum(line.shortfall for line in wanting) - left) > 0:
                problems.append(
                    f"The treasury cannot fund every wallet. Send {tokens(lacking, asset.decimals)} {asset.symbol} "
                    f"on {network} to {self.treasury}, and run this again."
                )
            for line in sorted(wanting, key=lambda each: -each.shortfall / (each.wanted + each.owed)):
                if line.shortfall <= left:
                    left -= line.shortfall
                    moves.append(Move("funding", asset, self.treasury, line.wallet, line.shortfall, line.turn, True))
        return moves, problems


def look_for_theft(store: Store, nodes: Mapping[int, ChainSettings]) -> list[str]:
    """Returns warnings. A robbed wallet looks like one in need, and the daemon may be down or between two looks."""
    warnings: list[str] = []
    for chain_id, settings in nodes.items():
        with closing(Node(chain_id, settings)) as node:
            (alarm := TheftAlarm(store, node, settings, warnings.append)).look()
        warnings += [f"{network_name(chain_id)}: The theft alarm may have missed something. {e}" for e in alarm.errors]
    return warnings


def plan(
    store: Store,
    nodes: Mapping[int, ChainSettings],
    days: int,
    agents: Collection[str] = (),
    chain_id: int | None = None,
    token: str | None = None,
) -> Plan:
    """For the wallets of these agents, or of all. Each is funded on its first network, unless one is given."""
    with store.read() as tx:
        registry, assets = tx.registry, tx.policy.assets.values()
        made = Plan(registry.treasury, _lines(tx, days, agents, chain_id, token))
        chosen = [each for each in registry.accounts.values() if not agents or each.name in agents]
        free = set(unfrozen(tx, [each.name for each in chosen]))
        retired = [wallet for each in chosen if each.name in free for wallet in each.retired]
        retired += () if agents else registry.treasuries[:-1]
    heirs = {each: heir for each in retired if (heir := registry.successor(each)) and heir not in registry.alarmed}
    for asset in assets:
        lines = [line for line in made.lines if line.asset == asset]
        network = network_name(asset.chain_id)
        if asset.chain_id not in nodes:
            made.warnings += [f"{network} has no node, so its wallets are taken to be empty."] if lines else []
        elif lines or (heirs and chain_id in (None, asset.chain_id)):
            try:
                _read_into(made, store, nodes[asset.chain_id], asset, lines, heirs)
            except NodeError as error:
                made.failures.append(str(error))
    for wallet in dict.fromkeys(line.wallet for line in made.lines if line.skipped == "alarm"):
        made.warnings.append(
            f"Wallet {wallet} is under a theft alarm, and is not funded. Give its agents new keys with `signerd agent "
            f"rotate`. If the alarm was false: signerd alarm clear {wallet}"
        )
    return made


def leftovers(store: Store, nodes: Mapping[int, ChainSettings], wallet: Address, heir: Address) -> Plan:
    """What one retired wallet holds, on every network that has a node."""
    made = Plan(None)
    with store.read() as tx:
        assets = [each for each in tx.policy.assets.values() if each.chain_id in nodes]
    for asset in assets:
        try:
            _read_into(made, store, nodes[asset.chain_id], asset, [], {wallet: heir})
        except NodeError as error:
            made.failures.append(str(error))
    made.retired = [each._replace(move=each.move._replace(routine=False)) for each in made.retired]
    return made


def wanted_by_agent(policy: Policy, agents: Iterable[Agent], days: int) -> dict[str, Money]:
    """What each may spend in that time. A limit that several share is divided in proportion to their own.

    None gets less than its largest payment, or its wallet could never make one.
    """
    by_name = {agent.name: agent for agent in agents}
    own = {
        name: allowed_in(each.budgets, days) + allowed_in(each.approval.budgets, days) for name, each in by_name.items()
    }
    wanted = dict(own)
    largest = {name: min(each.max_payment, own[name]) for name, each in by_name.items()}
    groups = [(team.budgets, team.agents & wanted.keys(), team.max_payment) for team in policy.teams.values()]
    for limits, members, cap in [*groups, (policy.budgets, set(wanted), None)]:
        together, limit = sum(wanted[name] for name in members), allowed_in(limits, days)
        for name in members:
            largest[name] = min(largest[name], cap or largest[name], *limits.values())
            if limits and limit < together:
                wanted[name] = max(wanted[name] * limit // together, min(largest[name], wanted[name]))
    return wanted


def _lines(tx: Transaction, days: int, names: Collection[str], chain_id: int | None, token: str | None) -> list[Line]:
    registry, policy = tx.registry, tx.policy
    living = (name for name, each in registry.accounts.items() if each.removed_at is None)
    active = [agent for name in living if isinstance(agent := rules.standing(policy, name, tx.now), Agent)]
    wanted, free = wanted_by_agent(policy, active, days), set(unfrozen(tx, [agent.name for agent in active]))
    chosen = {registry.accounts[name].wallet.address for name in names}
    sharing: dict[tuple[Address, Asset], list[str]] = defaultdict(list)
    for agent in active:
        wallet = registry.accounts[agent.name].wallet.address
        if (not names or wallet in chosen) and (asset := _asset_of(policy, agent, chain_id, token)):
            sharing[wallet, asset].append(agent.name)
    lines = []
    for (wallet, asset), agents in sharing.items():
        # An agent can freeze itself, and must not starve those that share its wallet.
        money = sum(wanted[name] for name in agents if name in free)
        skipped: Skipped | None = "alarm" if wallet in registry.alarmed else None if free & {*agents} else "frozen"
        lines.append(Line(wallet, asset, agents, money * 10**asset.decimals // UNIT, skipped))
    return lines


def _asset_of(policy: Policy, agent: Agent, chain_id: int | None, token: str | None) -> Asset | None:
    payable = [
        asset
        for asset in policy.assets.values()
        if asset.chain_id in agent.networks and asset.symbol in agent.assets and asset.currency == policy.currency
        if chain_id in (None, asset.chain_id)
        if token is None or token.strip().lower() in (asset.symbol.lower(), asset.address.lower())
    ]
    return min(payable, key=lambda each: (agent.networks.index(each.chain_id), each.symbol != "USDC"), default=None)


def _read_into(
    made: Plan, store: Store, node: ChainSettings, asset: Asset, lines: list[Line], heirs: Mapping[Address, Address]
) -> None:
    source = made.treasury if lines else None
    routes = [*heirs.items(), *((source, line.wallet) for line in lines if source)]
    wallets = [*heirs, *(line.wallet for line in lines), *([source] if source else [])]
    found = read_funds(store, node, asset, wallets, routes)
    made.warnings += found.warnings

    def is_blocked(wallet: Address, funds: Funds) -> bool:
        made.warnings += [
            f"{network_name(asset.chain_id)}: {advice(each, wallet, asset.symbol)}" for each in funds.obstacles
        ]
        return bool(funds.obstacles)

    if source:
        is_blocked(source, found.funds[source])
        made.in_treasury[asset] = found.funds[source].balance
    inherited: dict[Address, int] = defaultdict(int)
    for wallet, heir in heirs.items():
        if (funds := found.funds[wallet]).balance:
            free = max(funds.balance - funds.owed, 0)
            # One with code is still worth a try, since a thief may have put that there.
            if is_blocked(wallet, funds) and funds.obstacles != ["code"]:
                continue
            inherited[heir] += free
            move = Move("rotation", asset, wallet, heir, free, found.routes[wallet, heir].turn, routine=True)
            made.retired.append(Retired(move, funds.balance - free))
    for line in lines:
        funds = found.funds[line.wallet]
        line.balance, line.owed, line.inherited = funds.balance, funds.owed, inherited[line.wallet]
        if is_blocked(line.wallet, funds):
            line.skipped = line.skipped or "blocked"
        if source:
            line.turn, line.signed = found.routes[source, line.wallet]
