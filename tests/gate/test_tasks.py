"""Tasks at the gate: promises 3, 6, 8 and 11."""

from unittest import mock

import pytest
import sqlalchemy

from policy.task_terms import parse_life, parse_terms
from signerd.audit import stored_rows
from signerd.audit.verify import verify_store
from signerd.core import accounts, approvals, clock, denials, tasks
from signerd.core.actors import Caller
from signerd.core.copies import confirm, quarantine
from signerd.core.gate import own_tasks, steps, tries
from signerd.core.gate.request import Claim
from signerd.core.gate.steps import Again
from signerd.errors import Forbidden, NotFound, SignerdError, Unauthenticated
from signerd.queries import agent_view
from signerd.queries.payments import Query
from signerd.queries.status import obstacles
from signerd.queries.tasks import open_ids, spendable_in, task_status
from tests.support.desk import AGENT, AGENTS, FINGERPRINT, HOUR, MINUTE, SHELL, request
from tests.support.signer import SHOP

CENT = 10_000


@pytest.fixture(autouse=True)
def audited_afterwards(desk):
    yield
    assert desk.do(verify_store).problems == []


def test_a_payment_counts_against_its_task_those_above_and_the_agent(desk):
    desk.apply(budgets='{ "24h" = "0.04" }')
    outer = desk.open_task("0.03")
    first, second = desk.open_task("0.02", by=outer), desk.open_task("9", by=outer)
    desk.paid(amount=2 * CENT, by=first)
    assert desk.pay(by=first).tag == "budget.task"
    desk.paid(by=second)
    assert [desk.pay(by=each).tag for each in (second, outer)] == ["budget.task"] * 2
    desk.paid(by=desk.open_task("9"))
    assert desk.pay(by=desk.open_task("9")).tag == "budget.agent"


@pytest.mark.parametrize("event", ["policy", "restart", "totals lost", "a day"])
def test_nothing_refills_a_tasks_budget(desk, event):
    task = desk.open_task("0.01", life="2d")
    desk.paid(by=task)
    match event:
        case "policy":
            desk.apply(max_payment='"2"')
        case "restart":
            desk.restart()
        case "totals lost":
            desk.do(lambda tx: tx.totals.drop())
        case "a day":
            desk.wait(25 * HOUR)
    denial = desk.pay(by=task)
    assert (denial.tag, denial.retry_at) == ("budget.task", None)


def test_no_query_can_change_the_totals_of_a_transaction_that_writes(desk):
    desk.paid(by=desk.open_task())
    with pytest.raises(ValueError, match="only reads"):
        desk.do(lambda tx: obstacles(tx, tasks.lookup(tx, *open_ids(tx))))


def test_the_chains_proof_gives_a_task_its_budget_back(desk):
    task = desk.open_task("0.01")
    desk.resolve(desk.paid(by=task).payment, "expired")
    desk.paid(by=task)


def test_closing_is_exact_for_the_task_and_those_below(desk):
    outer, sibling = desk.open_task(), desk.open_task()
    inner = desk.open_task(by=outer)
    signed, reserved = desk.paid("a", by=inner), desk.reserve("b", by=inner)
    desk.do(own_tasks.close_task, AGENT, "researcher", outer.task)
    assert desk.commit(reserved) == Again()
    assert [desk.pay(each, by=inner).tag for each in "abc"] == ["task.ended"] * 3
    closed = desk.do(task_status, desk.do(tasks.lookup, outer.task))
    assert [each.id for each in desk.do(spendable_in, closed.task)] == [signed.payment.id]
    assert closed.spent_at == {SHOP: (CENT, 1)} and not closed.is_open
    desk.paid(by=sibling)
    with pytest.raises(Forbidden, match=r"task\.ended"):
        desk.open_task(by=outer)


def test_a_task_ends_with_its_time_and_leaves_no_total_or_approval(desk):
    desk.apply(approval='{ at = "0.50", expires_after = "9h" }')
    outer = desk.open_task(life="20m")
    inner = desk.open_task(by=outer, life="7d")
    asked = desk.pay(amount=50 * CENT, by=inner)
    desk.wait(20 * MINUTE)
    assert desk.pay(by=inner).tag == "task.ended"
    assert desk.do(open_ids) == []
    desk.do(tasks.end_overdue)
    assert desk.do(approvals.get, asked.id).ending == "task_ended"
    assert not desk.do(lambda tx: [row for row in stored_rows.rows(tx, "totals") if "task:" in row["name"]])


