"""Reads what a client needs of a seller's reply: whether it asks for x402, and what it claims of a payment.

Offers are judged by the signer alone.
"""

from __future__ import annotations

import base64
import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from urllib.parse import urljoin, urlsplit

from signerd_client.outcome import Outcome
from signerd_client.text import visible

CHALLENGE_HEADER = "PAYMENT-REQUIRED"
PAYMENT_HEADERS = ("PAYMENT-SIGNATURE", "X-PAYMENT")
#: The longest that an offer can make a client wait for the paid answer, in seconds.
MAX_WAIT = 3600

# Errors below 500 that say "not now" rather than "no".
_TRY_AGAIN = (402, 408, 409, 425, 429)
_POLL_HEADERS = ("Location", "Content-Location", "Operation-Location")
_POLL_KEYS = ("poll_url", "pollUrl", "status_url", "statusUrl")
# Not a stream of JSON lines, which has no end to wait for.
_JSON = re.compile(r"application/([\w.-]+\+)?json\s*(;|$)", re.I)
_AMOUNT = re.compile(r"[0-9]{1,78}")
_HASH = re.compile(r"0x[0-9a-fA-F]{64}")
# Money for gas is the facilitator's, and more in the agent's wallet would not help.
_NO_FUNDS = re.compile(
    r"(?!.*(facilitator|relayer|(?<![a-z])(gas|fee)))"
    r".*((insufficient|not.enough).{0,12}(funds|balance)|exceeds.balance|balance.{0,4}too.low)",
    re.I,
)
_MPP = re.compile(r"(^|,)\s*Payment(\s|,|$)", re.I)


@dataclass(frozen=True)
class Settlement:
    """The seller's word on a payment, unchecked."""

    success: bool
    transaction: str = ""
    error: str = ""
    #: The transaction was broadcast, and is not confirmed yet.
    pending: bool = False
    #: For a metered payment, what it says that it charged, in base units. Empty if it does not say.
    amount: str = ""

    @property
    def collected(self) -> bool:
        """Not after a receipt for zero, which leaves the whole payment for the seller to collect."""
        return self.success and self.amount != "0"

    @property
    def lacks_funds(self) -> bool:
        """Whether its error suggests that the wallet holds too little."""
        return not self.success and bool(_NO_FUNDS.match(self.error))


