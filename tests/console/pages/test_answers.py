"""An approver can finish, and is told what the gate would do now."""

import json
from dataclasses import replace

import pytest

from signerd.core import accounts, approvals, grants
from signerd.core.actors import Actor, Caller, Kind, Role
from signerd.core.gate import own_tasks
from signerd.queries.approval_outlook import outlook
from signerd.queries.approvals import find_approvals
from signerd.queries.payments import Query
from tests.console.pages.test_jobs import run
from tests.console.pages.test_truth import words
from tests.support.desk import AGENT, AGENTS, FINGERPRINT, HOUR, MINUTE, SECOND, request
from tests.support.signer import SHOP, STRANGER, policy_text

NEW = {"url": "https://new.example/a?q=1", "payee": STRANGER, "amount": 200_000}
ASKS = {"unknown_payee": '"ask"'}
ROUTE = {"url": f"{SHOP}/new", "amount": 200_000}
LISTED = {"prices": {"shop": {"GET /old": "0.01"}}, "unlisted": "ask"}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda desk: desk.apply(**ASKS, max_payment='"0.10"'), "above the max_payment of the agent"),
        (lambda desk: desk.apply(**ASKS, active="false"), "active = false"),
        (lambda desk: desk.apply(**ASKS, budgets='{ "24h" = "0.10" }'), "has 0.10 USD left"),
        (lambda desk: desk.apply(policy_text(AGENTS, "https://new.example")), "but is pinned to"),
        (lambda desk: desk.apply(), "is not pinned in the policy"),
        (lambda desk: desk.operate(accounts.revoke_credential, FINGERPRINT[:12]), "that asked for it is revoked"),
    ],
)
def test_what_can_no_longer_be_signed_is_not_offered_and_a_stale_page_approves_nothing(quick, change, cause):
    quick.desk.apply(**ASKS)
    ana, approval = quick.operator("ana"), quick.desk.pay(**NEW)
    path = f"/approvals/{approval.id}"
    assert 'id="approve"' in ana.get(path).text
    change(quick.desk)
    page = ana.get(path)
    assert 'id="approve"' not in page.text and 'id="deny"' in page.text
    assert all(cause in words(each) for each in (page, ana.get("/approvals"), ana.get("/")))
    assert "Nothing was approved" in words(ana.with_passkey(f"{path}/approve")) and quick.state(approval) == "pending"


def test_what_may_still_be_signed_is_offered_with_the_gates_words(quick):
    desk, local = quick.desk, quick.local()
    desk.apply(**ASKS)
    approval = desk.pay("a", **NEW)
    desk.paid(amount=900_000)
    for text, said in (
        (policy_text(AGENTS, **ASKS, budgets='{ "1m" = "1.00" }'), "cannot be signed just now"),
        (policy_text(AGENTS, **ASKS, approval='{ at = "0.10" }'), "ask again. 0.20 USD is at or above 0.10 USD"),
        (policy_text(AGENTS, "https://new.example", STRANGER), "Nothing holds it any more"),
    ):
        desk.apply(text)
        page = local.get(f"/approvals/{approval.id}")
        assert said in words(page) and 'id="approve"' in page.text


def test_the_outlook_knows_a_duplicate_without_its_query_and_a_new_credential_that_carries_on(quick):
    desk, terms = quick.desk, {"duplicates": '"ask"', "approval": '{ max_payment = "9" }'}
    desk.apply(**terms)
    desk.paid(url=f"{SHOP}/a?q=1")
    approval = desk.pay("a", 5_000_000, url=f"{SHOP}/a?q=1", quote_age=50_000)
    desk.apply(**terms, max_quote_age='"10s"')
    assert desk.do(outlook, approval).prospect == "signed"
    desk.operate(accounts.add_credential, "e" * 64, AGENTS, False, desk.now + MINUTE)
    desk.operate(accounts.revoke_credential, FINGERPRINT[:12])
    desk.take(replace(request("a", 5_000_000, url=f"{SHOP}/a?q=1"), caller=Caller("e" * 64)))
    assert desk.do(outlook, approval)[:3] == (desk.now + MINUTE, "its credential expires", "signed")


