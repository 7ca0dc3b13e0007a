"""Takes one way in through one row of the table, and asserts the row's outcomes."""

from collections.abc import Callable
from dataclasses import dataclass

_SHOWN = ("status", "text", "code", "held", "already", "transaction", "pending", "unsupported", "no_retry")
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


def check(play, buy, approve):
    """`buy(request)` reads the whole response and returns a dict, and `approve(approval_id)` acts as a person.

    The dict has `outcome`, `approval_id` if it was held, `warnings` (tags), and the keys of _SHOWN. A way in leaves out
    only those that it can never show.
    """
    for number, call in enumerate(play.row.calls, 1):
        seen = buy(_request(play, call))
        expected = {key: value for key in _SHOWN if key in seen and (value := getattr(call, key)) is not None}
        expected["outcome"] = call.outcome
        assert {key: seen[key] for key in expected} == expected, f"call {number}: {seen}"
        if call.warning and "warnings" in seen:
            assert call.warning in seen["warnings"], seen
        if call.approve:
            approve(seen["approval_id"])
    _check_payments(play)
    _check_requests(play)


def _request(play, call):
    url = play.filled(call.path) if call.path.startswith("{") else play.url + call.path
    request_id = call.id and f"{play.key}-{call.id}"
    options = (request_id, call.max_amount, call.default_timeout, play.first_part_read.set)
    return Request(call.method, url, call.headers, call.body.encode(), *options)


def _check_payments(play):
    row = play.row
    assert len(play.nonces) == row.nonces, play.authorizations
    assert row.sent in (None, len(play.paid)), play.authorizations
    assert row.amounts in (None, [int(signed["value"]) for signed in play.authorizations]), play.authorizations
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