@dataclass(frozen=True)
class Reply:
    """`body` is the start of the body where `wants_body` says so, and empty otherwise."""

    status: int
    header: Callable[[str], str | None]
    body: bytes = b""
    received: float = field(default_factory=time.monotonic)

    @property
    def asks_for_x402(self) -> bool:
        if self.status != 402:
            return False
        # What looks like x402 but is cut short or malformed counts, so that it gets the signer's explanation.
        if header := (self.header(CHALLENGE_HEADER) or "").strip():
            fields = json_object(header)
            return "x402Version" in fields if fields else header.startswith(("{", "ey"))
        return self.body.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{") and b'"x402Version"' in self.body

    @property
    def asks_by_another_method(self) -> bool:
        return self.status == 402 and bool(_MPP.search(self.header("WWW-Authenticate") or ""))

    def as_answer_to(self, *, metered: bool) -> Reply:
        """x402's libraries refuse some payments with 412 in place of 402, and one that has settled is among them."""
        is_refusal = self.status == 412 and (metered or self.header(CHALLENGE_HEADER))
        return replace(self, status=402) if is_refusal else self

    @property
    def redirects(self) -> bool:
        return self.status in (301, 302, 303, 307, 308) and bool(self.header("Location"))

    @property
    def is_page_for_people(self) -> bool:
        """x402's libraries answer what looks like a browser with a page, and older ones leave the challenge out."""
        is_html = (self.header("Content-Type") or "").lower().startswith("text/html")
        return self.status == 402 and is_html and not self.asks_for_x402 and b"x402" in self.body

    @cached_property
    def document(self) -> dict[str, Any]:
        """The body's JSON, out of the `detail` in which FastAPI wraps a challenge that is raised."""
        fields = json_object(self.body)
        inner = fields.get("detail")
        return inner if "x402Version" not in fields and isinstance(inner, dict) and "x402Version" in inner else fields

    @cached_property
    def _challenge(self) -> dict[str, Any]:
        header = self.header(CHALLENGE_HEADER)
        return {} if self.status != 402 else json_object(header) if header else self.document

    @cached_property
    def receipt(self) -> dict[str, Any]:
        return json_object(self.header("PAYMENT-RESPONSE") or self.header("X-PAYMENT-RESPONSE") or "")

    @property
    def offers(self) -> list[dict[str, Any]]:
        listed = self._challenge.get("accepts")
        return [offer if isinstance(offer, dict) else {} for offer in listed] if isinstance(listed, list) else []

    @property
    def offers_sign_in(self) -> bool:
        extensions = self._challenge.get("extensions")
        return isinstance(extensions, dict) and bool(extensions.get("sign-in-with-x"))

    def quotes_other_than(self, amount: str) -> bool:
        amounts = [str(offer.get("amount", offer.get("maxAmountRequired"))) for offer in self.offers]
        return bool(amounts) and amount not in amounts

    def time_to_answer(self, offer_index: int) -> float:
        """How many seconds that offer gives the seller."""
        stated = str(self.offers[offer_index].get("maxTimeoutSeconds")) if offer_index < len(self.offers) else ""
        return min(float(stated), MAX_WAIT) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", stated) else 300

    @property
    def outcome(self) -> Outcome:
        """Of the reply to a paid request."""
        if self.status < 400:
            return Outcome.DELIVERED
        claim = self.settlement()
        undecided = self.status >= 500 or self.status in _TRY_AGAIN or (claim and claim.pending)
        return Outcome.UNKNOWN if undecided and not (claim and claim.collected) else Outcome.REFUSED

    def poll_urls(self, url: str) -> list[str]:
        """Where a 202 from `url` says that its result will be, on the same origin only."""
        if self.status != 202:
            return []
        named = [*map(self.header, _POLL_HEADERS), *map(self.document.get, _POLL_KEYS)]
        found = (_on_origin(url, link) for link in named if isinstance(link, str) and 0 < len(link) <= 8192)
        return list(dict.fromkeys(filter(None, found)))

    def settlement(self, censor: Callable[[str], str] = str) -> Settlement | None:
        """Of the reply to a paid request. None if the seller says nothing. Its words pass through `censor`."""
        claim = self.receipt
        if not claim and self.status != 402:
            return None
        error = _text(claim, "errorReason") or _text(self._challenge, "error") or _text(self.document, "error")
        success, transaction = claim.get("success") is True, _text(claim, "transaction")
        if not _HASH.fullmatch(transaction):
            transaction = censor(transaction)
        pending = not success and error == "settlement_pending"
        # Cut last, since half a secret would not be recognised.
        words = visible(transaction[:200])[:200], visible(censor(error)[:500])[:500]
        amount = str(claim.get("amount"))
        return Settlement(success, *words, pending, str(int(amount)) if success and _AMOUNT.fullmatch(amount) else "")


def wants_body(status: int, header: Callable[[str], str | None], *, paid: bool) -> bool:
    """Whether a Reply needs the start of this response's body. Any other is left to stream."""
    is_job = status == 202 and bool(_JSON.match(header("Content-Type") or ""))
    return status == 402 or (paid and (is_job or status == 412))


def _on_origin(base: str, link: str) -> str:
    """The link as a whole URL, spelt with the origin of `base`. Empty if it leads elsewhere."""
    try:
        home, target = urlsplit(base), urlsplit(urljoin(base, link))
        usual = 443 if home.scheme == "https" else 80
        if (home.scheme, home.hostname, home.port or usual) != (target.scheme, target.hostname, target.port or usual):
            return ""
    except ValueError:
        return ""
    return target._replace(netloc=home.netloc, fragment="").geturl()


def json_object(value: str | bytes) -> dict[str, Any]:
    """The JSON object in a header or a body, bare or in base64. Empty if there is none."""
    try:
        text = (value if isinstance(value, str) else value.decode("utf-8-sig")).strip()
        found = json.loads(text if text.startswith("{") else base64.urlsafe_b64decode(text + "=="))
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _text(fields: dict[str, Any], key: str) -> str:
    value = fields.get(key)
    return value if isinstance(value, str) else ""