def test_the_list_names_the_job_the_cause_and_the_earliest_end(quick):
    desk, local = quick.desk, quick.local()
    job = desk.open_task(name="nightly<b>", life="1m", labels={"ticket": "42"}, **LISTED)
    approval = desk.pay(by=desk.open_task(by=job), **ROUTE)
    desk.wait(46 * SECOND)
    said = words(local.get("/approvals"))
    assert "Job nightly<b> ticket=42 Route not listed 14 s left, until its task ends" in said and "Pinned" not in said
    assert "badge good" not in local.get(f"/approvals/{approval.id}").text
    desk.apply(expires="2027-01-15T08:00:50Z")
    assert "4 s left, until the policy for its agent expires" in words(local.get(f"/approvals/{approval.id}"))
    desk.apply()
    desk.wait(14 * SECOND)
    page = local.get(f"/approvals/{approval.id}")
    assert "No time is left" in words(page) and "has ended" in words(page) and 'id="approve"' not in page.text
    desk.do(own_tasks.close_task, job, "researcher", "")
    assert f"Ended by the worker of task {job.task}" in words(local.get(f"/approvals/{approval.id}"))


def test_a_label_puts_no_approval_in_a_team(office):
    desk = office.desk
    desk.apply(**ASKS)
    outside = desk.pay(labels={"team": "r_d"}, **NEW)
    desk.apply(**ASKS, top="[teams.r_d]", team='"r_d"')
    inside = desk.pay(**NEW)
    for team, expected in (("r_d", [inside.id]), ("", [outside.id]), ("r__", [])):
        assert [each.id for each in desk.do(find_approvals, Query(team=team), None, 10)] == expected


def test_a_passkey_signs_the_wider_terms_and_one_for_a_single_payment_grants_nothing(quick):
    desk, ana = quick.desk, quick.operator("ana")
    job = desk.open_task(**LISTED)
    approval = desk.pay(by=job, **ROUTE)
    path = f"/approvals/{approval.id}/approve"
    assert ana.send_form(path, job=job.task, **ana.answer(path)).status_code == 403
    answer = ana.passkey.answer(ana.send_form(f"{path}/challenge", job=job.task).json())
    assert ana.send_form(path, **answer).status_code == 403
    assert "Approved by ana, for the rest of the job" in words(ana.send_form(path, job=job.task, **answer))
    signed = json.loads(quick.entries("approval.approved")[0]["assertion"]["statement"])
    assert (signed["job"], signed["routes"], signed["job_budget"]) == (job.task, "this", "5.00 USD")
    desk.paid(by=job, **ROUTE)


def test_the_shell_shows_what_a_grant_would_allow_before_it_is_given(quick):
    quick.desk.apply(**ASKS)
    quick.desk.pay(**NEW)
    assert "With --job" not in run(quick, "approvals").stdout
    quick.desk.pay(by=quick.desk.open_task(), **NEW)
    (line,) = (each for each in run(quick, "approvals").stdout.splitlines() if "With --job" in each)
    assert "Any route at https://new.example" in line and "0.20 USD each" in line and "5.00 USD left" in line


def test_denying_what_a_grant_answered_says_that_the_job_can_go_on(quick):
    desk, ana, bo = quick.desk, quick.operator("ana"), quick.operator("bo")
    job = desk.open_task(**LISTED)
    grant, one, other = (desk.pay(by=job, **ROUTE) for _ in range(3))
    desk.do(grants.approve, Actor(Kind.OPERATOR, "ana", Role.APPROVER), grant.id)
    assert "ana approved it first, for the rest of its job" in words(bo.with_passkey(f"/approvals/{one.id}/approve"))
    assert "The job can go on paying" in words(bo.send_form(f"/approvals/{one.id}/deny"))
    assert f"signerd deny {grant.id}" in run(quick, "deny", other.id).stderr
    ana.send_form(f"/approvals/{grant.id}/deny")
    assert "can go on paying" not in words(bo.get(f"/approvals/{one.id}"))


