"""Which headers cross the proxy in each direction, and those that carry options and receipts."""

from __future__ import annotations

import re
from dataclasses import replace
from decimal import Decimal
from urllib.parse import quote

import httpx

from signerd_client.errors import InvalidRequest
from signerd_client.gen import signer_pb2 as pb
from signerd_client.options import Options
from signerd_client.proxy.addresses import Address
from signerd_client.purchase import Purchase

Pairs = list[tuple[bytes, bytes]]

OPTIONS = ("request-id", "max-amount", "reason", "label", "context", "wait")

_ONE_HOP = "connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|(x-)?signerd-.*"
# Servers and what stands before them take the last two lines for the request's real host, path or method.
_NOT_FOR_SELLER = re.compile(
    f"{_ONE_HOP}|host|content-length|expect|referer|payment-signature|x-payment|sign-in-with-x"
    "|forwarded|x-forwarded-.*|x-host|x-original-(url|uri|host|method)|x-rewrite-url"
    "|x-http-(method|method-override|host-override)|x-method-override"
)
_NOT_FOR_CALLER = re.compile(f"{_ONE_HOP}|alt-svc|access-control-.*|refresh|referrer-policy")
_LOCATIONS = ("location", "content-location")
# Each also matches a parameter's quoted text, so that nothing in that is taken for a link.
_QUOTED = r'"(?:[^"\\]|\\.)*+"?'
_LINKS = {
    "link": re.compile(rf"(?P<start><)(?P<target>[^<>]*)>|{_QUOTED}"),
    "link-template": re.compile(rf'(?P<start>(?:^|,)\s*")(?P<target>[^"]*)"|{_QUOTED}'),
}
# Sellers name a job or a next page in headers of their own, such as Operation-Location and X-Next-Page.
_WHOLE_URL = re.compile(r"https?://\S+", re.I)
_NAMES_A_URL = re.compile(r"(location|url|uri|link|href|endpoint|operation|next|prev|previous|first|last|page)$")
_PATH = re.compile(r"/\S*")
# A challenge may be in the body, which the proxy must then be able to read.
_READABLE = ("gzip", "deflate", "identity")
_NUMBER = re.compile(r"[0-9]{1,20}(\.[0-9]{0,30})?|\.[0-9]{1,30}")


def options(headers: httpx.Headers, defaults: Options) -> Options:
    """The proxy's own maximum and labels stand over the caller's."""
    given: dict[str, str] = {}
    labels: dict[str, str] = {}
    for name, value in headers.multi_items():
        name = name.replace("_", "-")
        if not name.startswith(("signerd-", "x-signerd-")):
            continue
        key = name.removeprefix("signerd-")
        if key not in OPTIONS:
            # A misspelt maximum must not mean no maximum.
            raise InvalidRequest(f"{name} is not an option. These are: {', '.join(f'signerd-{o}' for o in OPTIONS)}.")
        if key == "label":
            labels.update(map(_label, value.split(",")))
        elif given.setdefault(key, value) != value:
            raise InvalidRequest(f"{name} is given twice, with different values.")
    limits = [amount(given["max-amount"], "signerd-max-amount")] if "max-amount" in given else []
    limits += [] if defaults.max_amount is None else [Decimal(defaults.max_amount)]
    wait = float(amount(given["wait"], "signerd-wait")) if "wait" in given else defaults.wait_for_approval
    return replace(
        defaults,
        request_id=given.get("request-id"),
        max_amount=min(limits, default=None),
        reason=given.get("reason", defaults.reason),
        labels={**labels, **(defaults.labels or {})},
        context=given.get("context"),
        wait_for_approval=wait,
    )


def amount(text: str, name: str) -> Decimal:
    if not _NUMBER.fullmatch(text.strip()):
        raise InvalidRequest(f"{name} takes a plain number, such as 0.05 or 30.")
    return Decimal(text)


def _label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key.strip() or not equals:
        raise InvalidRequest("signerd-label takes KEY=VALUE, with commas between several.")
    return key.strip(), value.strip()


def read_line(line: str) -> tuple[str, str]:
    """A header that is typed as text. Raises ValueError."""
    found = re.fullmatch(r"([\w.-]+):[ \t]*([ -~]*)", line.strip(), re.ASCII)
    if not found:
        raise ValueError("write each header as 'Name: value', in ASCII")
    return found[1], found[2]


