"""Every key that a policy file can hold, and the JSON Schema made from them."""

import json
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator

from policy import fields
from policy.money import UNIT
from policy.order import EXACT
from policy.window import MINUTE, SECOND, Window


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True)


class RouteTable(Table):
    """What the catalogue tells agents of a route. It allows nothing. An input is NAME = "[optional] TYPE"."""

    about: fields.About = ""
    """One line about the route."""
    path: fields.PathInputs = ()
    """A name and a type for each {id} and *, in order."""
    query: fields.QueryInputs = ()
    """The parameters of its query."""
    body: fields.BodyInputs = ()
    """The keys of its JSON body."""
    form: fields.FormInputs = ()
    """The fields of its form."""
    arguments: fields.ArgumentInputs = ()
    """The arguments of a TOOL."""
    endpoint: fields.Endpoint = ""
    """For a TOOL, the path of its MCP server, such as "/mcp"."""


class PayeeTable(Table):
    """A seller, pinned to the addresses that may be paid for its origin."""

    origin: fields.PinnedOrigin
    """Scheme, host and port, exactly. http is for loopback only."""
    pay_to: fields.PayTo
    """The seller's addresses, or "any" for one whose address rotates."""
    category: fields.Category | None = None
    """A group that agents can be allowed and given budgets for."""
    max_payment: fields.Amount | None = None
    """The most for one payment to this seller."""
    budgets: fields.Limits = Field(default_factory=dict)
    """The most for all agents together, to this seller."""
    prices: fields.Prices = ()
    """Lower caps for matching requests, such as "GET /v1/reports/*". The lowest match holds."""
    overrides: fields.Overrides = ()
    """Routes of `prices` whose price holds even where a wider pattern has a lower one."""
    unlisted: fields.Unlisted = "allow"
    """allow, ask or deny, for a request that matches none of `prices`. By default allow."""
    probes: fields.Probes = ()
    """What `signerd payee check` fetches, such as "GET /v1/reports/today". A body may follow the path."""
    sign_in: fields.Switch = False
    """true lets agents prove their wallet to this seller, by sign-in-with-x."""
    schemes: fields.Schemes = frozenset({EXACT})
    """The x402 schemes that it may be paid in: "exact", and "upto" for metered payments. By default "exact"."""
    about: fields.About = ""
    """One line about this seller, which the catalogue shows to agents."""
    routes: dict[str, RouteTable] = Field(default_factory=dict)
    route_lists: fields.RouteLists = ()
    """Where the seller lists its routes, such as "/openapi.json". `signerd payee check` compares them with `prices`."""
    skipped: fields.Skipped = ()
    """Routes of the seller that you chose not to pin, so that they are not reported as new. This denies nothing."""


class AssetTable(Table):
    """An EIP-3009 token beyond the built-in ones."""

    network: fields.Network
    """The network that the contract is on."""
    contract: fields.OneAddress
    """The token's address."""
    eip712_name: fields.DomainText
    """The name in the token's EIP-712 domain."""
    eip712_version: fields.DomainText
    """The version in the token's EIP-712 domain."""
    decimals: Annotated[int, fields.whole(0, 36)]
    """The token's decimals."""
    currency: fields.Currency
    """One token counts as one unit of this currency."""
    symbol: fields.Symbol | None = None
    """What agents' `assets` call it. By default, the name of this table."""


class ApprovalTable(Table):
    """When a person decides, and what approved payments may spend."""

    at: fields.Amount | None = None
    """At or above this amount, a person decides."""
    expires_after: fields.Duration = 15 * MINUTE
    """How long an approval lasts, answered or not. By default 15m."""
    max_payment: fields.Amount | None = None
    """Replaces the agent's max_payment for approved payments."""
    budgets: fields.Limits = Field(default_factory=dict)
    """Replace the agent's budgets for approved payments."""
    two_approvers_above: fields.Amount | None = None
    """Above this amount, two different people must approve in the console."""


class CustomersTable(Table):
    """The agent is a gateway: it pays only for a customer that it names, and each has budgets of its own."""

    budgets: fields.Limits = Field(default_factory=dict)
    """At least one is required. Each customer's, until the gateway sets others."""
    max_budgets: fields.Limits = Field(default_factory=dict)
    """The most that the gateway may set. By default, `budgets`."""


def _or_just_the_action(schema: dict[str, Any]) -> None:
    table = dict(schema)
    schema.clear()
    schema["anyOf"] = [fields.words("flag", "ask", "deny"), table]


class RiskRule(Table):
    model_config = ConfigDict(json_schema_extra=_or_just_the_action)

    action: fields.RiskAction = "flag"
    """flag, ask or deny."""

    @model_validator(mode="before")
    @classmethod
    def _from_word(cls, value: object) -> object:
        return value if isinstance(value, dict) else {"action": value}


class StructuringTable(RiskRule):
    """Payments to one payee that add up in a short time."""

    total: fields.Amount | None = None
    """The sum that sets it off. By default twice approval.at, and off without one."""
    within: fields.OneWindow = Window(10 * MINUTE)
    """The window. By default 10m."""
    agent_total: fields.Amount | None = None
    """For an agent with customers, where `total` is each customer's: the sum for all of them. By default off."""


class PriceJumpTable(RiskRule):
    """A price far above what the request has cost before."""

    factor: Annotated[int, fields.whole(2, 1_000_000)] = 5
    """How many times the usual price is a jump. By default 5."""
    above: fields.Amount = UNIT // 20
    """Payments up to this amount are never a jump. By default 0.05."""


