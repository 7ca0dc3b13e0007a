"""Links, sessions and signing in."""

import json

import pytest
from webauthn.helpers import bytes_to_base64url

from signerd.core import operators
from tests.support.desk import HOUR, MINUTE


def signed_in(browser):
    return browser.get("/").url.path == "/"


def test_a_preview_does_not_spend_a_link_and_its_use_does(office):
    link, ana, late = office.invite("ana"), office.stranger(), office.stranger()
    assert ana.get(link).status_code == ana.head(link).status_code == 200 and not signed_in(ana)
    prepared = late.answer(link)
    ana.with_passkey(link)
    assert signed_in(ana)
    assert late.send_form(link, **prepared).status_code == 404 and not signed_in(late)


def test_the_local_link_works_once(office):
    link = "/link/" + office.desk.do(operators.issue, "link", None)
    first, second = office.stranger(), office.stranger()
    first.send_form(link), second.send_form(link)
    assert signed_in(first) and not signed_in(second)


def test_a_link_is_no_session(quick):
    browser = quick.stranger()
    browser.cookies.set(quick.site.cookie, quick.invite("ana").removeprefix("/link/"))
    assert not signed_in(browser)


def test_links_sessions_and_challenges_run_out(quick):
    ana, link, other = quick.operator("ana"), quick.invite("bo"), quick.stranger()
    answer = ana.answer("/sign-in")
    quick.desk.wait(5 * MINUTE)
    assert other.send_form("/sign-in", **answer).status_code == 403
    quick.desk.wait(12 * HOUR)
    assert not signed_in(ana) and other.get(link).status_code == 200
    quick.desk.wait(12 * HOUR)
    assert other.get(link).status_code == 404


def test_a_sign_in_cannot_be_replayed(office):
    answer = office.operator("ana").answer("/sign-in")
    first, second = office.stranger(), office.stranger()
    first.send_form("/sign-in", **answer), second.send_form("/sign-in", **answer)
    assert signed_in(first) and not signed_in(second)


def test_a_cookie_is_worthless_after_signing_out(quick):
    ana, copy = quick.operator("ana"), quick.stranger()
    copy.cookies = ana.cookies
    assert signed_in(copy)
    ana.send_form("/sign-out")
    assert not signed_in(copy)


def test_a_removed_operator_keeps_nothing_even_when_the_name_comes_back(office):
    ana = office.operator("ana")
    link = "/link/" + office.desk.operate(operators.invite, "ana").link
    office.remove("ana")
    assert not signed_in(ana) and ana.get(link).status_code == 404
    office.invite("ana")
    assert not signed_in(ana) and ana.with_passkey("/sign-in").status_code == 403


def test_no_session_or_link_outlives_end_all_sessions(quick):
    local, ana, link = quick.local(), quick.operator("ana"), quick.invite("bo")
    quick.desk.do(operators.end_all_sessions)
    assert not signed_in(local) and not signed_in(ana) and ana.get(link).status_code == 404


def test_one_passkey_cannot_be_two_people(quick):
    assert quick.operator("ana").with_passkey(quick.invite("bo")).status_code == 403


@pytest.mark.parametrize("target", ["//other.example", "https://other.example", "/\\other.example", "/\t/x.example"])
def test_signing_in_leads_to_no_other_site(quick, target):
    assert quick.local().get("/sign-in", params={"next": target}, follow_redirects=False).headers["location"] == "/"


def test_a_malformed_answer_is_refused_cleanly(quick):
    ana, link = quick.operator("ana"), quick.invite("bo")
    ana.send_form("/sign-out")
    for path in ("/sign-in", link):
        good = ana.answer(path)
        answers = ["", "null", "[" * 9_000, '{"id": 1}']
        for part in json.loads(good["answer"])["response"]:
            for value in (
                "",
                "!",
                7,
                bytes_to_base64url(b"[" * 9_000),
                bytes_to_base64url(b"\x81" * 9_000),
                "oA",
                "AQ",
            ):
                changed = json.loads(good["answer"])
                changed["response"][part] = value
                answers.append(json.dumps(changed))
        for answer in answers:
            assert ana.send_form(path, ticket=good["ticket"], answer=answer).status_code == 403, answer[:200]
