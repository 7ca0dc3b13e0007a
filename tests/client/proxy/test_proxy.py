"""`signerd-client proxy`. How purchases end is in test_sellers.py, which has the proxy as one way in."""

import asyncio
import http.client
import itertools
import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest

from signerd_client import AsyncSigner
from signerd_client.cli import main
from signerd_client.options import Options
from signerd_client.proxy import app
from signerd_client.proxy.addresses import Address
from signerd_client.proxy.headers import for_caller
from tests.client.proxying import proxying
from tests.client.scripted import TRANSACTION, asks, delivers, redirects
from tests.client.ways import NO_CERTIFICATES
from tests.support.signer import eventually

pytestmark = pytest.mark.slow

SAID = []
FREE = 200, {}, b"free"


@pytest.fixture(scope="module")
def base(world):
    with proxying(world.credential("researcher"), SAID, hosts=["Sidecar"]) as url:
        yield url


@pytest.fixture
def caller():
    with httpx.Client(verify=NO_CERTIFICATES, timeout=60) as client:
        yield client


def path_of(route):
    return httpx.URL(route.url).path


def through(base, route):
    return f"{base}/scripted{path_of(route)}"


def secret_of(base):
    return base.rpartition("/")[2]


def as_typed(base, target, headers=None):
    """Sends the request's target as it is. Returns the status and the body."""
    connection = http.client.HTTPConnection("127.0.0.1", httpx.URL(base).port)
    connection.request("GET", target, headers=headers or {})
    with connection.getresponse() as response:
        answer = response.status, response.read()
    connection.close()
    return answer


def test_curl_pays_through_the_command_and_no_log_has_the_secret(world):
    command = [sys.executable, "-m", "signerd_client", "proxy", "--listen=127.0.0.1:0", "--max-amount=0.015"]
    secret = "chosen-by-the-operator"
    environment = os.environ | {"SIGNERD_CREDENTIAL": str(world.credential("writer")), "SIGNERD_PROXY_SECRET": secret}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as proxy:
        try:
            base = proxy.stdout.readline().strip()
            curl = ["curl", "-si", "--compressed", "--noproxy", "*"]
            with world.expecting(10_000):
                paid = subprocess.check_output([*curl, f"{base}/shop/weather?key=private"], text=True)
                dear = subprocess.check_output([*curl, f"{base}/shop/echo", "-dx", "-Hsignerd-max-amount:1"], text=True)
        finally:
            proxy.terminate()
        log = proxy.stderr.read()
    assert base.startswith("http://127.0.0.1:") and secret_of(base) == secret
    assert "sunny" in paid and "signerd-cost: 0.01\n" in paid and "signerd-transaction: 0x" in paid
    assert dear.startswith("HTTP/1.1 403") and '"tag": "cap.caller"' in dear
    assert proxy.returncode == 0 and "GET shop/weather: 0.01 USD, delivered" in log
    assert secret not in log and "private" not in log


def test_openais_sdk_needs_only_a_base_url_and_retries_nothing_that_is_final(base, seller):
    chunk = {"id": "1", "object": "chat.completion.chunk", "choices": [{"index": 0, "delta": {"content": "Hi"}}]}
    events = delivers(
        f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode(), **{"Content-Type": "text/event-stream"}
    )

    def chat(route):
        with openai.OpenAI(base_url=through(base, route), api_key="none") as client:
            stream = client.chat.completions.create(model="m", messages=[], stream=True)
            return [part.choices[0].delta.content for part in stream]

    good, dear, broken = seller.route(paid=[events]), seller.route(asks("9000000")), seller.route(paid=[(502, {}, b"")])
    assert chat(good) == chat(good) == ["Hi"]
    assert len(set(good.payments)) == 2
    with pytest.raises(openai.PermissionDeniedError) as denied:
        chat(dear)
    assert (denied.value.code, len(dear.visits)) == ("PA_OVER_REQUEST_CAP", 1)
    with pytest.raises(openai.InternalServerError):
        chat(broken)
    assert len(broken.payments) == 1


@pytest.mark.parametrize(
    ("headers", "tag"),
    [
        ({"Host": "rebound.example"}, "proxy.host"),
        ({"Host": "localhost.rebound.example:8402"}, "proxy.host"),
        ({"Host": "localhost@rebound.example"}, "proxy.host"),
        ({"Origin": "https://page.example"}, "proxy.origin"),
        ({"Origin": "null"}, "proxy.origin"),
        ({"Sec-Fetch-Site": "cross-site"}, "proxy.origin"),
        ({"Host": "LOCALHOST:1"}, None),
        ({"Host": "sidecar:8402"}, None),
    ],
)
def test_a_web_page_or_a_foreign_host_is_refused(base, seller, caller, headers, tag):
    route = seller.route((200, {}, b'{"error": {}}'))
    assert caller.get(through(base, route), headers=headers).json()["error"].get("tag") == tag
    assert bool(route.visits) == (tag is None)


