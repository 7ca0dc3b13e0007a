"""The agents, sellers and requests of the simulation. Money is in cents, and time in milliseconds."""

import hashlib
import math
from dataclasses import dataclass, field
from typing import NamedTuple

SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000
FEBRUARY = 1_801_440_000_000  # of 2027, UTC
START = FEBRUARY - 10 * MINUTE
POLL = 2 * SECOND  # between two rounds of reconciliation
CENT = 10_000  # in the books, which count millionths
NETWORKS = {"base-sepolia": 84532, "arbitrum-sepolia": 421614}

AGENTS = ("ann", "bob", "cy")
# Each agent's wallets, in the order in which it gets them.
WALLETS_OF = {agent: (agent, f"{agent}2", f"{agent}3") for agent in AGENTS}
TREASURY = "treasury"
ON_LEDGER = "cy"
CREDENTIALS = {"ann": ("ann",), "bob": ("bob",), "cy": ("cy",), "gateway": ("ann", "bob")}
FINGERPRINTS = {name: hashlib.sha256(name.encode()).hexdigest() for name in CREDENTIALS}
TEAMS = ("red", "blue")
READING_LASTS = MINUTE
REPLICAS = ("east", "west")
INJECTED = "The simulation made this fail"

# Addresses of digits alone have no checksum to get right.
ADDRESSES = {"shop": "0x" + "11" * 20, "news": "0x" + "22" * 20, "maps": "0x" + "33" * 20, "thief": "0x" + "99" * 20}
DEAR = "/b/1/2"  # a payee that has a price for it lists it under `overrides`
SELLERS = ("shop", "news", "maps")
ORIGINS = {"shop": "https://shop.example", "news": "https://gazette.example", "maps": "https://atlas.example"}


class Token(NamedTuple):
    network: str
    contract: str
    symbol: str
    name: str  # this and the version are those of its EIP-712 domain
    version: str
    decimals: int

    @property
    def chain(self):
        return NETWORKS[self.network]

    def units(self, cents):
        return cents * 10 ** (self.decimals - 2)


# The policy declares the last two. They have one address, so only their networks tell them apart.
TOKENS = {
    "usdc": Token("base-sepolia", "0x036CbD53842c5426634e7929541eC2318f3dCF7e", "USDC", "USDC", "2", 6),
    "far-usdc": Token("arbitrum-sepolia", "0x75faf114eafb1BDbe2F0316DF893fd58CE46AA4d", "USDC", "USD Coin", "2", 6),
    "buck": Token("base-sepolia", "0x" + "77" * 20, "BUCK", "Buck", "1", 18),
    "far-buck": Token("arbitrum-sepolia", "0x" + "77" * 20, "BUCK", "Bridged Buck", "1", 18),
}
TOKEN_AT = {(token.chain, token.contract): name for name, token in TOKENS.items()}
DECLARED = ("buck", "far-buck")


class Terms(NamedTuple):
    seller: str
    path: str
    token: str
    pay_to: str
    cents: int

    def differ_in_address_and_amount_only(self, other):
        return self[:-2] == other[:-2]

    def cover(self, other):
        return self[:-1] == other[:-1] and other.cents <= self.cents


class TaskTerms(NamedTuple):
    budget: int
    life: str = "1h"
    payees: tuple[str, ...] = ()  # by their names in the policy, as are the keys of `prices`
    prices: dict | None = None
    unlisted: str = "deny"
    max_payment: int | None = None
    max_payments: int | None = None


def customer_of(request_id):
    """The model writes a customer's request id as CUSTOMER/ID, and the signer is given the two apart."""
    return request_id.rpartition("/")[0] or None


class Purchase(NamedTuple):
    agent: str
    id: str
    seller: str
    cents: int
    path: str
    pay_to: str  # a key of ADDRESSES
    caller: str  # a credential
    token: str = "usdc"
    timeout: int = 300  # seconds
    max_cents: int | None = None
    quote_age: int = 0
    task: str | None = None
    requote: bool = False
    other_offers: tuple = ()  # the token and cents of each that the challenge lists after this one
    sign_in: bool = False  # it asks for a sign-in at the seller, and pays nothing

    @property
    def key(self):
        return self.agent, self.id

    @property
    def customer(self):
        return customer_of(self.id)

    @property
    def buyer(self):
        return self.agent, self.customer

    @property
    def terms(self):
        return Terms(self.seller, self.path, self.token, self.pay_to, self.cents)

    @property
    def offers(self):
        """Itself, as it would be for each of them."""
        return [self, *(self._replace(token=token, cents=cents) for token, cents in self.other_offers)]


@dataclass(eq=False)
class Call:
    """One request to one replica."""

    purchase: Purchase
    replica: str
    answer: object = field(default=None, repr=False)

    def __post_init__(self):
        self.offers = self.purchase.offers

    def take(self, fits):
        """Makes `purchase` the first of its offers that fits, if any does."""
        self.purchase = next(filter(fits, self.offers), self.purchase)
        return self.purchase


class Signed(NamedTuple):
    payment: int
    signature: str


class SignedIn(NamedTuple):
    text: str


class Held(NamedTuple):
    approval: str


@dataclass(frozen=True)
class Denied:
    tag: str
    retry_at: int | None = field(default=None, compare=False)


class Failed(NamedTuple):
    kind: str  # "unauthenticated" or "unavailable"
    message: str


class Broken(AssertionError):
    """A promise did not hold."""

    def __init__(self, promise, detail):
        super().__init__(f"{promise}: {detail}")
        self.promise, self.others = promise, []  # those that the same run broke later


def require(holds, promise, detail=""):
    if not holds:
        raise Broken(promise, detail)


def dollars(cents):
    return f"{cents // 100}.{cents % 100:02}"


def milliseconds(duration):
    return int(duration[:-1]) * {"s": SECOND, "m": MINUTE, "h": HOUR}[duration[-1]]


def leaves(window, at):
    """When a payment of that time is out of the window. No run lasts until March."""
    if window == "day":
        return (at // DAY + 1) * DAY
    if window == "month":
        return FEBRUARY if at < FEBRUARY else FEBRUARY + 28 * DAY
    return math.inf if window == "ever" else at + milliseconds(window)


def in_window(window, at, now):
    return now < leaves(window, at)
