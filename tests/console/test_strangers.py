"""Requests from other hosts, sites and sessions, and settings that would be unsafe."""

import re

import pytest

from signerd.console.app import ROUTES
from signerd.console.site import Site
from signerd.errors import SignerdError
from signerd.settings.main import parse_settings
from signerd.settings.sections import ConsoleSettings
from tests.support.console import ORIGIN, Office


@pytest.mark.parametrize("host", ["rebound.example:7403", "localhost:7404", "localhost.example:7403", "localhost"])
def test_another_host_name_reads_nothing_even_with_a_session(quick, host):
    browser = quick.local()
    assert "researcher" in browser.get("/").text
    response = browser.get("/", headers={"host": host})
    assert response.status_code == 421 and "researcher" not in response.text


def test_the_loopback_address_leads_to_the_name_that_passkeys_need(quick):
    response = quick.stranger().get("/approvals", headers={"host": "127.0.0.1:7403"}, follow_redirects=False)
    assert response.headers["location"] == f"{ORIGIN}/approvals"


@pytest.mark.parametrize("origin", ["https://other.example", "http://localhost:7404", "null", None])
def test_a_form_from_another_origin_does_nothing_even_with_the_token(quick, origin):
    browser = quick.local()
    del browser.headers["origin"]
    browser.headers.update({"origin": origin} if origin else {})
    assert browser.send_form("/freeze").status_code == 403
    assert quick.freezes() == []


def test_a_form_without_this_sessions_token_does_nothing(quick):
    browser, other = quick.local(), quick.local()
    for token in ("", other.csrf, "é"):
        assert browser.send_form("/freeze", csrf=token).status_code == 403
    assert quick.freezes() == []


def test_no_route_but_signing_in_is_open_to_a_stranger(quick):
    closed = [route for route in ROUTES if not route.path.startswith(("/sign-in", "/link/"))]
    assert len(closed) > 15
    for route in closed:
        method, path = min(route.methods), re.sub(r"{\w+}", "1", route.path)
        response = quick.stranger().request(method, path, follow_redirects=False)
        assert response.status_code == 401 or response.headers["location"].startswith("/sign-in?"), path


def test_a_stranger_cannot_make_the_store_change(quick):
    def stamp():
        with quick.desk.store.read() as tx:
            return tx.state.stamp

    link, browser = quick.invite("ana"), quick.stranger()
    before = stamp()
    assert browser.with_passkey("/sign-in").status_code == 403
    assert browser.send_form("/link/guess").status_code == 404
    assert browser.send_form(link).status_code == 403
    assert browser.send_form("/sign-in", answer="x" * 40_000).status_code == 413
    assert stamp() == before


def test_no_answer_lacks_the_content_security_policy(quick):
    browser = quick.local()
    for path in ("/", "/static/live.js", "/nowhere", "/payments.csv", "/static/nothing"):
        policy = browser.get(path).headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


def test_behind_tls_the_cookie_is_confined_and_no_local_link_works(quick, tmp_path):
    public = Office(quick.desk, tmp_path, "https://signerd.example.com")
    cookie = public.stranger().with_passkey(public.invite("ana")).history[0].headers["set-cookie"]
    assert cookie.startswith("__Host-") and all(flag in cookie for flag in ("HttpOnly", "Secure", "SameSite=lax"))
    assert public.local().get("/").url.path == "/sign-in"


def test_the_console_is_not_put_on_a_network_without_a_public_url():
    with pytest.raises(SignerdError, match="public_url"):
        Site.of(ConsoleSettings(), "0.0.0.0:7403")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('public_url = "http://signerd.example.com"', "need https"),
        ('public_url = "https://192.0.2.1"', "IP address"),
        ('public_url = "https://example.com/signerd"', "no path"),
        ('certificate = "console.pem"', "all of certificate, key"),
    ],
)
def test_settings_under_which_nobody_could_sign_in_are_refused(line, cause):
    with pytest.raises(SignerdError, match=cause):
        parse_settings(f"[console]\n{line}", "signerd.toml")


def test_settings_do_not_show_a_notification_url():
    text = '[console]\npublic_url = " HTTPS://Signerd.Example.com:443/ "\nnotify = "json://user:hunter2@localhost"'
    settings = parse_settings(text, "signerd.toml")
    assert settings.console.public_url == "https://signerd.example.com"
    assert len(settings.console.notify) == 1 and "hunter2" not in repr(settings)
