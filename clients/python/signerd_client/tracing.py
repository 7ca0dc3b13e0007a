"""An OpenTelemetry span for each try at a purchase, in a program that uses OpenTelemetry.

A span holds only the signer's words and the seller's host. A URL's path, its query, a request id and an error's text
can each carry a secret, and traces are read by many.
"""

from __future__ import annotations

import functools
import os
import re
import sys
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from signerd_client.gen import signer_pb2 as pb
from signerd_client.outcome import Outcome
from signerd_client.version import VERSION

if TYPE_CHECKING:
    from opentelemetry import trace

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(-.*)?")


class Span:
    """Only finds the trace id, unless the program has loaded OpenTelemetry's API, without which nothing records it.

    Its parent is the current span, or else the request's `traceparent`, or else that of the environment.
    """

    def __init__(self, agent: str, customer: str, url: str, method: str, traceparent: str = "") -> None:
        parent = _TRACEPARENT.fullmatch(traceparent) or _TRACEPARENT.fullmatch(
            os.environ.get("TRACEPARENT", "").strip()
        )
        #: For the signer to keep with the purchase.
        self.trace_id = parent[1] if parent else ""
        self._span: trace.Span | None = None
        self._facts: dict[str, str | bool] = {}
        self._held = False
        if not sys.modules.get("opentelemetry.trace"):
            return
        span = _start(parent[0] if parent else "")
        if (context := span.get_span_context()).is_valid:
            self.trace_id = f"{context.trace_id:032x}"
        if span.is_recording():
            self._span = span
            self._facts = {"signerd.agent": agent, "signerd.customer": customer, "http.request.method": method}
            with suppress(ValueError):
                self._facts["server.address"] = urlsplit(url).hostname or ""

    def decided(self, answer: pb.AuthorizeResponse) -> None:
        """The tag is that of the latest answer, so a hold that ends in a payment leaves none."""
        if self._span is None:
            return
        self._held = answer.HasField("pending")
        self._facts["signerd.tag"] = next((hold.tag for hold in answer.pending.holds), answer.denied.tag)
        if answer.customer:
            self._facts["signerd.customer"] = answer.customer
        if answer.HasField("signed"):
            self._facts.setdefault("signerd.signed_before", answer.signed_before)
            self._facts |= {
                "signerd.cost": answer.signed.cost,
                "signerd.currency": answer.signed.currency,
                "signerd.payment_id": answer.signed.receipt.payment_id,
            }

    def end(self, outcome: Outcome, *, only_signs: bool = False) -> None:
        """Only the first call counts. A caller that `only_signs` sends the payment itself, and learns the outcome."""
        span, self._span = self._span, None
        if span is None:
            return
        from opentelemetry.trace import StatusCode

        span.set_attributes({key: value for key, value in self._facts.items() if value != ""})
        span.set_attribute("signerd.outcome", outcome.value)
        if not (outcome is Outcome.DELIVERED or self._held or only_signs):
            span.set_status(StatusCode.ERROR)
        span.end()


def _start(traceparent: str) -> trace.Span:
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    is_nested = trace.get_current_span().get_span_context().is_valid
    parent = TraceContextTextMapPropagator().extract({"traceparent": traceparent}) if traceparent else None
    return _tracer().start_span("signerd.purchase", None if is_nested else parent)


@functools.cache
def _tracer() -> trace.Tracer:
    from opentelemetry import trace

    return trace.get_tracer("signerd-client", VERSION)
