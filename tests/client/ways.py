"""Every Python way in, as the `buy` that tests/sellers/check.py takes. Each is a context manager over a credential."""

import asyncio
import io
import json
import re
import ssl
import sys
import uuid
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from unittest import mock

import httpx
from anyio.from_thread import start_blocking_portal
from mcp import Client
from x402.http.clients import httpx as sdk_httpx
from x402.http.clients import requests as sdk_requests

from signerd_client import AlreadyDelivered, AsyncSigner, Pending, Signer, SignerError, WalletEmpty, httpx_exchange
from signerd_client.cli import main
from signerd_client.mcp.server import build
from signerd_client.transport import PayingTransport
from signerd_client.x402 import SignerdClient, SignerdClientSync, purchase, x402_requests, x402HttpxClient
from tests.client.proxying import proxying

# Loading the system's certificates would take longer than a purchase, and the sellers here speak plain HTTP.
NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def options(request):
    return {"request_id": request.request_id or None, "max_amount": request.max_amount or None}


def limited(request):
    return mock.patch.object(httpx_exchange, "TIMEOUT", request.default_timeout or httpx_exchange.TIMEOUT)


def answered(response, paid, body):
    claim = paid and paid.settlement
    outcome = paid.outcome if paid else "not_paid"
    assert response.headers.get("signerd-outcome", "not_paid") == outcome
    return {
        "outcome": outcome,
        "status": response.status_code,
        "text": body.decode(),
        "transaction": claim and claim.transaction,
        "pending": claim and claim.pending,
        "seller_cost": paid and paid.seller_cost,
        "unsupported": "signerd-denial" in response.headers,
        "no_retry": response.headers.get("x-should-retry") == "false",
        "warnings": [note.tag for note in paid.payment.warnings] if paid else [],
    } | dict.fromkeys(("code", "held", "already"))


def raised(error):
    claim = getattr(error, "settlement", None)
    return {
        "outcome": error.outcome,
        "error": str(error),
        "said": error.seller_said,
        "code": getattr(error, "code", None),
        "held": isinstance(error, Pending),
        "approval_id": getattr(error, "approval_id", None),
        "already": isinstance(error, AlreadyDelivered),
        "unfunded": isinstance(error, WalletEmpty),
        "transaction": getattr(error, "transaction", None),
        "pending": claim and claim.pending,
    } | dict.fromkeys(("status", "text", "unsupported", "no_retry"))


def catching(buy):
    def caught(request):
        try:
            with limited(request):
                return buy(request)
        except SignerError as error:
            return raised(error)

    return caught


def patience(request):
    """A blocking caller leaves a seller that stalls by a time limit of its own."""
    return {"timeout": 2.0} if request.leave_when else {}


async def leaving(request, buying):
    """An asyncio caller leaves by cancelling. Returns what `buying` does if the seller is not going to stall."""
    if not request.leave_when:
        return await buying
    call = asyncio.ensure_future(buying)
    async with httpx.AsyncClient(verify=NO_CERTIFICATES, timeout=60) as http:
        await http.get(request.leave_when)
    # Lets the response's head arrive.
    await asyncio.sleep(0.1)
    assert call.cancel()
    await asyncio.wait([call])
    return {"outcome": "unknown"}


def arguments(request):
    return {"method": request.method, "url": request.url, "headers": request.headers}


def _blocking_httpx(client):
    def buy(request):
        given = arguments(request) | {"content": request.body, "extensions": {"signerd": options(request)}}
        with client() as http, http.stream(**given, **patience(request), follow_redirects=True) as response:
            body = b"".join(request.on_first_part() or part for part in response.iter_bytes())
        return answered(response, response.extensions.get("signerd"), body)

    return catching(buy)


@contextmanager
def httpx_client(credential):
    with Signer.from_file(credential) as signer:
        yield _blocking_httpx(lambda: signer.httpx_client(verify=NO_CERTIFICATES))


@contextmanager
def httpx_transport(credential):
    def client():
        transport = PayingTransport(signer, httpx.HTTPTransport(verify=NO_CERTIFICATES))
        return httpx.Client(transport=transport, timeout=httpx_exchange.TIMEOUT)

    with Signer.from_file(credential) as signer:
        yield _blocking_httpx(client)


@contextmanager
def httpx2_client(credential):
    with Signer.from_file(credential) as signer:
        yield _blocking_httpx(lambda: signer.httpx2_client(verify=NO_CERTIFICATES))


@contextmanager
def _asyncio(credential, buy):
    signer = AsyncSigner.from_file(credential)
    with asyncio.Runner() as runner:
        yield catching(lambda request: runner.run(leaving(request, buy(signer, request))))
        runner.run(signer.close())


