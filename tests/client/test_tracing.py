"""The span of a purchase, as OpenTelemetry's own SDK records it."""

import gc
import subprocess
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from signerd_client import AsyncSigner, Denied, PaymentUnconfirmed, Pending, tracing
from tests.client.scripted import LOST, asks, encoded
from tests.client.scripted import challenge as offer
from tests.support.tools import wait_for

PROGRAM = """
import sys
from signerd_client import Signer

with Signer.from_file(sys.argv[1]) as signer, signer.httpx_client() as http:
    http.get(sys.argv[2])
    assert not [name for name in sys.modules if name.startswith("opentelemetry")]
    assert not signer.payments(1)[0].trace_id

    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider, export

    http.get(sys.argv[2])
    assert not signer.payments(1)[0].trace_id

    provider = TracerProvider()
    provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
    trace.set_tracer_provider(provider)
    http.get(sys.argv[2])
"""


@pytest.fixture
def spans(monkeypatch):
    """A process sets its provider once and for good, so only PROGRAM does."""
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(tracing, "_tracer", lambda: provider.get_tracer("test"))
    return exporter.get_finished_spans


def told(span):
    facts = (span.attributes.get(f"signerd.{name}") for name in ("outcome", "cost", "tag"))
    return *facts, span.status.status_code is StatusCode.ERROR


def test_only_a_program_that_traces_loads_opentelemetry_or_sends_a_trace_id(world, signer, seller):
    command = [sys.executable, "-c", PROGRAM, world.credential("researcher"), seller.route().url]
    printed = subprocess.run(command, capture_output=True, text=True)
    assert printed.stdout.count('"name": "signerd.purchase"') == 1, printed.stderr
    assert f'"trace_id": "0x{signer.payments(1)[0].trace_id}"' in printed.stdout


async def test_a_span_is_a_child_of_the_callers_and_holds_no_secret(world, seller, spans):
    url = seller.route().url.replace("//", "//user:hunter2@") + "/hunter3?key=hunter4"
    async with AsyncSigner.from_file(world.credential("researcher")) as signer, signer.httpx_client() as http:
        with tracing._tracer().start_as_current_span("job"):
            await http.get(seller.route((200, {}, b"free")).url)
            await http.get(url, extensions={"signerd": {"request_id": "hunter5", "reason": "hunter6"}})
        [payment] = await signer.payments(1)
    span, job = spans()
    assert (span.name, span.parent.span_id) == ("signerd.purchase", job.context.span_id)
    assert told(span) == ("delivered", "0.01", None, False)
    assert (span.attributes["server.address"], span.attributes["signerd.currency"]) == ("127.0.0.1", "USD")
    assert (span.attributes["signerd.payment_id"], span.attributes["signerd.signed_before"]) == (
        payment.payment_id,
        False,
    )
    assert payment.trace_id == f"{job.context.trace_id:032x}"
    assert "hunter" not in span.to_json()


@pytest.mark.parametrize(
    ("asked", "paid", "expected"),
    [
        (asks("5000000"), None, ("not_paid", None, "cap.agent", True)),
        (asks("600000"), None, ("not_paid", None, "approval.threshold", False)),
        (asks(), [(404, {}, b"no")], ("refused", "0.01", None, True)),
        (asks(), [(503, {}, b"later")], ("unknown", "0.01", None, True)),
        (asks(), [LOST], ("unknown", "0.01", None, True)),
        (asks(), [(200, {"Content-Length": "9"}, b"half")], ("unknown", "0.01", None, True)),
    ],
    ids=["denied", "held", "refused", "failed", "lost", "cut"],
)
def test_a_span_has_the_outcome_that_the_caller_got(world, signer, seller, spans, asked, paid, expected):
    with signer.httpx_client() as http:
        try:
            http.get(seller.route(asked, paid=paid).url)
        except Pending as held:
            world.answer(held.approval_id, approved=False)
        except (Denied, PaymentUnconfirmed):
            pass
    assert list(map(told, spans())) == [expected]


def test_a_retry_says_that_its_cost_was_counted_before(signer, seller, spans):
    route = seller.route(paid=[(503, {}, b""), (200, {}, b"goods")])
    with signer.httpx_client() as http:
        http.get(route.url)
        http.get(route.url)
    assert [span.attributes["signerd.signed_before"] for span in spans()] == [False, True]


def test_the_span_of_a_response_that_is_dropped_unread_still_ends(signer, seller, spans):
    with signer.httpx_client() as http:
        http.send(http.build_request("GET", seller.route().url), stream=True)
        gc.collect()
        wait_for(spans, "the span's end")
    assert list(map(told, spans())) == [("unknown", "0.01", None, True)]


def test_a_payment_that_its_caller_sends_has_a_span_too(signer, seller, spans, tmp_path):
    order = {"url": seller.route().url, "header": encoded(offer()), "request_id": str(tmp_path)}
    signer.authorize(**order)
    with pytest.raises(Denied) as raised:
        signer.authorize(**order | {"request_id": f"{tmp_path}/2"}, max_amount="0.001")
    assert list(map(told, spans())) == [("unknown", "0.01", None, False), ("not_paid", None, raised.value.tag, True)]
