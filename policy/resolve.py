"""Ties the tables of a policy file together: fills in defaults, resolves names, and checks what spans several keys."""

import hashlib
import re
from collections.abc import Iterable
from typing import Any

from policy.address import ZERO_ADDRESS, Address
from policy.assets import BUILT_IN, NETWORKS, Asset, network_name
from policy.descriptions import PLACES, Description, check_description
from policy.document import MAX_PROBLEMS, Key, Problem
from policy.fields import MAX_PRICES
from policy.model import (
    AGENT_NAME,
    Agent,
    ApprovalTerms,
    CustomerLimits,
    Limits,
    Payee,
    PriceJump,
    Probing,
    Risk,
    Structuring,
    Team,
)
from policy.money import format_money
from policy.origin import Origin
from policy.prices import Price, check_listable, parse_pattern
from policy.quoting import did_you_mean, quote
from policy.schema import (
    AgentTable,
    AssetTable,
    CustomersTable,
    PayeeTable,
    PolicyFile,
    RiskTable,
    RouteTable,
    TeamTable,
)

MAX_GRANTS = 2_000_000  # payees, summed over the agents' different lists

_NAME = re.compile(r"\w[\w .-]{0,252}(?<! )")


class Resolver:
    """Its tables are good for use only when it has no problems."""

    def __init__(self, file: PolicyFile) -> None:
        self.problems: list[Problem] = []
        self.assets = dict(BUILT_IN)
        self.payees: dict[str, Payee] = {}
        self.pins: dict[Origin, Payee] = {}
        self.agents: dict[str, Agent] = {}
        self.teams: dict[str, Team] = {}
        self._file = file
        self._ceilings: dict[str, frozenset[str] | None] = {}
        self._members: dict[str, set[str]] = {name: set() for name in file.teams}
        self._narrowed: dict[tuple[frozenset[str], str], frozenset[str]] = {}
        self._categories: dict[str, set[str]] = {}
        self._lists: dict[frozenset[str], frozenset[str]] = {}
        self._grants = 0

        for name, asset in file.assets.items():
            self._add_asset(name, asset)
        self._contracts = {asset.address: asset.symbol for asset in self.assets.values()}
        self._chains = {*NETWORKS.values(), *(asset.chain_id for asset in self.assets.values())}
        self._symbols = {asset.symbol: asset.currency for asset in self.assets.values()}
        if file.recovery_address:
            self._check_receiver(("recovery_address",), file.recovery_address)
        for name, payee in file.payees.items():
            self._add_payee(name, payee)
        self._everyone = frozenset(self.payees)
        self._check_names(("defaults",), file.defaults)
        for name, team in file.teams.items():
            self._check_team(name, team)
        for name, agent in file.agents.items():
            self._add_agent(name, agent)
        for name, team in file.teams.items():
            members = frozenset(self._members[name])
            digest = hashlib.sha256(" ".join(sorted(members)).encode()).hexdigest()[:32]
            ceiling = self._ceilings[name]
            self.teams[name] = Team(name, members, digest, ceiling, team.max_payment, team.budgets, team.labels)

    def _problem(self, key: Key, message: str) -> None:
        self.problems.append(Problem(key, message))

    def _unknown(self, key: Key, kind: str, name: str, known: Iterable[str], fix: str) -> None:
        guess = did_you_mean(name, known) if len(self.problems) < MAX_PROBLEMS else ""
        self._problem(key, f"{quote(name)} is an unknown {kind}.{guess} {fix}")

    def _check_name(self, key: Key) -> None:
        if not _NAME.fullmatch(key[-1]):
            self._problem(key, "This cannot be a name. Use up to 253 letters, digits, dots, dashes and underscores.")

    def _check_receiver(self, key: Key, address: Address) -> None:
        if address == ZERO_ADDRESS:
            self._problem(key, "Money sent to the zero address is lost. Write the receiver's own address.")
        elif symbol := self._contracts.get(address):
            self._problem(
                key,
                f"{address} is the {symbol} token contract: money sent there is lost. Write the receiver's address.",
            )

    def _add_asset(self, name: str, table: AssetTable) -> None:
        key = ("assets", name)
        self._check_name(key)
        place = (table.network, table.contract)
        symbol = table.symbol or name.upper()
        if known := self.assets.get(place):
            how = "built in" if place in BUILT_IN else "already declared"
            self._problem((*key, "contract"), f"This contract is {how}, as {known.symbol}. Remove this declaration.")
        elif table.contract == ZERO_ADDRESS:
            self._problem((*key, "contract"), "The zero address is not a token. Write the token's contract.")
        elif any(each.symbol == symbol and each.currency != table.currency for each in self.assets.values()):
            self._problem(
                (*key, "currency"), f"{quote(symbol)} is already an asset in another currency. Rename this one."
            )
        else:
            self.assets[place] = Asset(
                *place, symbol, table.eip712_name, table.eip712_version, table.decimals, table.currency
            )

    def _add_payee(self, name: str, table: PayeeTable) -> None:
        key = ("payees", name)
        self._check_name(key)
        keys: dict[str, Any] = dict(table, routes=self._descriptions((*key, "routes"), table.routes))
        if overrides := {*keys.pop("overrides")}:
            keys["prices"] = tuple(Price(each.pattern, each.cap, each.pattern in overrides) for each in table.prices)
            priced = {each.pattern for each in table.prices}
            for pattern in sorted(overrides - priced):
                self._unknown((*key, "overrides"), "route", pattern, priced, "Give it a price under `prices`.")
        payee = Payee(name, **keys)
        for price in payee.prices if payee.unlisted != "allow" else ():
            try:
                check_listable(price.pattern)
            except ValueError as error:
                self._problem((*key, "prices"), str(error))
        self.payees[name] = payee
        if (first := self.pins.setdefault(payee.origin, payee)) is not payee:
            message = (
                f"{payee.origin} is pinned twice: also by {quote(first.name)}. List all its addresses in one pay_to."
            )
            self._problem((*key, "origin"), message)
        if payee.pay_to is None and not payee.budgets:
            message = 'pay_to = "any" needs a budget of its own. Add budgets = { "24h" = "1.00" } to this payee.'
            self._problem((*key, "pay_to"), message)
        for address in sorted(payee.pay_to or ()):
            self._check_receiver((*key, "pay_to"), address)
        if payee.category:
            self._categories.setdefault(payee.category, set()).add(name)

    def _descriptions(self, key: Key, tables: dict[str, RouteTable]) -> dict[str, Description]:
        if len(tables) > MAX_PRICES:
            self._problem(key, f"There are {len(tables)} entries. Keep at most {MAX_PRICES}.")
            return {}
        found: dict[str, Description] = {}
        for text, table in tables.items():
            inputs = tuple(each for place in PLACES for each in getattr(table, place))
            try:
                if (pattern := parse_pattern(text)) in found:
                    raise ValueError("An earlier entry means the same. Keep one of them.")
                found[pattern] = Description(table.about, inputs, table.endpoint)
                check_description(pattern, found[pattern])
            except ValueError as error:
                self._problem((*key, text), str(error))
        return found

    def _check_names(self, key: Key, table: AgentTable) -> None:
        """Checks what one table says itself, so that a mistake in [defaults] is reported once, and there."""
        self._check_payees((*key, "payees"), table.payees)
        if table.team is not None and table.team not in self._file.teams:
            self._unknown((*key, "team"), "team", table.team, self._file.teams, "Add [teams.NAME], or remove this.")
        seen = set()
        for name in table.category_budgets:
            self._check_category((*key, "category_budgets", name), category := name.strip().lower())
            if category in seen:
                self._problem((*key, "category_budgets", name), "An earlier entry means the same. Keep one of them.")
            seen.add(category)
        for chain_id in sorted({*(table.networks or ())} - self._chains):
            message = f"{network_name(chain_id)} is an unknown network. Check the id, or declare an asset on it."
            self._problem((*key, "networks"), message)
        if "assets" in table.model_fields_set:
            self._check_assets((*key, "assets"), table.assets)
        if "customers" in table.model_fields_set:
            self._check_customers((*key, "customers"), table.customers)

    def _check_customers(self, key: Key, table: CustomersTable) -> None:
        if not table.budgets:
            self._problem((*key, "budgets"), 'Each customer needs a budget. Add budgets = { month = "20.00" } here.')
        for window, most in table.max_budgets.items():
            if most < table.budgets.get(window, 0):
                message = (
                    f"{format_money(most)} per {window} is below the {format_money(table.budgets[window])} that each "
                    "customer starts with. Lower budgets too."
                )
                self._problem((*key, "max_budgets"), message)

    def _check_payees(self, key: Key, entries: frozenset[str]) -> None:
        for entry in sorted(entries - self._everyone - {"*"}):
            if (category := _category(entry)) is None:
                self._unknown(key, "payee", entry, self.payees, "Pin it under [payees.NAME], or remove it.")
            else:
                self._check_category(key, category)

    def _check_team(self, name: str, table: TeamTable) -> None:
        key = ("teams", name)
        if not AGENT_NAME.match(name):
            self._problem(key, "This cannot name a team. Use a letter, then up to 63 letters, digits, _, . or -.")
        if table.defaults.team is not None:
            self._problem((*key, "defaults", "team"), "A team cannot put its agents in another. Remove this.")
        self._check_names((*key, "defaults"), table.defaults)
        self._check_payees((*key, "payees"), table.payees or frozenset())
        self._ceilings[name] = None if table.payees is None else self._payees_of((*key, "payees"), table.payees)

    def _check_category(self, key: Key, category: str) -> None:
        if category not in self._categories:
            self._unknown(key, "category", category, self._categories, "Give a payee that category, or remove it.")

    def _check_assets(self, key: Key, symbols: frozenset[str]) -> None:
        for symbol in sorted(symbols):
            if symbol not in self._symbols:
                self._unknown(
                    key, "asset", symbol, self._symbols, "Name it by symbol, or declare it under [assets.NAME]."
                )
            elif self._symbols[symbol] != self._file.currency:
                self._problem(
                    key,
                    f"{symbol} is in {self._symbols[symbol]}, but the policy's currency is {self._file.currency}, and"
                    f" signerd invents no exchange rate. Allow only assets in {self._file.currency}.",
                )

    def _add_agent(self, name: str, own: AgentTable) -> None:
        key = ("agents", name)
        if not AGENT_NAME.match(name):
            self._problem(key, "This cannot name an agent. Use a letter, then up to 63 letters, digits, _, . or -.")
        self._check_names(key, own)
        table, team_name = self._file.defaults, own.team or self._file.defaults.team
        team = self._file.teams.get(team_name or "")
        for layer in (team.defaults, own) if team else (own,):
            table = table.model_copy(update={field: getattr(layer, field) for field in layer.model_fields_set})
        payees = self._payees_of((*key, "payees"), table.payees)
        if team and team_name:
            self._members[team_name].add(name)
            payees = self._within_team((*key, "payees"), payees, team_name)
        if "assets" not in table.model_fields_set:
            self._check_assets((*key, "assets"), table.assets)
        for field, missing, example in (
            ("max_payment", table.max_payment is None, '"1.00"'),
            ("budgets", not table.budgets, '{ "24h" = "5.00" }'),
            ("networks", table.networks is None, '["base-sepolia"]'),
        ):
            if missing:
                self._problem(
                    (*key, field), f"Every agent needs this. Add {field} = {example} here or under [defaults]."
                )
        approval = table.approval
        category_budgets: dict[str, Limits] = {k.strip().lower(): v for k, v in table.category_budgets.items()}
        self.agents[name] = Agent(
            name=name,
            purpose=table.purpose,
            payees=payees,
            networks=table.networks or (),
            assets=table.assets,
            max_payment=table.max_payment or 0,
            budgets=table.budgets,
            payee_budgets=table.payee_budgets,
            category_budgets=category_budgets,
            approval=ApprovalTerms(
                approval.at,
                approval.expires_after,
                approval.max_payment,
                approval.budgets,
                approval.two_approvers_above,
            ),
            rate=table.rate,
            expires=table.expires,
            active=table.active,
            max_quote_age=table.max_quote_age,
            max_validity=table.max_validity,
            unknown_payee=table.unknown_payee,
            duplicates=table.duplicates,
            duplicates_within=table.duplicates_within,
            risk=_risk(table.risk),
            team=team_name,
            labels={**table.labels, **team.labels} if team else table.labels,
            customers=_customers(table.customers) if "customers" in table.model_fields_set else None,
        )

    def _within_team(self, key: Key, payees: frozenset[str], team: str) -> frozenset[str]:
        if (ceiling := self._ceilings[team]) is None:
            return payees
        if (payees, team) not in self._narrowed and self._grants <= MAX_GRANTS:
            self._narrowed[payees, team] = self._granted(key, payees & ceiling)
        return self._narrowed.get((payees, team), frozenset())

    def _payees_of(self, key: Key, entries: frozenset[str]) -> frozenset[str]:
        if "*" in entries:
            return self._everyone
        if entries not in self._lists and self._grants <= MAX_GRANTS:
            groups = (self._categories.get(_category(entry) or "", ()) for entry in entries)
            self._lists[entries] = self._granted(key, (entries & self._everyone).union(*groups))
        return self._lists.get(entries, frozenset())

    def _granted(self, key: Key, payees: frozenset[str]) -> frozenset[str]:
        self._grants += len(payees)
        if self._grants > MAX_GRANTS:
            message = f"The agents' different lists name over {MAX_GRANTS} payees in all. Let agents share lists."
            self._problem(key, message)
        return payees


def _category(entry: str) -> str | None:
    prefix, colon, name = entry.lower().partition(":")
    return name.strip() if colon and prefix.strip() == "category" else None


def _customers(table: CustomersTable) -> CustomerLimits:
    return CustomerLimits({**table.max_budgets, **table.budgets}, {**table.budgets, **table.max_budgets})


def _risk(table: RiskTable) -> Risk:
    return Risk(
        Structuring(**dict(table.structuring)),
        PriceJump(table.price_jump.action, table.price_jump.factor, table.price_jump.above),
        table.lookalike.action,
        Probing(table.probing.action, table.probing.denials, table.probing.within),
    )
