"""A valid policy and request for the pure rules, of which a test changes one thing, and a past kept in a list."""

from dataclasses import dataclass, field, fields
from typing import NamedTuple

from policy.address import parse_address
from policy.budgets import Usage
from policy.decide import Denied, Moment, decide
from policy.load import load_policy
from policy.money import parse_money
from policy.order import Funds, Offer, Order
from policy.origin import parse_target

NOW = 1_800_000_000_000  # 2027-01-15 08:00 UTC
SHOP = "https://api.shop.example"
URL = SHOP + "/v1/report"
PAY_TO = "0x01989b6F69ED74b19FD01CDe2D4983b7995c5c69"
STRANGER = parse_address("0x" + "ab" * 20)
PAYER = parse_address("0x" + "cd" * 20)
USDC = "0x036CbD53842c5426634e7929541eC2318f3dCF7e"
BASE_USDC = "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"
TOKEN = parse_address("0x" + "ef" * 20)

NEWS = f'[payees.news]\norigin = "https://news.example"\npay_to = "{STRANGER}"\ncategory = "data"\n'


def declared(name="DOLLAR", currency="USD", decimals=18, contract=TOKEN):
    return (
        f'[assets.{name}]\nnetwork = "base-sepolia"\ncontract = "{contract}"\neip712_name = "{name}"\n'
        f'eip712_version = "1"\ndecimals = {decimals}\ncurrency = "{currency}"\n'
    )


def policy_text(agent="", *, payee="", top="", more="", origin=SHOP, pay_to=f'["{PAY_TO}"]'):
    """Agent `bot` takes everything from [defaults], so that `agent` can replace any key."""
    return f"""{top}
[payees.shop]
origin = "{origin}"
pay_to = {pay_to}
{payee}
[defaults]
networks = ["base-sepolia"]
assets = ["USDC"]
payees = ["shop"]
max_payment = "1.00"
budgets = {{ "24h" = "5.00" }}
[agents.bot]
{agent}
{more}
"""


def policy(agent="", **parts):
    return load_policy(policy_text(agent, **parts))


class Paid(NamedTuple):
    cost: str
    ago: int = 1000
    url: str = URL
    agent: str = "bot"
    category: str | None = None
    allowance: bool = False
    scopes: tuple = ()


@dataclass
class Past:
    payments: list = field(default_factory=list)
    denials_ago: list = field(default_factory=list)
    slack: int = 0  # how far the ceiling overstates
    empty: tuple = ()  # the networks on which the wallet is known to have nothing

    def usage(self, key):
        counted = self._in(key)
        return Usage(sum(parse_money(paid.cost) for paid in counted), len(counted))

    def ceiling(self, key):
        return Usage(*(figure + self.slack for figure in self.usage(key)))

    def adds(self, key, cost):
        return Usage(cost, 1)

    def funds(self, offer):
        return Funds(PAY_TO, 0, 0) if offer.chain_id in self.empty else None

    def frees_at(self, budget, needed):
        for paid in sorted(self._in(budget.key), key=lambda paid: -paid.ago):
            needed -= 1 if budget.counts_payments else parse_money(paid.cost)
            if needed <= 0:
                return budget.key.window.leaves(NOW - paid.ago)
        return None

    def last_bought(self, purchase, since):
        return max((NOW - paid.ago for paid in self._for(purchase)), default=None)

    def earlier_costs(self, purchase):
        return [parse_money(paid.cost) for paid in self._for(purchase)]

    def denials_since(self, agent, since, enough):
        return min(enough, sum(NOW - ago >= since for ago in self.denials_ago))

    def _for(self, purchase):
        return [p for p in self.payments if p.agent == purchase.agent and parse_target(p.url) == purchase.target]

    def _in(self, key):
        return [
            paid
            for paid in self.payments
            if NOW - paid.ago >= key.window.start(NOW)
            and key.agent in (None, paid.agent)
            and key.origin in (None, parse_target(paid.url).origin)
            and (key.scope and str(key.scope)) in (None, f"category:{paid.category}", *paid.scopes)
            and key.allowance in (None, paid.allowance)
        ]


def offer(cost="0.01", **changed):
    return Offer(
        **{"index": 0, "chain_id": 84532, "asset": USDC, "payee": PAY_TO, "amount": parse_money(cost)} | changed
    )


def moment(rules=None, past=None, freezes=(), now=NOW, tasks=()):
    return Moment(rules or policy(), freezes, past or Past(), now, tuple(tasks))


def purchase(url=URL, agent="bot", **changed):
    return Order(agent, parse_target(url), **changed)


def verdict(rules=None, *, past=None, freezes=(), now=NOW, offers=None, tasks=(), **changed):
    """Decides the valid request, with any field of its offer or purchase changed."""
    of_offer = {key: changed.pop(key) for key in ("cost", *(f.name for f in fields(Offer))) if key in changed}
    return decide(moment(rules, past, freezes, now, tasks), purchase(**changed), offers or [offer(**of_offer)])


def outcome(rules=None, **changed):
    """The verdict in a word or two: "allow", or "deny", "ask" or "flag" and the tags."""
    result = verdict(rules, **changed)
    if isinstance(result, Denied):
        return f"deny {result.denial.tag}"
    for action, notes in (("ask", result.holds), ("flag", result.warnings)):
        if notes:
            return " ".join([action, *(note.tag for note in notes)])
    return "allow"
