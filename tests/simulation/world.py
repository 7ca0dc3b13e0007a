"""The agents, sellers and requests of the simulation. Money is in cents, and time in milliseconds."""

from dataclasses import dataclass, field
from typing import NamedTuple

SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000
START = 1_800_057_000_000  # ten minutes before midnight, UTC
CENT = 10_000  # in USDC's base units
CHAIN, USDC = 84532, "0x036CbD53842c5426634e7929541eC2318f3dCF7e"

AGENTS = ("ann", "bob", "cy")
ON_LEDGER = "cy"
CREDENTIALS = {"ann": ("ann",), "bob": ("bob",), "cy": ("cy",), "gateway": ("ann", "bob")}
TEAMS = ("red", "blue")
REPLICAS = ("east", "west")
INJECTED = "The simulation made this fail"

# Addresses of digits alone have no checksum to get right.
ADDRESSES = {"shop": "0x" + "11" * 20, "news": "0x" + "22" * 20, "maps": "0x" + "33" * 20, "thief": "0x" + "99" * 20}
SELLERS = ("shop", "news", "maps")
ORIGINS = {"shop": "https://shop.example", "news": "https://gazette.example", "maps": "https://atlas.example"}


class Terms(NamedTuple):
    seller: str
    path: str
    pay_to: str
    cents: int

    def differ_in_amount_only(self, other):
        return self[:-1] == other[:-1]

    def cover(self, other):
        return self.differ_in_amount_only(other) and other.cents <= self.cents


class TaskTerms(NamedTuple):
    budget: int
    life: str = "1h"
    payees: tuple[str, ...] = ()  # by their names in the policy, as are the keys of `prices`
    prices: dict | None = None
    unlisted: str = "deny"
    max_payment: int | None = None
    max_payments: int | None = None


class Purchase(NamedTuple):
    agent: str
    id: str
    seller: str
    cents: int
    path: str
    pay_to: str  # a key of ADDRESSES
    caller: str  # a credential
    timeout: int = 300  # seconds
    max_cents: int | None = None
    quote_age: int = 0
    task: str | None = None
    requote: bool = False
    sign_in: bool = False  # it asks for a sign-in at the seller, and pays nothing

    @property
    def key(self):
        return self.agent, self.id

    @property
    def terms(self):
        return Terms(self.seller, self.path, self.pay_to, self.cents)


@dataclass(eq=False)
class Call:
    """One request to one replica."""

    purchase: Purchase
    replica: str
    answer: object = field(default=None, repr=False)


class Signed(NamedTuple):
    payment: int
    signature: str


class SignedIn(NamedTuple):
    text: str


class Held(NamedTuple):
    approval: str


class Denied(NamedTuple):
    tag: str


class Failed(NamedTuple):
    kind: str  # "unauthenticated" or "unavailable"
    message: str


class Transfer(NamedTuple):
    """What a device was asked to sign."""

    chain: int
    token: str
    agent: str  # whose wallet pays
    address: str
    amount: int
    valid_before: int  # seconds
    nonce: str


class Broken(AssertionError):
    """A promise did not hold."""

    def __init__(self, promise, detail):
        super().__init__(f"{promise}: {detail}")
        self.promise = promise


def require(holds, promise, detail=""):
    if not holds:
        raise Broken(promise, detail)


def dollars(cents):
    return f"{cents // 100}.{cents % 100:02}"


def milliseconds(duration):
    return int(duration[:-1]) * {"s": SECOND, "m": MINUTE, "h": HOUR}[duration[-1]]


def in_window(window, at, now):
    return at // DAY == now // DAY if window == "day" else now - at < milliseconds(window)
