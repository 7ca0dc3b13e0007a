"""Takes one way in through one row of the table, and asserts the row's outcomes."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

from policy.decide import SETTLE_MARGIN

_SHOWN = (
    "status",
    "text",
    "code",
    "held",
    "already",
    "unfunded",
    "transaction",
    "pending",
    "unsupported",
    "no_retry",
    "seller_cost",
)
_MAY_DIFFER = ("payment-signature", "x-payment", "cookie")


@dataclass(frozen=True)
class Request:
    """What the way in is to send, following redirects if it can. Empty values are options to leave out."""

    method: str
    url: str
    headers: dict
    body: bytes
    request_id: str
    max_amount: str
    default_timeout: float
    on_first_part: Callable[[], None]  # to be called as soon as any of the response's body has arrived
    leave_when: str = ""  # once a GET of this URL is answered, the caller gives up as on a time limit of its own


def check(play, caller, buy=None):
    """`caller` is market.py's. Its `buy(request)`, or the one given, reads the whole response and returns a dict.

    The dict has `outcome`, `approval_id` if it was held, `warnings` (tags), `said`, and the keys of _SHOWN. A way in
    leaves out only those that it can never show.
    """
    for number, call in enumerate(play.row.calls, 1):
        _before(call, play, caller)
        seen = (buy or caller.buy)(_request(play, call))
        # An agent may have only a few approvals waiting.
        if seen.get("held"):
            caller.answer(seen["approval_id"], call.approve)
        expected = {key: value for key in _SHOWN if key in seen and (value := getattr(call, key)) is not None}
        expected["outcome"] = call.outcome
        assert {key: seen[key] for key in expected} == expected, f"call {number}: {seen}"
        if call.said:
            assert seen["said"] == call.said, seen
        if call.warning and "warnings" in seen:
            assert call.warning in seen["warnings"], seen
    _check_payments(play)
    _check_requests(play)
    if play.row.spent:
        spent = caller.spent()
        assert set(spent.values()) == {Decimal(play.row.spent)}, spent


def _before(call, play, caller):
    def runs_out():
        time.sleep(max(0, int(play.authorizations[-1]["validBefore"]) - SETTLE_MARGIN + 0.05 - time.time()))

    for event in call.after:
        {"runs_out": runs_out, "restarts": caller.restart, "reconciles": caller.reconcile}[event]()


def _request(play, call):
    url = play.filled(call.path) if call.path.startswith("{") else play.url + call.path
    request_id = call.id and f"{play.key}-{call.id}"
    options = (request_id, call.max_amount, call.default_timeout, play.first_part_read.set)
    leave_when = f"{play.url}/stalled" if play.will_stall else ""
    headers = call.headers | ({"authorization": "Bearer " + "t" * call.token_bytes} if call.token_bytes else {})
    return Request(call.method, url, headers, call.body.encode(), *options, leave_when)


def _check_payments(play):
    row = play.row
    assert len(play.nonces) == row.nonces, play.authorizations
    assert row.sent in (None, len(play.paid)), play.authorizations
    assert row.amounts in (None, [int(signed["value"]) for signed in play.authorizations]), play.authorizations
    signatures = {request.payment["payload"]["signature"] for request in play.paid}
    assert row.signatures in (None, len(signatures)), play.authorizations
    assert row.networks is None or row.networks == [request.payment["accepted"]["network"] for request in play.paid]
    assert not play.buffered, "the response did not stream"


def _check_requests(play):
    """A stranger gets no secret, and a paid request is one that the caller made, plus the payment."""
    for request in play.received:
        if request.url.startswith(play.other):
            assert not request.payment, request
            assert "authorization" not in request.headers, request
    unpaid = [request for request in play.received if not request.payment]
    for request in play.paid:
        if twins := [_essence(other) for other in unpaid if other.url == request.url]:
            assert _essence(request) in twins, (request, twins)
    if len(play.row.calls) == 1:
        [call] = play.row.calls
        for request in play.paid:
            assert (request.method, request.body) == (call.method, call.body.encode()), request
            assert call.headers.items() <= request.headers.items(), request


def _essence(request):
    return request.method, request.body, {name: v for name, v in request.headers.items() if name not in _MAY_DIFFER}
