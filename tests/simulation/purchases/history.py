"""What happened in a run, as callers, the seller and the network saw it. The model judges by this alone."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple


class Wish(NamedTuple):
    """What a caller asks for. Requests are equal if all of this is."""

    agent: str
    in_task: bool
    method: str
    path: str
    body: str
    user: str  # its Authorization header


class Answer(NamedTuple):
    """The signer's, to one Authorize."""

    at: int
    request_id: str
    kind: str  # "signed", "pending" or "denied"
    tag: str
    approval: str
    until: int  # the end of the signature or the approval
    nonce: str
    offer: tuple[str, int]  # the address and cents that the client put to the signer


class Sale(NamedTuple):
    """One payment that reached the seller, with the fields that the chain needs."""

    at: int
    agent: str
    nonce: str
    pay_to: str
    cents: int
    valid_before: int
    signature: str
    payload: str


@dataclass(eq=False)
class Try:
    """One request of a caller."""

    name: str
    process: object = field(repr=False)
    wish: Wish
    began: int
    own_id: str | None = None
    max_cents: int | None = None
    job: "Try | None" = field(default=None, repr=False)  # for a poll, the try that got the 202

    # Seen on the way to the signer.
    ids: set = field(default_factory=set, repr=False)  # those that the client gave its tries
    asked: list = field(default_factory=list, repr=False)  # when each Authorize reached a daemon
    answers: list = field(default_factory=list, repr=False)
    reported: float = field(default=math.inf, repr=False)  # when a daemon first took a report of its end

    # Seen by the seller.
    sales: list = field(default_factory=list, repr=False)
    served: int | None = None  # the status of its answer to the last payment, once the client has all of that
    failed_at: float = field(default=math.inf, repr=False)  # when it sent the head of a 429 or a 5xx

    # Seen by the caller.
    ended: float = math.inf
    status: int | None = None  # of the response, if it got one whole
    error: str | None = None  # or else a denial's tag, "held", "left", "died" or the name of an exception
    location: str | None = field(default=None, repr=False)
    request_id: str | None = field(default=None, repr=False)

    @property
    def worked_until(self):
        return min(self.failed_at, self.ended)


class Trouble(NamedTuple):
    """A time when calls to the signer failed or were late."""

    process: object  # None for all
    start: int
    end: int


class Verdict(NamedTuple):
    """A person's."""

    at: int
    approved: bool


@dataclass
class History:
    tries: dict = field(default_factory=dict)  # by name
    troubles: list = field(default_factory=list)
    reconciled: list = field(default_factory=list)  # each time, and how many blocks had been read by then
    verdicts: dict = field(default_factory=dict)  # by approval

    def was_troubled(self, process, start, end, longer_than=-1):
        """Troubles that follow each other closely are one."""
        own = sorted(each[1:] for each in self.troubles if each.process in (None, process))
        spans = []
        for first, last in own:
            if spans and first <= spans[-1][1] + 1000:
                spans[-1][1] = max(last, spans[-1][1])
            else:
                spans.append([first, last])
        return any(first <= end and start <= last and last - first > longer_than for first, last in spans)