@pytest.mark.parametrize("ending", ["revoked", "removed", "restored", "clock"])
def test_a_task_ends_with_what_is_above_it(desk, ending):
    task = desk.open_task()
    match ending:
        case "revoked":
            desk.operate(accounts.revoke_credential, FINGERPRINT[:12])
        case "removed":
            desk.operate(accounts.remove_agent, "researcher")
        case "restored":
            desk.operate(quarantine)
            desk.operate(confirm)
        case "clock":
            desk.now -= 10 * MINUTE
            desk.operate(clock.accept_time)
            desk.restart()
    assert desk.do(open_ids) == []
    if ending == "revoked":
        with pytest.raises(Unauthenticated):
            desk.pay(by=task)
    else:
        assert desk.pay(by=task).code == "PA_POLICY_INACTIVE"


def test_opening_again_gives_no_new_budget_and_an_ended_task_never_opens(desk):
    task = desk.open_task("0.01", name="job")
    desk.paid(by=task)
    assert desk.open_task("0.01", name="job", life="7d") == task
    with pytest.raises(SignerdError, match="other terms"):
        desk.open_task("5", name="job")
    desk.operate(accounts.add_credential, "e" * 64, ["researcher"], False, desk.now + HOUR)
    with pytest.raises(SignerdError, match="another credential"):
        desk.open_task("0.01", name="job", by=AGENT._replace(credential="e" * 64))
    desk.wait(HOUR)
    with pytest.raises(SignerdError, match="never opens again"):
        desk.open_task("0.01", name="job")


def test_a_task_past_a_limit_is_refused(desk, monkeypatch):
    task = AGENT
    for _ in range(own_tasks.MAX_DEPTH):
        task = desk.open_task(by=task)
    with pytest.raises(SignerdError, match="nest 4 deep"):
        desk.open_task(by=task)
    with pytest.raises(SignerdError, match=r'payees: "shpo".*Did you mean "shop"'):
        desk.open_task(payees=["shpo"])
    with pytest.raises(ValueError, match="expires_after"):
        parse_life("8d")
    monkeypatch.setattr(own_tasks, "MAX_OPEN", own_tasks.MAX_DEPTH)
    with pytest.raises(SignerdError, match="open tasks"):
        desk.open_task()
    desk.wait(HOUR)
    desk.open_task()


def test_a_worker_gets_nothing_from_outside_its_task_by_guessing(desk):
    desk.apply(approval='{ at = "0.50" }')
    first, second = desk.open_task(), desk.open_task()
    signed, agents = desk.paid("a", by=first), desk.paid("own")
    desk.approve(asked := desk.pay("b", 50 * CENT, by=first))
    for request_id, amount in (("a", CENT), ("own", CENT), ("b", 50 * CENT)):
        assert desk.pay(request_id, amount, by=second).tag == "request.other_task"
    for call, *arguments in (
        (agent_view.approval, asked.id),
        (tries.note_claim, Claim(signed.payment.id, True)),
        (agent_view.history, Query(), "", agents.payment.id, 5),
        (own_tasks.close_task, first.task),
        (own_tasks.own_task, first.task),
    ):
        with pytest.raises(NotFound):
            desk.do(call, second, "researcher", *arguments)
    assert desk.do(agent_view.history, second, "researcher", Query(), "", None, 5) == []
    assert [each.task.id for each in desk.do(agent_view.list_tasks, second, "researcher", None, 5)] == [second.task]
    with pytest.raises(Forbidden):
        desk.pay(agent="writer", by=second)


def test_a_task_sees_what_its_children_paid(desk):
    outer = desk.open_task()
    signed = desk.paid("a", by=desk.open_task(by=desk.open_task(by=outer)))
    desk.paid()
    assert [each.id for each in desk.do(agent_view.history, outer, "researcher", Query(), "", None, 5)] == [
        signed.payment.id
    ]
    assert desk.paid("a", by=outer).repeated
    assert len(desk.do(agent_view.list_tasks, outer, "researcher", None, 5)) == 3


def test_a_job_that_is_restarted_in_a_new_task_pays_once_within_the_new_terms(desk):
    first = desk.open_task()
    signed = desk.paid("a", by=first)
    desk.do(own_tasks.close_task, first, "researcher", "")
    assert desk.pay("a", by=desk.open_task(max_payment="0.001")).tag == "cap.task"
    assert desk.pay("a", by=desk.open_task(prices={"shop": {"/other": "1"}})).tag == "route.unlisted"
    empty = desk.open_task("0")
    assert desk.paid("a", by=empty).payment.signature == signed.payment.signature
    claim = "researcher", Claim(signed.payment.id, True)
    assert desk.do(tries.note_claim, empty, *claim) == "first"
    with pytest.raises(NotFound):
        desk.do(tries.note_claim, desk.open_task(), *claim)
    desk.wait(6 * MINUTE)
    assert desk.pay("a", by=empty).tag == "budget.task"
    assert desk.paid("a", by=desk.open_task()).payment.nonce == signed.payment.nonce


