"""Whatever the environment says of proxies, a client can be made, and each request takes the way that was meant."""

import re
import socketserver
import threading

import httpx
import pytest

from signerd.chain.web import JsonServer
from signerd.notify import chat
from signerd.notify.digest import Message
from signerd_client import web
from tests.support.tools import ROOT

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\n{}"
ODD = [
    {"NO_PROXY": "localhost,fd07:b51a:cc66:f0::/64"},
    {"NO_PROXY": "[::1]"},
    {"NO_PROXY": "[::1]:8080,<local>,a b,:,/,\u00fc.example,http://["},
    {"ALL_PROXY": "socks5://127.0.0.1:1"},
    {"ALL_PROXY": "socks4://127.0.0.1:1", "HTTPS_PROXY": "http://["},
]


class Answering(socketserver.StreamRequestHandler):
    """A server, an HTTP proxy and a SOCKS proxy in one. It passes nothing on, and notes what it was asked for."""

    def handle(self):
        if self.rfile.peek(1)[:1] == b"\x05":
            self.rfile.read(self.rfile.read(2)[1])
            self.wfile.write(b"\x05\x00")
            self.server.asked.append("socks " + self.rfile.read(self.rfile.read(5)[4] + 2)[:-2].decode())
            self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        head = b"".join(iter(self.rfile.readline, b"\r\n"))
        self.rfile.read(int((re.search(rb"(?i)content-length: (\d+)", head) or [0, 0])[1]))
        self.server.asked.append(head.split()[1].decode())
        self.wfile.write(OK)


@pytest.fixture
def server():
    with socketserver.TCPServer(("127.0.0.1", 0), Answering) as made:
        made.asked, made.address = [], f"127.0.0.1:{made.server_address[1]}"
        threading.Thread(target=made.serve_forever, args=(0.01,), daemon=True).start()
        yield made
        made.shutdown()


@pytest.fixture
def environment(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return lambda **variables: [monkeypatch.setenv(*each) for each in variables.items()]


@pytest.mark.parametrize("variables", ODD)
async def test_variables_that_httpx_cannot_read_stop_no_request(server, environment, variables):
    environment(**variables)
    with web.client() as plain:
        assert plain.get(f"http://{server.address}/").is_success
    async with web.async_client() as other:
        assert (await other.get(f"http://{server.address}/")).is_success
    assert JsonServer(f"http://{server.address}/", 10).post({}).body == {}


@pytest.mark.parametrize(
    ("scheme", "asked"),
    [("", ["http://node.test/a"]), ("http://", ["http://node.test/a"]), ("socks5://", ["socks node.test", "/a"])],
)
async def test_another_host_is_reached_through_the_proxy(server, environment, scheme, asked):
    environment(ALL_PROXY=scheme + server.address, NO_PROXY="fd07::/64")
    assert JsonServer("http://node.test/a", 10).post({}).status == 200
    async with web.async_client() as other:
        await other.get("http://node.test/a")
    assert server.asked == 2 * asked


def test_a_proxy_that_cannot_be_used_is_named_without_its_password_and_never_gone_around(environment):
    environment(ALL_PROXY="socks4://me:hunter2@127.0.0.1:1")
    with pytest.raises(ConnectionError, match=r"^ALL_PROXY is not the URL of an http, https or socks5 proxy$"):
        JsonServer("http://node.test/", 10).post({})


def test_a_socks_proxy_that_hangs_up_is_an_ordinary_failure(server, environment, monkeypatch):
    monkeypatch.setattr(Answering, "handle", lambda self: self.rfile.read(3))
    environment(ALL_PROXY=f"socks5://{server.address}")
    with pytest.raises(ConnectionError, match="SOCKS"):
        JsonServer("http://node.test/", 10).post({})


@pytest.mark.parametrize(
    ("listed", "direct", "proxied"),
    [
        ("", "http://127.0.0.2:1 http://[::1] http://localhost", "http://localhost.test http://10.0.0.1"),
        ("fd07:b51a::/64", "https://[fd07:b51a::9]:8545", "https://[fd08::9] https://a.test"),
        ("10.0.0.0/8, 192.168.1.1", "http://10.2.3.4 http://192.168.1.1:81", "http://11.0.0.1 http://192.168.1.2"),
        ("[fd07::1]", "https://[fd07::1]", "https://[fd07::2]"),
        ("[fd07::1]:8545", "https://[fd07::1]:8545", "https://[fd07::1]"),
        (
            "A.test,.b.test,*.c.test",
            "https://a.test https://x.a.test https://x.b.test https://x.c.test",
            "https://xa.test",
        ),
        ("a.test:443,http://b.test", "https://a.test http://b.test", "https://a.test:8443 https://b.test"),
        ("a.test,*", "https://b.test", ""),
        (".,,", "", "https://a.test https://a.test."),
    ],
)
def test_no_proxy_takes_names_addresses_and_ranges(listed, direct, proxied):
    def ways(urls):
        return {web.proxy_for(httpx.URL(url), {"no": listed, "all": "proxy"}) for url in urls.split()}

    assert ways(direct) <= {None} and ways(proxied) <= {"all"}


def test_no_other_code_lets_httpx_read_the_proxies():
    made = re.compile(r"httpx\.(?:(?:Async)?Client|get|post|stream|request)\((?![^)]*(trust_env=False|transport=))")
    files = [*(ROOT / "signerd").rglob("*.py"), *(ROOT / "clients/python/signerd_client").rglob("*.py")]
    assert [file.name for file in files if made.search(file.read_text())] == ["web.py"]


def test_a_notice_goes_through_a_socks_proxy_too(server, environment):
    environment(ALL_PROXY=f"socks5h://{server.address}", NO_PROXY="fd07::/64,[::1]")
    assert chat.sender("json://chat.test/a").send(Message("title", "body"))
    assert server.asked == ["socks chat.test", "/a"]
