"""Promise 4 with no request id: the signer finds an unfinished purchase again, and merges no separate ones."""

import secrets
from dataclasses import replace

import pytest

from policy.origin import link_of, parse_target
from signerd.core.gate import tries, unfinished
from signerd.core.gate.request import Ending, Report, Signed, Try
from signerd.core.gate.steps import Reserved
from signerd.core.gate.tries import LEAST_WAIT
from signerd.core.gate.unfinished import GONE_AFTER
from signerd.core.store.tables import core
from tests.support.desk import AGENT, HOUR, MINUTE, SECOND, request
from tests.support.signer import SHOP

URL, JOB = f"{SHOP}/v1/report?day=1", f"{SHOP}/jobs/7?token=a%20b"
IDENTITY = "1" * 64


class Asked:
    """One try, taken through the gate."""

    def __init__(self, desk, url=URL, client="c", identity=IDENTITY, cookies=(), request_id="", **more):
        self.desk, self.this_try = desk, Try(secrets.token_hex(8), client, identity, cookies)
        self.this_try = self.this_try._replace(id_from_try=more.pop("id_from_try", False))
        asked = request(request_id or self.this_try.id, url=url, **more)
        self.request = replace(asked, this_try=self.this_try, link=link_of(url), nameless=not request_id)
        self.send()

    def send(self):
        self.answer = self.desk.take(self.request)
        self.waits = isinstance(self.answer, tries.Instead)
        if self.waits:
            self.request = self.answer.request
        else:
            self.standing, self.id = self.desk.standing, self.desk.standing.request_id
            self.answer = self.desk.commit(self.answer) if isinstance(self.answer, Reserved) else self.answer
        return self

    def end(self, ending=Ending.UNANSWERED, urls=(), by=None, **more):
        links = {link_of(url): parse_target(url) for url in urls}
        report = Report(self.this_try, self.id, ending, links=links, **more)
        self.desk.do(tries.take_reports, by or self.request.caller, self.request.order.agent, [report])
        return self


def test_a_try_with_no_answer_is_continued_by_any_client_and_after_a_restart(desk):
    first = Asked(desk).end()
    desk.restart()
    again = Asked(desk, url=URL.replace("report", "r%65port") + "#top", client="another")
    assert (again.id, again.answer.payment.id, again.standing.signed_before) == (first.id, 1, True)
    assert again.send().id == first.id  # the call itself is repeated


def test_a_retry_may_order_its_query_anew_but_not_the_values_of_one_name(desk):
    first = Asked(desk, url=f"{URL}&sort=a&sort=b").end()
    assert Asked(desk, url=f"{URL}&sort=b&sort=a").id != first.id
    again = Asked(desk, url=URL.replace("?", "?sort=a&sort=b&"))
    assert (again.id, again.answer.payment.id) == (first.id, first.answer.payment.id)


@pytest.mark.parametrize("ending", [Ending.DELIVERED, Ending.REFUSED])
def test_a_finished_purchase_is_not_continued_and_leaves_nothing(desk, ending):
    first = Asked(desk).end(ending)
    assert desk.do(unfinished.get, first.answer.payment.purchase) is None
    assert Asked(desk).id != first.id
    assert Asked(desk, request_id=first.id).standing.received == (ending is Ending.DELIVERED)


@pytest.mark.parametrize(
    "other",
    [
        {"url": URL + "0"},
        {"url": URL + "%26a"},
        {"method": "POST"},
        {"body_hash": "b" * 64},
        {"identity": "2" * 64},
        {"cookies": ("c" * 64,)},
        {"agent": "writer"},
        {"request_id": "own"},
        "task",
    ],
    ids=str,
)
def test_another_request_is_another_purchase(desk, other):
    cookies = {"cookies": ("a" * 64,)}
    first = Asked(desk, **cookies).end()
    assert Asked(desk, **cookies | ({"by": desk.open_task()} if other == "task" else other)).id != first.id
    assert Asked(desk, cookies=("a" * 64, "b" * 64)).id == first.id


def test_an_unknown_id_that_a_try_made_continues_a_purchase_also_when_the_call_is_repeated(desk):
    first = Asked(desk).end()
    assert Asked(desk, request_id="never sent", id_from_try=True).send().id == first.id
    alone = Asked(desk, request_id="also unsent", id_from_try=True).end(Ending.DELIVERED)
    assert alone.id == Asked(desk, request_id="also unsent", id_from_try=True).id == "also unsent"


def test_a_purchase_with_its_callers_id_is_never_found_without_it(desk):
    Asked(desk, request_id="own").end()
    assert Asked(desk).id != "own"


def test_equal_calls_in_parallel_are_separate_and_each_retry_continues_one(desk):
    first, second = Asked(desk), Asked(desk)
    assert first.id != second.id
    first.end(), second.end()
    retries = [Asked(desk).id for _ in range(3)]
    assert retries[:2] == [first.id, second.id] and retries[2] not in retries[:2]


def test_a_request_waits_to_hear_from_another_client(desk):
    first = Asked(desk)
    desk.wait(MINUTE)
    second = Asked(desk, client="another")
    assert second.waits
    desk.wait(SECOND)
    desk.do(tries.keep_working, [("writer", "c")])
    assert second.send().waits
    desk.do(tries.keep_working, [("researcher", "c")])
    assert second.send().id != first.id


@pytest.mark.parametrize(("silent", "waits"), [(1, GONE_AFTER - 1), (MINUTE, LEAST_WAIT)])
def test_a_try_ends_when_its_client_has_been_gone_for_a_moment(desk, silent, waits):
    first = Asked(desk)
    desk.wait(silent)
    second = Asked(desk, client="another")
    desk.wait(waits - 1)
    assert second.send().waits
    desk.wait(1)
    assert second.send().id == first.id
    first.end()  # its client was only slow, and its word does not end the other's try
    assert Asked(desk, client="another").id != first.id