def test_a_worker_cannot_replace_its_openers_labels_nor_anyone_the_policys(desk):
    desk.apply(top='[teams.lab]\nlabels = { cost_center = "lab" }', team='"lab"')
    outer = desk.open_task(labels={"job": "42", "cost_center": "opener"})
    inner = desk.open_task(by=outer, labels={"job": "mine", "step": "2"})
    desk.paid(by=inner, labels={"job": "x", "step": "x", "cost_center": "x", "note": "hi"})
    (entry,) = desk.entries("payment.signed")
    assert entry["labels"] == {"job": "42", "step": "2", "cost_center": "lab", "note": "hi"}
    assert entry["label_sources"] == {"job": "task", "step": "task", "cost_center": "policy"}
    assert (entry["team"], entry["task"]) == ("lab", inner.task)


def test_a_closed_task_cannot_make_its_agent_look_like_a_prober(desk):
    desk.apply(risk='{ probing = "deny" }')
    desk.do(own_tasks.close_task, task := desk.open_task(), "researcher", "")
    with desk.store.write() as tx:
        for _ in range(denials.BURST + 10):
            steps.reserve(tx, request(by=task), desk.daemon)
    desk.paid()


def test_no_label_decides_whether_a_denial_is_a_probe(desk):
    def probes():
        return desk.do(denials.count_since, "researcher", None, 0, 100)

    desk.apply(rate='"1/1m"')
    desk.do(own_tasks.close_task, closed := desk.open_task(), "researcher", "")
    desk.paid()
    for count, tag in enumerate(denials.NOT_PROBES):
        labels = {"seq": "1", "tag": tag}
        assert desk.pay(by=closed, labels=labels).tag == "task.ended" and probes() == 2 * count
        assert desk.pay(labels=labels).tag == "rate.exceeded"
        assert desk.pay(labels=labels, by=AGENT._replace(customer="acme")).tag == "customer.not_allowed"
    assert probes() == 2 * len(denials.NOT_PROBES)


def test_a_denial_tells_a_task_nothing_of_what_is_left_above_it(desk):
    inner = desk.open_task("9", by=desk.open_task("0.15"))
    desk.paid(by=inner)
    assert "too little left" in desk.pay(amount=16 * CENT, by=inner).message
    assert "0.15 USD left" in desk.pay(amount=16 * CENT, by=desk.open_task("0.15")).message


def test_step_4_judges_by_the_holds_that_step_1_found(desk):
    """Judged by all that the approval showed, it would be voided and reserved again for ever."""
    task = desk.open_task(prices={"shop": {"/other": "1"}}, unlisted="ask")
    desk.apply(approval='{ at = "0.01" }')
    desk.approve(desk.pay("a", by=task))
    desk.apply(approval='{ at = "0.50", max_payment = "0.001" }')
    desk.paid("a", by=task)


def statements(desk, work, *arguments):
    """The SQL that it runs through SQLAlchemy."""
    seen = []
    with desk.store.write() as tx:
        sqlalchemy.event.listen(
            tx.session.connection, "before_cursor_execute", note := lambda *call: seen.append(call[2])
        )
        work(tx, *arguments)
        sqlalchemy.event.remove(tx.session.connection, "before_cursor_execute", note)
    return seen


def test_ending_the_tasks_of_many_agents_looks_for_their_approvals_once(desk):
    desk.apply(approval='{ at = "0.01" }')
    opening = own_tasks.Opening(parse_terms("5"), HOUR)
    for agent in AGENTS:
        task = desk.do(own_tasks.open_task, AGENT, agent, opening)
        desk.pay(agent=agent, by=Caller(task.credential, task.id, agent))
    outside = desk.pay()
    ran = statements(desk, tasks.end_all, SHELL, "A test.")
    assert sum("approvals.state IN" in each for each in ran) == 1
    assert [each.id for each in desk.do(approvals.still_open)] == [outside.id]


def test_closing_or_listing_one_task_reads_the_terms_of_no_other(desk):
    outer = desk.open_task()
    first, *_ = [desk.open_task(by=outer) for _ in range(20)]
    below = desk.open_task(by=first)
    with mock.patch.object(tasks, "TaskTerms", wraps=tasks.TaskTerms) as parsed:
        tasks.from_row.cache_clear()
        listed = desk.do(agent_view.list_tasks, first, "researcher", None, 100)
        desk.do(own_tasks.close_task, first, "researcher", "")
    assert [each.task.id for each in listed] == [below.task, first.task]
    assert [entry["task"] for entry in desk.entries("task.ended")] == [first.task, below.task]
    assert parsed.call_count <= 3


@pytest.mark.parametrize("text", ["0s", "8d", "9999d"])
def test_a_life_out_of_range_is_told_a_tasks_own_limit(text):
    with pytest.raises(ValueError, match=r"^expires_after: .*7d") as refused:
        parse_life(text)
    assert "3660" not in str(refused.value)