def test_no_path_leads_past_the_secret_or_to_another_origin(base, world):
    route, secret = world.stranger.route(FREE), secret_of(base)
    path, host = path_of(route), world.stranger.origin.removeprefix("http://")
    for target in ("/", f"/shop{path}", f"/{secret[:-1]}/shop/free", f"/{secret}x/shop/free", route.url):
        assert b"proxy.secret" in as_typed(base, target)[1], target
    for rest in ("", host, route.url, f"shop@{host}", f"shop%2F..%2F{host}", "..", "SHOP"):
        assert b"fetch.unpinned" in as_typed(base, f"/{secret}/{rest}{path}")[1], rest
    for rest in (f"/{host}", f"@{host}", f"\\{host}", f"../../{host}", route.url, f"#@{host}"):
        assert as_typed(base, f"/{secret}/shop/{rest}{path}")[0] in (400, 404), rest
    assert route.visits == []


def test_the_secret_and_headers_that_reroute_never_reach_the_seller(base, seller, caller):
    route = seller.route()
    url, dropped = through(base, route), ["Referer", "X-Forwarded-Host", "X-Original-URL", "X_HTTP_Method_Override"]
    headers = dict.fromkeys([*dropped, "X-Payment", "X-Hop"], "x") | {"Connection": "x-hop", "X-Callback": base}
    assert caller.get(url, headers=headers | {"Accept-Encoding": "br, gzip", "signerd-reason": "x"}).is_success
    assert route.visits[0].headers.keys() == {"host", "accept", "accept-encoding", "user-agent"}
    assert route.visits[0].headers["accept-encoding"] == "gzip"
    assert f"http://{route.visits[0].headers['host']}" == seller.origin
    split = iter([b"x" * 100_000 + base[:-9].encode(), base[-9:].encode()])
    for refused in (caller.get(url, params={"back": base}), caller.post(url, content=split)):
        assert refused.json()["error"]["tag"] == "proxy.leak"
    assert len(route.visits) == 2 and not any(secret_of(base) in line for line in SAID)


@pytest.mark.parametrize(
    ("link", "expected"),
    [
        ("next?a=%2e%2e#part", "BASE/v1/next?a=%2e%2e#part"),
        ("/a%2Fb", "BASE/a%2Fb"),
        ("HTTPS://SHOP.example:443/x", "BASE/x"),
        ("https://shop.example", "BASE/"),
        ("../../../news/x", "BASE/news/x"),
        ("/%2e%2E/.%2e/news/x", "BASE/news/x"),
        ("/..\\news\\x", "BASE/..%5Cnews%5Cx"),
        ("//files.example/x", "https://files.example/x"),
        ("https://shop.example:8443/x", "https://shop.example:8443/x"),
        ("http:../../news/x", ""),
        ("https://shop.example:port/", ""),
    ],
)
def test_a_sellers_link_stays_under_its_own_name(link, expected):
    address = Address("BASE", "shop", "/v1/item")
    assert address.through_proxy(link, httpx.URL("https://shop.example/v1/item")) == expected


def test_a_caller_that_is_redirected_away_is_told_to_name_no_referrer(base, seller, world, caller):
    route = seller.route((302, {"Location": world.stranger.route().url, "Referrer-Policy": "unsafe-url"}, b""))
    assert caller.get(through(base, route)).headers.get_list("referrer-policy") == ["no-referrer"]


def test_a_secret_that_is_percent_encoded_is_still_kept_from_the_seller(base, seller, caller):
    route = seller.route()
    encoded = "".join(f"%{byte:02x}" for byte in secret_of(base).encode())
    assert caller.get(f"{through(base, route)}?next={encoded}").json()["error"]["tag"] == "proxy.leak"
    assert not route.visits


def test_a_chain_of_paid_redirects_is_one_purchase(base, seller, caller):
    second = seller.route()
    first = seller.route(paid=[redirects(second.url)])
    answer = caller.get(through(base, first), follow_redirects=True)
    assert answer.history[0].headers["location"] == through(base, second)
    assert (answer.status_code, len(first.payments), second.payments) == (403, 1, [])


def test_a_paid_redirect_is_one_purchase_however_the_caller_encodes_it(base, seller, caller):
    second = seller.route()
    first = seller.route(paid=[redirects(f"{second.url}/%7efile")])
    assert caller.get(through(base, first)).status_code == 307
    assert (caller.get(f"{through(base, second)}/~file").status_code, second.payments) == (403, [])