@pytest.mark.parametrize(("waited", "found"), [(5 * MINUTE - 1, True), (5 * MINUTE, False)])
def test_five_minutes_run_from_the_end_of_a_try_however_long_it_took(desk, waited, found):
    first = Asked(desk)
    desk.wait(2 * HOUR)
    first.end(Ending.UNDECIDED)
    desk.wait(waited)
    assert (Asked(desk).id == first.id) == found


@pytest.mark.parametrize(("ending", "minutes"), [(Ending.UNDECIDED, 5), (Ending.UNANSWERED, 60)])
def test_one_lost_answer_does_not_block_a_url_for_good(desk, ending, minutes):
    first = Asked(desk).end()
    for _ in range(minutes - 1):
        desk.wait(MINUTE)
        assert Asked(desk).end(ending).id == first.id
    desk.wait(MINUTE)
    assert Asked(desk).id != first.id


def test_a_held_purchase_is_found_until_its_approval_ends_and_then_has_its_whole_time(desk):
    desk.apply(approval='{ at = "0.01", expires_after = "2h" }')
    first = Asked(desk).end(Ending.UNDECIDED)
    desk.wait(90 * MINUTE)
    desk.do(unfinished.remove_lapsed)
    assert Asked(desk).end(Ending.UNDECIDED).answer.id == first.answer.id
    desk.approve(first.answer)
    assert isinstance(Asked(desk).end().answer, Signed)
    desk.wait(4 * MINUTE)
    assert Asked(desk).end(Ending.UNDECIDED).id == first.id
    desk.wait(MINUTE)
    assert Asked(desk).id != first.id


def test_a_denial_says_that_a_payment_has_left(desk):
    first = Asked(desk).end()
    desk.freeze()
    again = Asked(desk)
    assert (again.answer.tag, again.id, again.standing.signed_before) == ("frozen.all", first.id, True)


def test_the_id_of_a_try_whose_answer_was_lost_names_the_purchase_that_it_continued(desk):
    first = Asked(desk).end()
    lost = Asked(desk).end()
    assert Asked(desk, request_id=lost.this_try.id).id == first.id


def test_a_settled_purchase_whose_goods_were_lost_gets_its_payment_again(desk):
    first = Asked(desk).end()
    desk.resolve(first.answer.payment, "settled")
    assert Asked(desk).answer.payment.signature == first.answer.payment.signature


def test_a_worker_cannot_finish_a_purchase_outside_its_task(desk):
    first = Asked(desk).end()
    forged = Report(Try("guess", "c"), first.id, Ending.DELIVERED)
    desk.do(tries.take_reports, desk.open_task(), "researcher", [forged])
    assert Asked(desk).id == first.id


def job(desk, **more):
    return Asked(desk, method="POST", amount=600_000, **more).end(Ending.DELIVERED, [JOB, "https://b.example/7"])


def test_a_job_is_polled_for_a_day_with_its_own_payment_whatever_the_chain_has_shown(desk):
    desk.apply(budgets='{ "1h" = "0.60" }', payee='prices = { "POST /v1/report" = "0.60" }\nunlisted = "deny"')
    paid = job(desk)
    desk.resolve(paid.answer.payment, "settled")
    desk.wait(24 * HOUR - 1)
    desk.do(unfinished.remove_lapsed)
    poll = Asked(desk, url=JOB.replace("%20", "+"), client="another", amount=1)
    payment = poll.answer.payment
    assert (poll.id, poll.standing.polls, payment.amount, poll.answer.adds) == (paid.id, True, "600000", 0)
    desk.wait(1)
    assert Asked(desk, url=JOB, request_id=paid.id).answer.tag == "request.settled"
    assert Asked(desk, url=JOB).answer.tag == "route.unlisted"


@pytest.mark.parametrize("other", [{"method": "POST"}, {"identity": "2" * 64}, {"url": "https://b.example/7"}], ids=str)
def test_only_the_jobs_caller_polls_it_with_no_id(desk, other):
    paid = job(desk)
    assert Asked(desk, **{"url": JOB} | other).id != paid.id
    assert Asked(desk, **{"url": JOB} | other, request_id=paid.id).standing.polls == ("url" not in other)


def test_a_finished_job_and_the_url_that_was_bought_need_the_id(desk):
    paid = job(desk)
    Asked(desk, url=JOB).end(Ending.DELIVERED, job_done=True)
    assert Asked(desk, url=JOB).id != paid.id
    assert Asked(desk, url=JOB, request_id=paid.id).standing.polls
    same = Asked(desk).end(Ending.DELIVERED, [URL])
    assert Asked(desk).id != same.id


def test_what_has_lapsed_leaves_the_store(desk):
    def rows(tx):
        return [len(tx.session.execute(table.select()).all()) for table in (core.unfinished, core.job_links)]

    Asked(desk)
    paid = job(desk)
    for number in range(40):
        paid.end(None, [f"{JOB}{number}"], by=AGENT)
    assert desk.do(rows) == [1, 32]
    desk.wait(24 * HOUR + 1)
    desk.do(unfinished.remove_lapsed)
    assert desk.do(rows) == [0, 0]


def test_a_try_that_works_through_the_signers_outage_keeps_its_purchase(desk):
    first = Asked(desk)
    desk.wait(HOUR)
    desk.do(unfinished.remove_lapsed)
    first.end()
    assert Asked(desk).id == first.id
