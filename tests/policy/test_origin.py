import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policy.origin import MAX_URL, hostname, is_secure, parse_origin, parse_target
from tests.support.deciding import SHOP


@pytest.mark.parametrize(
    ("typed", "origin"),
    [
        ("HTTPS://API.Shop.Example/", SHOP),
        (" https://api.shop.example:443 ", SHOP),
        ("https://api.shop.example:8443", SHOP + ":8443"),
        ("https://Bücher.example", "https://xn--bcher-kva.example"),
        ("https://faß.example", "https://xn--fa-hia.example"),
        ("http://LOCALHOST:80", "http://localhost"),
        ("http://127.0.0.1:8402", "http://127.0.0.1:8402"),
        ("http://[0:0:0:0:0:0:0:1]:8402", "http://[::1]:8402"),
    ],
)
def test_a_pin_and_a_request_cannot_differ_by_spelling(typed, origin):
    assert parse_origin(typed) == parse_target(typed.strip()).origin == origin


@pytest.mark.parametrize(
    ("url", "origin"),
    [
        (SHOP + "@evil.example/", "https://evil.example"),
        (SHOP + ":443@x@evil.example/", "https://evil.example"),
        (SHOP + ".evil.example/", SHOP + ".evil.example"),
        ("https://evil.example#@api.shop.example", "https://evil.example"),
        ("https://evil.example?@api.shop.example", "https://evil.example"),
        (SHOP + "./", SHOP + "."),
        ("http://api.shop.example:443/", "http://api.shop.example:443"),
    ],
)
def test_another_origin_cannot_pass_as_the_pinned_one(url, origin):
    assert parse_target(url).origin == origin


@pytest.mark.parametrize(
    ("typed", "fix"),
    [
        (SHOP + "/v1", f'no path.*Write "{SHOP}"'),
        (SHOP + "?", "no path"),
        (SHOP + "#top", "no path"),
        (SHOP + "@evil.example", "really https://evil.example"),
        ("api.shop.example", "Start it with https://"),
        ("https://*.shop.example", "wildcard"),
        ("http://api.shop.example", f'loopback only. Write "{SHOP}"'),
        ("http://127.0.0.1.evil.example", "loopback only"),
        ("http://localhost.evil.example", "loopback only"),
    ],
)
def test_a_pin_is_an_origin_and_nothing_more(typed, fix):
    with pytest.raises(ValueError, match=fix):
        parse_origin(typed)


@pytest.mark.parametrize(
    "start",
    [
        SHOP + "\\@evil.example/",
        SHOP + "/a\\b",
        "https://api.sh\top.example/",
        "https://api.%73hop.example/",
        "https:api.shop.example/",
        "https:///api.shop.example/",
        " " + SHOP,
        "http://0x7f.1/",
        "https://user:SECRET@/",
        "https://user:SECRET/x@host.example/",
        "https://a'b.example/",
        "https://api.shop.example:99999/",
        "https://" + "a" * 254,
        "ftp://api.shop.example/",
        SHOP + "/\ud800",
        SHOP + "/" + "a" * MAX_URL,
    ],
    ids=lambda start: ascii(start[:40]),
)
def test_a_doubtful_url_is_refused_without_quoting_its_secrets(start):
    with pytest.raises(ValueError) as error:
        parse_target(start + "?key=SECRET")
    assert "secret" not in str(error.value).lower()


def test_a_target_keeps_only_a_hash_of_query_and_user_part():
    urls = ["https://a:SECRET@h.example/p", "https://h.example/p?k=SECRET", "https://h.example/p?k=SECRET2"]
    targets = [parse_target(url) for url in urls]
    assert "SECRET" not in repr(targets)
    assert len({target.secret_hash for target in targets} - {""}) == 3
    assert parse_target("https://h.example/p#SECRET") == parse_target("https://h.example/p")
    assert parse_target("https://h.example/x/../p?SECRET").spelled == "/x/../p"
    assert parse_target("https://h.example/p").secret_hash == ""


def test_plain_http_is_not_secure_beyond_loopback():
    assert is_secure(SHOP) and is_secure("http://127.8.9.1:1")
    assert not is_secure("http://10.0.0.1") and not is_secure("http://[::2]")


PIECES = [
    "shop",
    "evil",
    ".example",
    "@",
    ":",
    "/",
    "\\",
    "?",
    "#",
    "%2e",
    "443",
    "1",
    ".",
    "Ü",
    "Σ",
    "ß",
    "[::1]",
    " ",
]


@settings(derandomize=True, deadline=None, max_examples=600)
@given(st.lists(st.sampled_from(PIECES), max_size=7))
def test_an_accepted_url_never_has_another_host_in_httpx(pieces):
    url = "https://" + "".join(pieces)
    try:
        origin, theirs = parse_target(url).origin, httpx.URL(url)
    except (ValueError, httpx.InvalidURL):
        return
    assert hostname(origin).strip("[]") == theirs.raw_host.decode()
    assert httpx.URL(origin).port == theirs.port