def test_a_seller_forges_no_receipt_and_sets_no_cookie_for_another(base, seller, world, caller):
    forged = {"Signerd-Cost": "0", "Set-Cookie": "a=1; Path=/; Secure; Domain=shop.example"}
    own, other = seller.route((200, forged, b"")), world.club.route(FREE)
    answer = caller.get(through(base, own))
    assert "signerd-cost" not in answer.headers and answer.headers["signerd-outcome"] == "not_paid"
    caller.get(through(base, own))
    caller.get(f"{base}/club{path_of(other)}")
    assert own.visits[1].headers["cookie"] == "a=1" and "cookie" not in other.visits[0].headers


def test_options_come_as_headers_and_the_receipt_goes_back(base, seller, signer, caller):
    route = seller.route()
    told = {"Signerd-Request-Id": route.url, "signerd-reason": "Tromsø".encode(), "signerd-label": "job=4, step=a"}
    receipt = caller.get(through(base, route), headers=told).headers
    [payment] = signer.payments(1)
    assert (payment.request_id, payment.reason, payment.labels) == (route.url, "Tromsø", {"job": "4", "step": "a"})
    assert (receipt["signerd-payment-id"], receipt["signerd-transaction"]) == (payment.payment_id, TRANSACTION)


@pytest.mark.parametrize(
    "headers",
    [
        [("signerd-max-ammount", "1")],
        [("x-signerd-max-amount", "1")],
        [("signerd-max-amount", "")],
        [("signerd-max-amount", "0,001")],
        [("signerd-max-amount", "1"), ("signerd_max_amount", "0.001")],
        [("signerd-wait", "nan")],
        [("signerd-label", "job")],
        [("signerd-request-id", "")],
    ],
)
def test_an_option_that_is_not_understood_buys_nothing(base, seller, caller, headers):
    route = seller.route()
    assert caller.get(through(base, route), headers=headers).status_code == 400
    assert route.visits == []


def test_a_caller_that_names_no_purchase_gets_what_was_approved(base, world, seller, caller):
    url = through(base, seller.route(asks("600000")))
    held, again = caller.get(url), caller.get(url)
    assert (held.status_code, held.headers["x-should-retry"], held.json()["error"]["type"]) == (402, "false", "held")
    assert again.json() == held.json()
    world.answer(held.headers["signerd-approval-id"], True)
    assert caller.get(url).text == "goods"
    anew = caller.get(url).json()["error"]
    world.answer(anew["approval_id"], False)
    assert anew["request_id"] != held.json()["error"]["request_id"]


def test_it_waits_for_an_approval_only_while_the_caller_does(base, world, seller, caller):
    route = seller.route(asks("600000"))
    url, wait = through(base, route), {"signerd-wait": "60"}
    approval_id = caller.get(url).headers["signerd-approval-id"]
    with pytest.raises(httpx.ReadTimeout):
        caller.get(url, headers=wait, timeout=0.5)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(caller.get, url, headers=wait)
        eventually(lambda: len(route.visits) == 3)
        world.answer(approval_id, True)
        assert waiting.result().text == "goods"
    assert len(route.payments) == 1


def test_a_caller_that_hangs_up_frees_the_seller_and_does_not_pay_twice(base, seller, caller):
    freed = threading.Event()

    def endless():
        try:
            while True:
                yield b"x" * 65536
        finally:
            freed.set()

    route = seller.route(paid=[lambda: delivers(endless()), delivers()])
    with caller.stream("GET", through(base, route)) as response:
        next(response.iter_raw())
    assert freed.wait(30)
    assert caller.get(through(base, route)).text == "goods"
    assert len(set(route.payments)) == 1


@pytest.mark.parametrize("body", [lambda: b"short", lambda: itertools.repeat(b"x" * 65536)], ids=["short", "endless"])
async def test_no_connection_to_a_seller_is_left_in_use_whenever_its_caller_hangs_up(world, seller, body):
    route = seller.route(lambda: (200, {}, body()))
    path = f"/secret/scripted{path_of(route)}".encode()
    scope = {"method": "GET", "raw_path": path, "query_string": b"", "server": ("127.0.0.1", 1)}

    async def hang_up(turns):
        answered, messages = asyncio.Event(), [{"type": "http.request"}]

        async def receive():
            if messages:
                return messages.pop()
            await answered.wait()
            for _ in range(turns):
                await asyncio.sleep(0)
            return {"type": "http.disconnect"}

        async def send(message):
            assert message.get("status", 200) == 200
            answered.set()

        await proxy(scope | {"headers": [(b"host", b"127.0.0.1")]}, receive, send)

    async with AsyncSigner.from_file(world.credential("researcher")) as signer:
        proxy = app.Proxy(signer, "secret", [], Options(), print)
        for turns in range(16):
            await hang_up(turns)
        assert [each for each in proxy._http._transport._pool.connections if not each.is_idle()] == []
        await proxy.close()


