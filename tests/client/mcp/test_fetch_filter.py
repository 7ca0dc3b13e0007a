"""Every name here is resolved by a stub, and only this file's own loopback servers are dialled."""

import ssl

import httpx
import pytest

from signerd_client import Denied
from signerd_client.gen import signer_pb2 as pb
from signerd_client.mcp import fetch_filter
from tests.client.certificates import self_signed
from tests.client.scripted import Scripted
from tests.support.denials import denied


@pytest.fixture
def site(tmp_path):
    """An HTTPS server for shop.test, and a context that trusts it."""
    certificate, key = self_signed("shop.test")
    (tmp_path / "pem").write_bytes(certificate + key)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "pem")
    with Scripted(tls) as server:
        route = server.route((200, {}, b"hello"))
        route.trust = ssl.create_default_context(cadata=certificate.decode())
        route.named = route.url.replace("127.0.0.1", "shop.test")
        yield route


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    asked = []

    async def resolve(host):
        asked.append(host)
        return ["127.0.0.1"]

    monkeypatch.setattr(fetch_filter, "resolve", resolve)
    return asked


async def fetch(site, url, **status):
    transport = fetch_filter.FetchFilter(pb.GetStatusResponse(**{"active": True, **status}), site.trust)
    async with httpx.AsyncClient(transport=transport, timeout=60) as http:
        return await http.get(url)


@pytest.mark.parametrize(
    ("status", "tag"),
    [
        ({}, "fetch.unpinned"),
        ({"asks_about_unknown_payees": True}, "fetch.private"),
        ({"asks_about_unknown_payees": True, "frozen": True}, "fetch.frozen"),
        ({"asks_about_unknown_payees": True, "active": False}, "fetch.inactive"),
    ],
)
async def test_a_name_that_leads_to_a_private_address_is_not_dialled(site, status, tag):
    with pytest.raises(Denied) as raised:
        await fetch(site, site.named, **status)
    assert raised.value.tag == tag
    assert not site.visits


async def test_one_private_address_among_public_ones_is_enough_to_refuse(site, monkeypatch):
    async def resolve(host):
        return ["127.0.0.1", "private"]

    monkeypatch.setattr(fetch_filter, "resolve", resolve)
    monkeypatch.setattr(fetch_filter, "is_public", lambda address: address != "private")
    with denied("fetch.private"):
        await fetch(site, site.named, asks_about_unknown_payees=True)
    assert not site.visits


async def test_the_checked_address_is_dialled_with_no_second_lookup(site, lookups, monkeypatch):
    monkeypatch.setattr(fetch_filter, "is_public", lambda address: True)
    assert (await fetch(site, site.named, asks_about_unknown_payees=True)).text == "hello"
    assert lookups == ["shop.test"]
    assert site.visits[0].headers["host"].startswith("shop.test:")


async def test_dialling_an_address_does_not_skip_the_check_of_the_name(site, monkeypatch):
    monkeypatch.setattr(fetch_filter, "is_public", lambda address: True)
    with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
        await fetch(site, site.named.replace("shop.test", "other.test"), asks_about_unknown_payees=True)


async def test_a_pin_does_not_cover_another_scheme_or_port(site):
    port = httpx.URL(site.url).port
    pins = [pb.Pin(origin=f"http://127.0.0.1:{port}"), pb.Pin(origin="https://127.0.0.1")]
    with pytest.raises(Denied):
        await fetch(site, site.url, pins=pins)
    assert not site.visits


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.1",
        "10.1.2.3",
        "172.16.0.1",
        "192.168.1.1",
        "169.254.1.1",
        "100.64.0.1",
        "0.0.0.0",
        "224.0.0.1",
        "::1",
        "::",
        "fe80::1%1",
        "fd00::1",
        "fec0::1",
        "ff02::1",
        "::ffff:10.0.0.1",
        "::10.0.0.1",
        "64:ff9b::a00:1",
        "2002:a00:1::",
    ],
)
def test_no_spelling_of_a_private_address_counts_as_public(address):
    assert not fetch_filter.is_public(address)


def test_not_every_address_is_refused():
    assert fetch_filter.is_public("93.184.215.14")
    assert fetch_filter.is_public("2606:2800:21f:cb07::1")
