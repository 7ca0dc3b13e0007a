"""Turns a gRPC message into the gate's typed request, and refuses any field that is past its limit.

A seller's text may repeat the request's secrets. They are taken out here, before anything can store it.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from typing import NamedTuple

from policy.money import parse_money
from policy.order import Authorization, Offer, Order, Unreadable
from policy.origin import Target, link_of, parse_target
from policy.verdict import Denial, Note
from policy.window import midnight
from signerd.core.actors import Caller
from signerd.core.gate.request import Claim, Ending, Report, Request, Try
from signerd.core.gate.sign_in import SignInRequest
from signerd.errors import SignerdError
from signerd.queries.payments import Query
from signerd.text.redaction import Secrets, known_words, transaction_or_words, without_queries
from signerd.text.values import month_period, parse_month
from signerd.x402 import sign_in
from signerd.x402.challenge import Challenge, from_terms, read_challenge, read_payment
from signerd.x402.offer import whole_number
from signerd.x402.wire import InvalidChallenge
from signerd_client.gen import signer_pb2 as pb

MAX_REQUEST_ID = 200
MAX_REASON = 2_000
MAX_CONTEXT = 65_536
MAX_LABELS, MAX_LABEL_KEY, MAX_LABEL_VALUE = 16, 64, 256
MAX_REPORTS, MAX_COOKIES, MAX_POLL_URLS = 64, 64, 8

_METHOD = re.compile(r"[A-Z][A-Z_-]{0,19}")
_HASH = re.compile(r"[0-9a-f]{64}")
_TRACE_ID = re.compile(r"[0-9a-f]{32}")
_MAX_AGE = _MAX_TIME = 2**40
_ENDINGS = {
    pb.TRY_ENDING_DELIVERED: Ending.DELIVERED,
    pb.TRY_ENDING_REFUSED: Ending.REFUSED,
    pb.TRY_ENDING_UNANSWERED: Ending.UNANSWERED,
    pb.TRY_ENDING_UNDECIDED: Ending.UNDECIDED,
}
# Stands in where Inspect has no URL at all. No policy can pin it, as it is neither HTTPS nor loopback.
NO_URL = parse_target("http://unknown.invalid/")


class ParsedRequest(NamedTuple):
    request: Request
    challenge: Challenge | None  # None if it could not be read; the request's one offer says why
    authorization: Authorization | None = None
    warnings: tuple[Note, ...] = ()


def read_authorize(message: pb.AuthorizeRequest, caller: Caller, agent: str) -> ParsedRequest:
    this_try = _try(message.this_try) if message.HasField("this_try") else None
    request_id = message.request_id or (this_try.id if this_try and this_try.identity else "")
    if not request_id:
        raise SignerdError("request_id is required. Choose one for each purchase, and send it again on every retry.")
    context = message.context
    if len(context) > MAX_CONTEXT:
        raise SignerdError(f"context has {len(context):,} characters; the limit is {MAX_CONTEXT:,}.")
    order = _order(message, agent, _target(message.url))
    challenge, offers, _ = _offers(message)
    secrets, description = Secrets(message.url), challenge.description if challenge else ""
    request = Request(
        caller,
        name("request_id", request_id),
        order,
        [_offer_without(secrets, offer) for offer in offers],
        without_queries(text("reason", message.reason, MAX_REASON)),
        _labels(message.labels),
        secrets.hide(description),
        context,
        message.requote,
        this_try,
        link_of(message.url) if this_try else "",
        nameless=bool(this_try and this_try.identity and request_id == this_try.id),
        whole_description=description,
        hide=secrets.hide,
        caller_time=message.caller_time * 1000,
        trace_id=_trace_id(message.trace_id),
    )
    return ParsedRequest(request, challenge)


def read_inspect(message: pb.InspectRequest, caller: Caller, agent: str) -> ParsedRequest:
    challenge, offers, authorization = _offers(message)
    warnings: tuple[Note, ...] = ()
    if message.url:
        target = _target(message.url)
    else:
        try:
            target = parse_target(challenge.resource_url if challenge else "")
            warnings = (Note("url.assumed", "No URL was given, so this assumes the one that the seller's text names."),)
        except ValueError:
            target = NO_URL
            warnings = (Note("url.missing", "No URL was given, so no pin can match. Give the URL that was requested."),)
    order = _order(message, agent, target)
    request = Request(
        caller, message.request_id and name("request_id", message.request_id), order, offers, requote=message.requote
    )
    if message.url and message.HasField("this_try"):
        this_try = _try(message.this_try)
        nameless = bool(this_try.identity and not message.request_id)
        request = replace(request, this_try=this_try, link=link_of(message.url), nameless=nameless)
    return ParsedRequest(request, challenge, authorization, warnings)


def read_sign_in(message: pb.SignInRequest, caller: Caller, agent: str, now: int) -> SignInRequest:
    order, received = (
        Order(agent, _for_tool(_target(message.url), message.tool), _method(message.method)),
        message.challenge,
    )
    origin, secrets = order.target.origin, Secrets(message.url)
    fields, said = sign_in.read_sign_in(received.header, received.body, origin, now), message.caller_time * 1000
    if isinstance(fields, Denial):
        return SignInRequest(caller, agent, origin, _denial_without(secrets, fields), caller_time=said)
    statement = fields.statement and secrets.hide(fields.statement)
    return SignInRequest(caller, agent, origin, fields, statement, said, order, link_of(message.url))


def read_filter(message: pb.ListPaymentsRequest, timezone: str) -> Query:
    """All of it but whose payments they are."""
    since, until = ([min(max(at, 0), _MAX_TIME) * 1000] if at else [] for at in (message.since, message.until))
    if message.month:
        start, end = month_period(parse_month(message.month, "month"), timezone)
        since, until = [*since, start], [*until, end]
    if message.since_day:
        since.append(_day_start("since_day", message.since_day, timezone))
    if message.until_day:
        until.append(_day_start("until_day", message.until_day, timezone))
    labels = _labels(message.labels) or None
    return Query(since=max(since, default=None), until=min(until, default=None), labels=labels)


def _day_start(field: str, day: str, timezone: str) -> int:
    try:
        return midnight(date.fromisoformat(day), timezone)
    except ValueError:
        raise SignerdError(f"{field} must be a day, such as 2027-01-05.") from None


def read_reports(messages: Sequence[pb.TryReport], caller: Caller, agent: str) -> list[Report]:
    if len(messages) > MAX_REPORTS:
        raise SignerdError(f"reports may hold up to {MAX_REPORTS}.")
    return [
        Report(
            _try(each.of),
            each.request_id and name("request_id", each.request_id),
            _ENDINGS.get(each.ending),
            read_claim(each.settlement) if each.HasField("settlement") else None,
            _links(each.poll_urls[:MAX_POLL_URLS]),
            each.job_done,
            _taken_back(each.taken_back, caller, agent) if each.HasField("taken_back") else None,
            name("A report's customer", each.customer) if each.customer else None,
        )
        for each in messages
    ]


def read_claim(message: pb.ReportSettlementRequest) -> Claim:
    said = transaction_or_words(message.transaction[:200]), known_words(message.error[:500])
    return Claim(
        number("payment_id", message.payment_id), message.success, *said, message.pending, whole_number(message.amount)
    )


def name(field: str, value: str) -> str:
    if not (0 < len(value) <= MAX_REQUEST_ID and value.isprintable()):
        raise SignerdError(f"{field} must be 1 to {MAX_REQUEST_ID} printable characters.")
    return value


def text(field: str, value: str, limit: int) -> str:
    if len(value) > limit:
        raise SignerdError(f"{field} has {len(value):,} characters; the limit is {limit:,}.")
    return storable(value)


def storable(value: str) -> str:
    """PostgreSQL cannot hold a NUL."""
    return value.replace("\0", "\ufffd")


def page(message: pb.ListPaymentsRequest | pb.ListTasksRequest | pb.ListCustomersRequest) -> tuple[int, int | None]:
    """Its size, and where the one before it ended."""
    return min(message.page_size or 50, 500), number("page_token", message.page_token) if message.page_token else None


def number(field: str, value: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", value):
        raise SignerdError(f"{field} must be one that this signer gave out.")
    return int(value)


def _offers(
    message: pb.AuthorizeRequest | pb.InspectRequest,
) -> tuple[Challenge | None, tuple[Offer | Unreadable, ...], Authorization | None]:
    given, authorization = message.WhichOneof("price"), None
    try:
        if given == "challenge":
            received = message.challenge
            challenge = read_challenge(
                received.header, received.body, received.www_authenticate, received.request_bytes
            )
        elif given == "terms":
            terms = message.terms
            challenge = from_terms(terms.network, terms.asset, terms.payee, terms.amount)
        elif given and isinstance(message, pb.InspectRequest):
            challenge, authorization = read_payment(message.payment_header)
        else:
            raise SignerdError("Give either the seller's challenge or plain terms.")
    except InvalidChallenge as error:
        return None, (Unreadable(0, error.denial),), None
    return challenge, challenge.offers, authorization


def _offer_without(secrets: Secrets, offer: Offer | Unreadable) -> Offer | Unreadable:
    if isinstance(offer, Unreadable):
        return replace(offer, denial=_denial_without(secrets, offer.denial))
    # The rules compare the domain, so it has to stay as it is.
    domain = f"{offer.domain_name or ''} {offer.domain_version or ''}"
    return offer if secrets.hide(domain) == domain else replace(offer, domain_is_secret=True)


def _denial_without(secrets: Secrets, denial: Denial) -> Denial:
    return replace(denial, message=secrets.hide_quoted(denial.message))


def _order(message: pb.AuthorizeRequest | pb.InspectRequest, agent: str, target: Target) -> Order:
    method, body_hash = _method(message.method), message.body_hash.lower()
    if body_hash and not _HASH.fullmatch(body_hash):
        raise SignerdError("body_hash must be a SHA-256 in 64 hex digits.")
    try:
        max_amount = parse_money(text("max_amount", message.max_amount, 64)) if message.max_amount else None
    except ValueError as error:
        raise SignerdError(f"max_amount: {error}") from error
    age = min(message.challenge.age_ms, _MAX_AGE)
    return Order(agent, _for_tool(target, message.tool), method, body_hash, age, max_amount)


def _method(typed: str) -> str:
    if not _METHOD.fullmatch(method := typed.strip().upper() or "GET"):
        raise SignerdError("method must be an HTTP method, such as GET or POST.")
    return method


def _for_tool(target: Target, tool: str) -> Target:
    try:
        return target.for_tool(tool) if tool and target is not NO_URL else target
    except ValueError as error:
        raise SignerdError(f"tool: {error}") from error


def _trace_id(typed: str) -> str | None:
    if typed and not _TRACE_ID.fullmatch(typed.lower()):
        raise SignerdError("trace_id must be a W3C trace id, in 32 hex digits.")
    return typed.lower() if typed.strip("0") else None


def _target(url: str) -> Target:
    try:
        return parse_target(url)
    except ValueError as error:
        raise SignerdError(f"url: {error}") from error


def _try(message: pb.Try) -> Try:
    if len(message.cookies) > MAX_COOKIES:
        raise SignerdError(f"A try may have up to {MAX_COOKIES} cookies.")
    identity, *cookies = hashes = [each.lower() for each in (message.identity, *message.cookies)]
    if not all(_HASH.fullmatch(each) for each in hashes if each):
        raise SignerdError("A try's identity, and each of its cookies, must be a SHA-256 in 64 hex digits.")
    names = name("A try's id", message.id), name("A try's client", message.client)
    return Try(*names, identity, tuple(cookies), message.id_from_key, message.id_from_try)


def _taken_back(message: pb.AuthorizeRequest, caller: Caller, agent: str) -> Request:
    order = _order(message, agent, _target(message.url))
    return Request(caller, "", order, (), link=link_of(message.url), nameless=not message.request_id)


def _links(urls: Sequence[str]) -> dict[str, Target]:
    links = {}
    for url in urls:
        with suppress(ValueError):  # the seller's text, which no request could be paid at either
            links[link_of(url)] = parse_target(url)
    return links


def _labels(labels: Mapping[str, str]) -> dict[str, str]:
    if len(labels) > MAX_LABELS:
        raise SignerdError(f"There are {len(labels):,} labels; the limit is {MAX_LABELS}.")
    return {text("A label's key", k, MAX_LABEL_KEY): text("A label", v, MAX_LABEL_VALUE) for k, v in labels.items()}