def test_an_upload_arrives_whole_or_is_refused_by_its_size(base, seller, caller, monkeypatch):
    route, piece = seller.route(), os.urandom(1 << 20)
    assert caller.post(through(base, route), content=iter([piece] * 3)).is_success
    assert [visit.body == piece * 3 for visit in route.visits] == [True, True]
    monkeypatch.setattr(app, "MAX_BODY", 10)
    for content in (b"x" * 11, iter([b"x" * 11])):
        assert caller.post(through(base, route), content=content).status_code == 413


def in_two_parts(route, first, second):
    """The second is sent only once the seller has some of the first."""
    yield first
    eventually(lambda: route.pieces)
    yield second() if callable(second) else second


@pytest.mark.parametrize("headers", [{}, {"Content-Length": "6"}])
def test_an_upload_reaches_the_seller_while_it_comes_and_is_paid_for_whole(base, seller, caller, headers):
    route = seller.route(paid=[(502, {}, b""), delivers()])
    lost = caller.post(through(base, route), content=in_two_parts(route, b"one", b"two"), headers=headers)
    assert lost.headers["signerd-outcome"] == "unknown"
    assert caller.post(through(base, route), content=b"onetwo").text == "goods"
    assert [visit.body for visit in route.visits] == [b"onetwo"] * 4
    assert len(set(route.payments)) == 1


def test_an_upload_is_cut_before_any_of_the_secret(base, seller, caller):
    route, secret = seller.route(), secret_of(base).encode()
    refused = caller.post(through(base, route), content=in_two_parts(route, b"see:" + secret[:-1], secret[-1:]))
    assert refused.json()["error"]["tag"] == "proxy.leak"
    assert route.cut.wait(30)
    assert (b"".join(route.pieces), route.visits) == (b"see:", [])


def test_an_upload_that_ends_as_the_secret_begins_loses_nothing(base, seller, caller):
    route, body = seller.route(), secret_of(base)[:5].encode()
    assert caller.post(through(base, route), content=body).text == "goods"
    assert [visit.body for visit in route.visits] == [body, body]


def test_an_upload_that_the_caller_gives_up_is_not_finished_for_it(base, seller, caller):
    route = seller.route()
    with pytest.raises(ZeroDivisionError):
        caller.post(through(base, route), content=in_two_parts(route, b"one", lambda: 1 / 0))
    assert route.cut.wait(30)
    assert route.visits == []


def test_a_bad_flag_is_named(world, capsys, monkeypatch):
    def fails(*flags):
        assert main(["proxy", f"--credential={world.credential('writer')}", *flags]) == 1
        return capsys.readouterr().err

    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Cannot listen" in fails(f"--listen=127.0.0.1:{taken.getsockname()[1]}")
    assert "HOST:PORT" in fails("--listen=8402")
    assert "--max-amount" in fails("--max-amount=")
    monkeypatch.setenv("SIGNERD_PROXY_SECRET", "short")
    assert "SIGNERD_PROXY_SECRET" in fails()


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        (
            "Link",
            '<https://shop.example/a?p=2,3>; rel="next"; title="<x>, \\"<y>", <../b>; rel=prev, <https://cdn.example/c>',
            '<BASE/a?p=2,3>; rel="next"; title="<x>, \\"<y>", <BASE/b>; rel=prev, <https://cdn.example/c>',
        ),
        ("Link", "<?page=2>; rel=next, </users{?since}>", "<BASE/v1/items?page=2>; rel=next, <BASE/users{?since}>"),
        ("Link", "</%2e%2e/other/x>", "<BASE/other/x>"),
        ("Link-Template", '"/books/{id}"; rel="item", "/a"', '"BASE/books/{id}"; rel="item", "BASE/a"'),
        ("Operation-Location", "https://shop.example:443/jobs/7", "BASE/jobs/7"),
        ("X-Next-Page", "/v1/items?page=2", "BASE/v1/items?page=2"),
        ("X-Result", "https://SHOP.example/r", "BASE/r"),
        ("Location", "http://shop.example/behind-tls", "BASE/behind-tls"),
        ("X-Next-Page", "2", "2"),
        ("X-Cursor", "/9j/4AAQ", "/9j/4AAQ"),
        ("X-Poll-Url", "https://shop.example.evil.example/x", "https://shop.example.evil.example/x"),
    ],
)
def test_no_header_leads_from_the_proxy_to_its_seller(name, given, expected):
    address = Address("http://127.0.0.1:8402/secret/shop", "shop", "/v1/items")
    sent = dict(for_caller(httpx.Headers({name: given}), address, httpx.URL("https://shop.example/v1/items")))
    assert sent[name.encode()].decode() == expected.replace("BASE", address.base)