def test_the_job_is_offered_only_where_it_can_be_had(quick):
    desk, ana, bo = quick.desk, quick.operator("ana"), quick.operator("bo")
    desk.apply(approval='{ two_approvers_above = "0.10" }')
    outside, within = (desk.pay(by=by, **ROUTE) for by in (AGENT, desk.open_task()))
    assert ["approve-job" in bo.get(f"/approvals/{each.id}").text for each in (outside, within)] == [False, True]
    ana.with_passkey(f"/approvals/{within.id}/approve")
    assert "approve-job" not in bo.get(f"/approvals/{within.id}").text


def test_whoever_answers_second_stays_on_the_page_and_hears_who_was_first(quick):
    desk, ana, bo = quick.desk, quick.operator("ana"), quick.operator("bo")
    desk.apply(**ASKS)
    yes, no = (f"/approvals/{desk.pay(name, **NEW).id}" for name in "ab")
    ana.with_passkey(f"{yes}/approve"), ana.send_form(f"{no}/deny")
    desk.paid("a", **NEW)
    for path, first in ((yes, "ana approved it first"), (no, "ana denied it first")):
        for page in (bo.with_passkey(f"{path}/approve"), bo.send_form(f"{path}/deny")):
            assert page.url.path == path and f"{first}. Your answer changed nothing" in words(page)
    assert "changed nothing" not in words(ana.send_form(f"{no}/deny")) + words(ana.with_passkey(f"{yes}/approve"))


def test_the_page_has_the_pin_before_and_after_and_a_pinned_approval_was_not_bypassed(quick):
    desk, local = quick.desk, quick.local()
    desk.apply(**ASKS)
    quick.home.policy_file.write_text(policy_text(AGENTS, **ASKS))
    approval = desk.pay("a", **NEW)
    for _ in ("waiting", "approved"):
        said = words(local.get(f"/approvals/{approval.id}"))
        assert f"signerd approve {approval.id} --pin" in said and f'pay_to = ["{STRANGER}"]' in said
        local.send_form(f"/approvals/{approval.id}/approve")
    desk.apply(policy_text(AGENTS, "https://new.example", STRANGER))
    desk.paid("a", **NEW)
    for path in ("/approvals", f"/approvals/{approval.id}"):
        said = words(local.get(path))
        assert "Approved and signed" in said and "without" not in said and "--pin" not in said
    assert desk.do(approvals.lookup, approval.id).ending == "unneeded"


def test_every_way_of_signing_in_again_returns_to_the_approval(quick):
    quick.desk.apply(**ASKS)
    ana, path = quick.operator("ana"), f"/approvals/{quick.desk.pay(**NEW).id}"
    back = f"/sign-in?next={path.replace('/', '%2F')}"
    assert f'name="next" value="{path}"' in ana.get(path).text
    assert str(ana.send_form("/sign-out", next=path).url).endswith(back)
    assert ana.with_passkey("/sign-in").url.path == path
    quick.desk.wait(12 * HOUR)
    assert f'href="{back}"' in ana.send_form(f"{path}/deny", next=path).text
    newcomer = quick.stranger()
    newcomer.get(path)
    assert newcomer.with_passkey(quick.invite("bo")).url.path == path


@pytest.mark.parametrize("target", ["//other.example", "https://other.example", "/\\other.example", "javascript:x"])
def test_no_way_back_leads_to_another_site(quick, target):
    ana, newcomer = quick.operator("ana"), quick.stranger()
    assert ana.send_form("/sign-out", next=target).url.query == b"next=%2F"
    assert 'href="/sign-in?next=%2F"' in ana.send_form("/approvals/1/deny", next=target).text
    newcomer.cookies.set(f"{quick.site.cookie}-place", target)
    assert newcomer.with_passkey(quick.invite("bo")).history[0].headers["location"] == "/"
