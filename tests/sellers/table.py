"""Reads table.toml, whose keys are the fields below."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Answer:
    """One response. In `headers` and `text`, {url} is the row's base URL, {path} its path, {other} another origin's.

    In a refusal, {payment} is the payment's header, and {r} and {s} are the halves of its signature.
    """

    status: int = 402
    headers: dict = field(default_factory=dict)
    text: str = "goods"
    gzip: bool = False
    # For a 402 or a 412:
    x402: bool = True
    amount: int = 10_000
    offer: dict = field(default_factory=dict)  # replaces keys of the offer
    offers: list = field(default_factory=lambda: [{}])  # several offers, each with these keys replaced as well
    extensions: dict = field(default_factory=dict)  # {fresh} in them is a new text each time
    error: str = ""
    beside: dict = field(default_factory=dict)  # more keys of its JSON body
    page: str = ""  # its body in place of JSON, beside a version 2 challenge
    wrapped: bool = False  # a version 1 challenge is under `detail`
    bare: bool = False  # its headers are JSON that is not in base64
    padding: dict = field(default_factory=dict)  # more extensions, each of so many bytes
    # For a paid request:
    settlement: str = ""  # "success", "pending" or "failed"
    charged: int | str | None = None  # the receipt's `amount`
    requires: dict = field(default_factory=dict)  # without these texts in these headers, the answer is 400
    settles: bool = False  # the payment is first put on the chain
    delay: float = 0
    stalls: str = ""  # never sends the "answer", or the "body" after its headers, and the caller then leaves
    drop: str = ""  # cuts the connection in place of the "answer", or halfway through the "body"
    rest: str = ""  # follows `text`, but only once the caller has received that


@dataclass(frozen=True)
class Call:
    """One request by the caller, and how it must end."""

    outcome: str
    method: str = "GET"
    path: str = "/item"
    headers: dict = field(default_factory=dict)
    token_bytes: int = 0  # it also has an Authorization header of this size
    body: str = ""
    id: str = ""  # calls with the same letter share a request id
    max_amount: str = ""
    default_timeout: float = 0  # stands in for a time limit that the way in has of its own accord
    approve: bool = False  # a person then approves it
    # What happens before it: the last signature "runs_out", so that the signer no longer gives it; the caller
    # "restarts"; the operator "reconciles".
    after: tuple = ()
    # Each of these is checked if the row gives it, and if the way in can show it.
    status: int | None = None
    text: str | None = None
    code: str | None = None
    held: bool | None = None
    already: bool | None = None  # it is said to have been delivered before
    unfunded: bool | None = None  # the wallet is said to hold too little
    transaction: str | None = None
    pending: bool | None = None
    unsupported: bool | None = None  # it is said to be for sale by a method that signerd does not sign
    no_retry: bool | None = None  # the response has x-should-retry: false
    seller_cost: str | None = None  # what the seller is said to have charged
    warning: str | None = None
    said: str | None = None  # the excerpt of the seller's reason


@dataclass(frozen=True)
class Row:
    name: str
    calls: tuple
    # The answers to requests without and with a payment, in turn. The last one repeats.
    unpaid: tuple = (Answer(),)
    paid: tuple = (Answer(status=200, settlement="success"),)
    elsewhere: dict = field(default_factory=dict)  # answers by path, on either origin
    version: int = 2
    metered: bool = False  # its offers are "upto"
    checks_echo: bool = False  # a payment whose resource.url is not the challenge's gets 402
    compares_payloads: bool = False  # a payment gets 409 if its nonce came before in other bytes
    rotates: bool = False  # each 402 has a new address, at an origin whose pin allows any
    policy: dict = field(default_factory=dict)  # replaces keys of the agent's policy, which market.py has
    max_header: int = 0  # a longer payment header gets 431, and so does a request past Node's 16 KB in all
    # What a way in must have: "large_headers", a jar of "cookies", following of "redirects", "streams", "memory"
    # between calls, "nameless" polls and retries, which have no request id (MCP has its quote's id), "leaving" at
    # `leave_when`, or sight of the "whole_402" and leave to ask again.
    needs: tuple = ()
    # What the seller must have received in the end.
    nonces: int = 1
    sent: int | None = None  # requests with a payment
    signatures: int | None = None  # different ones among them
    amounts: list | None = None
    networks: list | None = None
    spent: str = ""  # what the signer must say in the end


def _row(name, keys):
    read = {key: tuple(Answer(**answer) for answer in keys[key]) for key in ("unpaid", "paid") if key in keys}
    read["elsewhere"] = {path: Answer(**answer) for path, answer in keys.get("elsewhere", {}).items()}
    read["calls"] = tuple(Call(**call) for call in keys["calls"])
    return Row(name, **keys | read)


_TABLE = tomllib.loads(Path(__file__).with_name("table.toml").read_text(encoding="utf-8"))
ROWS = {name: _row(name, keys) for name, keys in _TABLE.items()}


def rows_for(*abilities):
    """The names of the rows that apply to a way in with these abilities."""
    return [name for name, row in ROWS.items() if set(row.needs) <= set(abilities)]