class LookalikeTable(RiskRule):
    """An unknown origin or address that looks like a pinned one."""

    action: fields.RiskAction = "deny"
    """flag, ask or deny."""


class ProbingTable(RiskRule):
    """A payment that follows a run of denials."""

    denials: Annotated[int, fields.whole(1, 1000)] = 5
    """How many denials make a run. By default 5."""
    within: fields.Duration = 5 * MINUTE
    """How far back to count. By default 5m."""


class RiskTable(Table):
    """Each rule is an action, or a table of an action and its figures."""

    structuring: StructuringTable = Field(default_factory=StructuringTable)
    price_jump: PriceJumpTable = Field(default_factory=PriceJumpTable)
    lookalike: LookalikeTable = Field(default_factory=LookalikeTable)
    probing: ProbingTable = Field(default_factory=ProbingTable)


class AgentTable(Table):
    """What an agent may do. A key that it leaves out comes from [defaults]."""

    purpose: fields.Purpose = ""
    """What the money is for, as shown to approvers and reviewers."""
    payees: fields.PayeeNames = frozenset()
    """Names of payees, "category:NAME", or "*" for every pinned payee."""
    networks: fields.Networks | None = None
    """Required. Names such as "base", or "eip155:" and a chain id."""
    assets: fields.Symbols = frozenset({"USDC"})
    """Symbols of built-in or declared tokens. By default USDC."""
    max_payment: fields.Amount | None = None
    """Required. The most for one payment."""
    budgets: fields.Limits = Field(default_factory=dict)
    """At least one is required. The most in each window."""
    payee_budgets: fields.Limits = Field(default_factory=dict)
    """The most to any one seller."""
    category_budgets: dict[str, fields.Limits] = Field(default_factory=dict)
    """The most to all the sellers of a category."""
    approval: ApprovalTable = Field(default_factory=ApprovalTable)
    rate: fields.PaymentRate | None = None
    """The most payments in a window, such as "600/1m"."""
    expires: fields.Expiry | None = None
    """The last day on which the agent may pay, or the moment at which it stops."""
    active: fields.Switch = True
    """false denies everything."""
    max_quote_age: fields.Duration = 60 * SECOND
    """The oldest challenge that is paid. By default 60s."""
    max_validity: fields.Validity = 5 * MINUTE
    """How long a signature stays spendable. More than 6s; by default 5m."""
    unknown_payee: fields.UnknownPayee = "deny"
    """deny or ask, for an origin with no pin."""
    duplicates: fields.RiskAction = "flag"
    """flag, ask or deny, for the same purchase again under a new request id."""
    duplicates_within: fields.Duration = 5 * MINUTE
    """How soon a repeat is a duplicate. By default 5m."""
    risk: RiskTable = Field(default_factory=RiskTable)
    team: fields.TeamName | None = None
    """The one team that it is in."""
    labels: fields.Labels = Field(default_factory=dict)
    """Recorded with each of its payments, over any that a caller sends."""
    customers: CustomersTable = Field(default_factory=CustomersTable)


class TeamTable(Table):
    """Limits for several agents together. Each can only narrow what its agents may do."""

    budgets: fields.Limits = Field(default_factory=dict)
    """The most for all of its agents together."""
    payees: fields.PayeeNames | None = None
    """Its agents pay none but these: names, "category:NAME", or "*" for every pinned payee."""
    max_payment: fields.Amount | None = None
    """The most for one payment by any of its agents, approved or not."""
    labels: fields.Labels = Field(default_factory=dict)
    """Recorded with each payment of its agents, over any of their own."""
    defaults: AgentTable = Field(default_factory=AgentTable)
    """Keys for its agents, between [defaults] and their own."""


class PolicyFile(Table):
    """What AI agents may pay, to whom, and how much."""

    model_config = ConfigDict(title="signerd policy")

    currency: fields.Currency = "USD"
    """The currency of every amount. By default USD."""
    timezone: fields.Timezone = "UTC"
    """For calendar budgets and dates. By default UTC."""
    budgets: fields.Limits = Field(default_factory=dict)
    """The most for all agents together."""
    recovery_address: fields.OneAddress | None = None
    """The only address that `signerd sweep` sends to."""
    signer: fields.SignerName | None = None
    """In a signed policy: the signer that it is for."""
    serial: Annotated[int, fields.whole(0, 2**63 - 1)] | None = None
    """In a signed policy: a number above that of the policy in force."""
    assets: dict[str, AssetTable] = Field(default_factory=dict)
    payees: dict[str, PayeeTable] = Field(default_factory=dict)
    defaults: AgentTable = Field(default_factory=AgentTable)
    teams: dict[str, TeamTable] = Field(default_factory=dict)
    agents: dict[str, AgentTable] = Field(default_factory=dict)


def json_schema() -> dict[str, Any]:
    """For editors. It checks keys and shapes; only loading a policy checks everything."""
    schema = PolicyFile.model_json_schema()
    for table in (schema, *schema["$defs"].values()):
        for key in table.get("anyOf", [table])[-1]["properties"].values():
            # Defaults are held as milliseconds and millionths, which is not how one writes them. TOML has no null.
            key.pop("default", None)
            key.pop("title", None)
            if {"type": "null"} in key.get("anyOf", ()):
                key["anyOf"].remove({"type": "null"})
                if len(key["anyOf"]) == 1:
                    key.update(key.pop("anyOf")[0])
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