async def _streamed(client, request, **more):
    given = arguments(request) | {"content": request.body, "follow_redirects": True} | more
    async with client as http, http.stream(**given) as response:
        body = b"".join([request.on_first_part() or part async for part in response.aiter_bytes()])
    return response, body


def _async_httpx(credential, client):
    async def buy(signer, request):
        response, body = await _streamed(client(signer), request, extensions={"signerd": options(request)})
        return answered(response, response.extensions.get("signerd"), body)

    return _asyncio(credential, buy)


def async_httpx_client(credential):
    return _async_httpx(credential, lambda signer: signer.httpx_client(verify=NO_CERTIFICATES))


def async_httpx2_client(credential):
    return _async_httpx(credential, lambda signer: signer.httpx2_client(verify=NO_CERTIFICATES))


def sdk_httpx_drop_in(credential):
    async def buy(signer, request):
        with purchase(**options(request)):
            response, body = await _streamed(x402HttpxClient(signer, verify=NO_CERTIFICATES), request)
        return answered(response, response.extensions.get("signerd"), body)

    return _asyncio(credential, buy)


def _requested(session, request):
    with (
        session,
        session.request(**arguments(request), data=request.body, stream=True, **patience(request)) as response,
    ):
        return response, b"".join(request.on_first_part() or part for part in response.iter_content(1))


@contextmanager
def sdk_requests_drop_in(credential):
    def buy(request):
        with purchase(**options(request)):
            response, body = _requested(x402_requests(signer), request)
        return answered(response, response.signerd, body)

    with Signer.from_file(credential) as signer:
        yield catching(buy)


def _through_the_sdk(bought, response, body):
    """The SDK's own transports let nothing be added to a response."""
    response.headers["signerd-outcome"] = bought.outcome
    return {key: value for key, value in answered(response, bought.paid, body).items() if key != "no_retry"}


def sdk_own_httpx(credential):
    async def buy(signer, request):
        transport = httpx.AsyncHTTPTransport(verify=NO_CERTIFICATES)
        paying = sdk_httpx.x402AsyncTransport(SignerdClient(signer, request.method), transport)
        with purchase(**options(request) | {"request_id": request.request_id or str(uuid.uuid4())}) as bought:
            return _through_the_sdk(bought, *await _streamed(httpx.AsyncClient(transport=paying), request))

    return _asyncio(credential, buy)


@contextmanager
def sdk_own_requests(credential):
    def buy(request):
        session = sdk_requests.x402_requests(SignerdClientSync(signer, request.method))
        with purchase(**options(request) | {"request_id": request.request_id or str(uuid.uuid4())}) as bought:
            return _through_the_sdk(bought, *_requested(session, request))

    with Signer.from_file(credential) as signer:
        yield catching(buy)


@contextmanager
def shell(credential):
    def buy(request):
        class Pipe(io.BytesIO):
            def write(self, part):
                request.on_first_part()
                return super().write(part)

        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options(request).items() if value]
        flags += [f"-H{name}: {value}" for name, value in request.headers.items()]
        flags += [f"--data-raw={request.body.decode()}"] if request.body else []
        flags += [f"-m{seconds}" for seconds in patience(request).values()]
        with limited(request), redirect_stdout(io.TextIOWrapper(Pipe())), redirect_stderr(io.StringIO()) as errors:
            code = main(["pay", request.url, "-iL", "-X", request.method, f"--credential={credential}", *flags])
            head, _, text = sys.stdout.buffer.getvalue().decode().partition("\r\n\r\n")
        said = errors.getvalue()
        outcome = found(r"Outcome: (\w+)", said) or found(r"signerd-outcome: (\w+)", head) or "not_paid"
        assert code in {"delivered": (0, 5), "refused": (3, 5), "unknown": (3, 5), "not_paid": (0, 3, 4)}[outcome], said
        assert ("run the same command" in said) == (outcome == "unknown" or code == 4), said
        return {
            "outcome": outcome,
            "error": said,
            "said": json.loads(found(r'The seller said: (".*")', said) or "null"),
            "text": text,
            "code": found(r"Denied, (\w+)", said),
            "held": code == 4,
            "approval_id": found(r"signerd approve (\S+)`", said),
            "already": "already delivered" in said,
            "unfunded": "Fund the wallet first" in said,
            "transaction": found(r"transaction (0x\w+)", said),
            "pending": "not confirmed" in said,
            "seller_cost": found(r"up to \S+ USD \(the seller says (\S+)\)", said) or "",
            "unsupported": code == 3 and "PA_SCHEME_NOT_SUPPORTED" in said,
        } | ({"status": int(head.split()[1])} if head else {})

    with mock.patch("httpx._transports.default.create_ssl_context", return_value=NO_CERTIFICATES):
        yield buy