def may_be_set(name: str) -> bool:
    """By a caller that is not trusted."""
    return not _NOT_FOR_SELLER.fullmatch(name.lower().replace("_", "-"))


def for_seller(headers: httpx.Headers, secret: str) -> httpx.Headers:
    kept = httpx.Headers([pair for pair in _without(headers, _NOT_FOR_SELLER) if secret.encode() not in b"".join(pair)])
    if "accept-encoding" in kept:
        accepted = kept.get_list("accept-encoding", split_commas=True)
        readable = [coding for coding in accepted if coding.partition(";")[0].strip().lower() in _READABLE]
        kept["accept-encoding"] = ", ".join(readable) or "identity"
    return kept


def for_caller(headers: httpx.Headers, address: Address, url: httpx.URL) -> Pairs:
    # A caller that follows a redirect must not name the URL that it came from, which has the secret.
    kept = [(b"referrer-policy", b"no-referrer")]
    for name, value in _without(headers, _NOT_FOR_CALLER):
        plain, text = name.decode().lower(), value.decode(errors="replace")
        if plain == "content-length" and "transfer-encoding" in headers:
            continue
        if plain == "set-cookie":
            value = _scoped(value, httpx.URL(address.base).raw_path)
        elif plain in _LINKS:
            value = _LINKS[plain].sub(lambda found: _link(found, address, url), text).encode()
        elif plain in _LOCATIONS:
            if not (value := address.through_proxy(text, url).encode()):
                continue
        elif _WHOLE_URL.fullmatch(text) or (_NAMES_A_URL.search(plain) and _PATH.fullmatch(text)):
            inside = address.through_proxy(text, url)
            value = inside.encode() if inside.startswith(address.base) else value
        kept.append((name, value))
    return kept


def _link(found: re.Match[str], address: Address, url: httpx.URL) -> str:
    """One that is broken stays a link, to the payee's root. A template keeps its braces."""
    if found["target"] is None:
        return found[0]
    inside = address.through_proxy(found["target"], url) or f"{address.base}/"
    if "{" in found["target"]:
        inside = inside.replace("%7B", "{").replace("%7D", "}")
    return f"{found['start']}{inside}{found[0][-1]}"


def receipt(purchase: Purchase, status: int, address: Address, url: httpx.URL) -> Pairs:
    fields = {"signerd-outcome": purchase.outcome.value, **purchase.headers(status)}
    if paid := purchase.paid:
        claim, metered = paid.settlement, paid.payment.metered or pb.Metered()
        fields |= {
            "signerd-cost": paid.payment.cost,
            "signerd-ceiling": metered.ceiling_cost,
            "signerd-seller-cost": paid.seller_cost,
            "signerd-proved-cost": metered.proved_cost,
            "signerd-currency": paid.payment.currency,
            "signerd-pay-to": paid.payment.authorization.payee,
            "signerd-journal-head": paid.receipt.journal_head,
            "signerd-transaction": quote(claim.transaction) if claim else "",
            "signerd-settlement": "" if not claim else "pending" if claim.pending else "success" * claim.success,
            "signerd-warnings": ", ".join(note.tag for note in paid.payment.warnings),
            "signerd-poll-url": paid.poll_url and address.through_proxy(paid.poll_url, url),
        }
    return [(name.encode(), value.encode()) for name, value in fields.items() if value]


def _without(headers: httpx.Headers, unwanted: re.Pattern[str]) -> Pairs:
    named = {name.lower() for name in headers.get_list("connection", split_commas=True)}
    return [
        (name, value)
        for name, value in headers.raw
        if (plain := name.decode().lower()) not in named and not unwanted.fullmatch(plain.replace("_", "-"))
    ]


def _scoped(cookie: bytes, prefix: bytes) -> bytes:
    """To a caller's jar all payees are one host, so the path is what keeps a cookie from the others."""
    pair, *attributes = cookie.split(b";")
    kept = []
    for attribute in attributes:
        name, _, value = (part.strip() for part in attribute.partition(b"="))
        if name.lower() == b"path" and value.startswith(b"/"):
            kept.append(b" Path=" + prefix + value)
        elif name.lower() not in (b"path", b"domain", b"secure"):
            kept.append(attribute)
    return b";".join([pair, *kept])