def found(pattern, text):
    match = re.search(pattern, text)
    return match and match[1]


@contextmanager
def mcp(credential):
    quotes = {}

    def call(tool, **given):
        return portal.call(client.call_tool, tool, given).structured_content

    def buy(request):
        # A quote stands for a request id.
        named = request.request_id and (request.request_id, request.url)
        with limited(request):
            given = {"url": request.url, "method": request.method, "body": request.body.decode()}
            headers = [f"{name}: {value}" for name, value in request.headers.items()]
            result = quotes.get(named) or call("get_quote", **given, headers=headers)
            if result["status"] == "quoted":
                quotes.update({named: result} if named else {})
                paying = client.call_tool("pay_quote", {"quote_id": result["quote_id"]})
                result = portal.call(leaving, request, paying)
                if request.leave_when:
                    return result
                result = result.structured_content
        return {
            "text": result.get("untrusted_content"),
            "said": result.get("untrusted_reason"),
            "held": result["status"] == "held",
            "seller_cost": result.get("seller_cost") or "",
            "unsupported": result.get("code") == "PA_SCHEME_NOT_SUPPORTED",
            **{key: result.get(key) for key in ("outcome", "code", "approval_id", "transaction", "pending", "message")},
        } | ({"status": result["http_status"]} if "http_status" in result else {})

    signer = AsyncSigner.from_file(credential)
    with ExitStack() as stack, mock.patch("signerd_client.mcp.quotes.JOIN_SECONDS", 0.2):
        portal = stack.enter_context(start_blocking_portal())
        stack.enter_context(portal.wrap_async_context_manager(signer))
        client = stack.enter_context(portal.wrap_async_context_manager(Client(build(signer))))
        yield buy


@contextmanager
def proxy(credential):
    """A caller that knows nothing of signerd but its headers."""

    async def unanswered(*given, **more):
        async with httpx.AsyncClient(verify=NO_CERTIFICATES, timeout=60) as http:
            await http.request(*given, **more)

    def buy(request):
        origin = next((origin for origin in names if request.url.startswith(f"{origin}/")), None)
        url = f"{base}/{names[origin]}{request.url.removeprefix(origin)}" if origin else request.url
        told = {f"signerd-{name.replace('_', '-')}": value for name, value in options(request).items() if value}
        given = {"headers": request.headers | told, "content": request.body, "follow_redirects": True}
        if request.leave_when:
            return asyncio.run(leaving(request, unanswered(request.method, url, **given)))
        with (
            httpx.Client(verify=NO_CERTIFICATES, timeout=60) as http,
            http.stream(request.method, url, **given) as last,
        ):
            try:
                body = b"".join(request.on_first_part() or part for part in last.iter_bytes())
            except httpx.RemoteProtocolError:
                return {"outcome": "unknown", "held": False}
        receipt = next((step.headers for step in [last, *last.history] if "signerd-outcome" in step.headers), {})
        error = json.loads(body)["error"] if body.startswith(b'{"error": {"message"') else {}
        return {
            "outcome": receipt.get("signerd-outcome", "not_paid"),
            "error": error.get("message"),
            "said": error.get("seller_said"),
            "status": None if error else last.status_code,
            "text": None if error else body.decode(),
            "code": error.get("code"),
            "held": error.get("type") == "held",
            "approval_id": error.get("approval_id"),
            "already": error.get("type") == "already_delivered",
            "unfunded": error.get("type") == "wallet_empty",
            "transaction": receipt.get("signerd-transaction"),
            "seller_cost": receipt.get("signerd-seller-cost", ""),
            "pending": receipt.get("signerd-settlement") == "pending",
            "unsupported": receipt.get("signerd-denial") == "offer.scheme",
            "no_retry": receipt.get("x-should-retry") == "false",
            "warnings": receipt.get("signerd-warnings", "").split(", "),
        }

    with Signer.from_file(credential) as signer:
        names = {pin.origin: pin.name for pin in signer.status().pins}
    with proxying(credential) as base:
        yield buy


ALL = [
    httpx_client,
    httpx_transport,
    async_httpx_client,
    sdk_httpx_drop_in,
    sdk_requests_drop_in,
    sdk_own_httpx,
    sdk_own_requests,
    shell,
    mcp,
    proxy,
]
