"""What is sent, when, and in which words."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from signerd.core import freezes, upkeep
from signerd.core.daemons import Daemon
from signerd.drafting import price_watch
from signerd.notify import destinations
from signerd.notify.chat import Sender
from signerd.notify.notices import inert
from signerd.notify.notifier import SILENT_FOR, DaemonWatch
from tests.support.channels import URL, Inbox, chat_on
from tests.support.console import ORIGIN, record
from tests.support.desk import HOUR, SECOND
from tests.support.signer import PAYEE, SHOP, STRANGER


def test_each_event_is_told_with_a_link(office):
    desk, inbox = office.desk, Inbox(office.desk)
    desk.apply(approval='{ at = "0.50" }')
    desk.paid(), desk.pay(amount=10**9), desk.pay(url="https://unknown.example/")
    assert inbox.news(SECOND) == []
    approval = office.ask(amount=600_000)
    desk.pay(payee=STRANGER)
    desk.freeze("writer")
    desk.do(upkeep.beat, Daemon("host:1", "id", desk.now, {"hsm": (False, "unplugged")}))
    record(desk, "spending.outside", wallet="0x01", cost=7 * 10**6)
    record(desk, "spending.suspected", wallet="0x02")
    (body,) = inbox.news(SECOND)
    assert "wallet 0x02 that signerd did not authorize" in body
    assert f"0.60 USD to api(.)shop(.)example. Held: large amount.\n{ORIGIN}/approvals/{approval.id}" in body
    assert f"at {STRANGER}, but is pinned to {PAYEE}" in body
    assert all(text in body for text in ("Frozen: agent writer", "Device hsm is down", "7.00 USD left wallet 0x01"))


def test_a_node_that_fails_is_told_without_its_words(quick):
    inbox = Inbox(quick.desk)
    record(quick.desk, "chain.down", network="eip155:8453", message="@everyone")
    (body,) = inbox.news()
    assert "Reconciling base has failed" in body and "no alarm" in body and "everyone" not in body


def test_a_restart_neither_loses_nor_repeats(office):
    inbox = Inbox(office.desk)
    office.desk.freeze("writer")
    assert len(inbox.news()) == 1
    office.desk.freeze("researcher")
    inbox.restart()
    (body,) = inbox.news()
    assert "researcher" in body and "writer" not in body
    inbox.restart()
    assert inbox.news() == []


def test_a_new_channel_is_told_what_waits_and_no_older_history(quick):
    quick.desk.apply(approval='{ at = "0.01" }')
    quick.desk.freeze("writer")
    approval = quick.ask()
    (body,) = Inbox(quick.desk).news()
    assert approval.id in body and "Frozen" not in body


def test_a_flood_becomes_one_short_message_and_hides_nothing_else(quick):
    inbox = Inbox(quick.desk)
    quick.desk.pay(payee=STRANGER)
    assert len(inbox.news()) == 1
    for _ in range(40):
        quick.desk.pay(payee=STRANGER)
        assert inbox.news(100) == []
    quick.desk.freeze()
    (body,) = inbox.news(SECOND)
    assert "And 39 more" in body and "Frozen: everything" in body and len(body) < 600
    quick.desk.unfreeze()
    assert inbox.news(9 * SECOND) == [] and len(inbox.news(SECOND)) == 1


def test_a_dead_channel_is_shown_and_loses_nothing(quick):
    quick.home.settings_file.write_text(f'[console]\nnotify = "{URL}"')
    inbox = Inbox(quick.desk)
    inbox.takes = lambda message: False
    quick.desk.freeze()
    assert inbox.news() == inbox.news() == []
    page = quick.local().get("/").text
    assert "channel 1 (json) are failing" in page and "hunter2" not in page
    inbox.takes = lambda message: True
    assert "Frozen: everything" in inbox.news()[0]
    assert quick.desk.do(lambda tx: destinations.failing(quick.home.settings(), tx)) == []


def test_two_consoles_do_not_both_send(office):
    first, second = Inbox(office.desk), Inbox(office.desk)
    office.desk.freeze()

    def receive_slowly(message):
        second.channel.step()
        return first.receive(message)

    first.channel = chat_on(office.desk, Sender(receive_slowly))
    assert len(first.news() + second.news()) == 1


def test_a_low_budget_is_told_once_until_it_has_recovered(quick):
    quick.desk.apply(budgets='{ "1h" = "1.00" }')
    inbox = Inbox(quick.desk)
    quick.desk.paid(amount=790_000)
    assert inbox.news() == []
    quick.desk.paid(amount=10_000)
    assert "1h budget for agent researcher is nearly spent: 0.80 of 1.00 USD" in inbox.news()[0]
    quick.desk.paid(amount=10_000)
    inbox.restart()
    assert inbox.news() == inbox.news(HOUR) == []
    quick.desk.paid(amount=1_000_000)
    (news,) = inbox.news()
    assert "is used up: 1.00 of 1.00 USD" in news


def test_no_words_of_an_agent_or_a_seller_reach_a_channel(quick):
    quick.desk.apply(unknown_payee='"ask"')
    inbox, words = Inbox(quick.desk), "<!channel> @everyone"
    quick.ask(url="https://_sign_.in.example/everyone", payee=STRANGER, reason=words, description=words)
    quick.desk.operate(freezes.put, freezes.Freeze("agent", "writer"), words)
    (body,) = inbox.news()
    assert "not pinned" in body and not any(text in body for text in ("everyone", "in.example", "_sign_"))


@settings(derandomize=True, max_examples=200)
@given(st.text("<>&*_~`[]()@#|/\\!:.\n\u202e ahtps1", max_size=30))
def test_no_name_becomes_markup_a_mention_or_a_link(text):
    assert not re.search(r"[<>&*~`\[\]@#|/\\!\n\u202e]|\b_|_\b|\.[a-z]|:[a-z]", inert(text))


def test_an_invoice_is_no_theft(quick):
    inbox = Inbox(quick.desk)
    record(quick.desk, "spending.outside", wallet="0x01", cost=7 * 10**6, by_hand=True)
    assert inbox.news() == []


def test_a_price_rise_is_told_without_its_path(quick):
    inbox, route = Inbox(quick.desk), {"origin": SHOP, "payee": PAYEE, "method": "GET", "path": "/everyone"}
    record(quick.desk, "price.rose", **route, was=10_000, now=900_000, agent="writer")
    (body,) = inbox.news()
    assert "api(.)shop(.)example rose from 0.01 to 0.90 USD" in body and "everyone" not in body
    assert "ceiling" not in body


def test_a_metered_price_that_rose_is_told_as_a_ceiling(quick):
    desk, inbox = quick.desk, Inbox(quick.desk)
    desk.paid()
    desk.pay(amount=900_000, facilitator=PAYEE)
    desk.do(price_watch.keep, desk.do(price_watch.look))
    (body,) = inbox.news()
    assert "to 0.90 USD (a ceiling, since it charges by use)" in body


def test_an_approval_that_waits_again_is_told_again(quick):
    quick.desk.apply(approval='{ at = "0.01" }')
    inbox, approval = Inbox(quick.desk), quick.ask()
    assert len(inbox.news()) == 1
    quick.operator("ana").with_passkey(f"/approvals/{approval.id}/approve")
    assert inbox.news() == []
    quick.remove("ana")
    (body,) = inbox.news()
    assert "waits again" in body and f"/approvals/{approval.id}" in body


def test_the_last_line_about_a_freeze_is_the_one_that_holds(quick):
    inbox = Inbox(quick.desk)
    quick.desk.freeze(), quick.desk.unfreeze(), quick.desk.freeze()
    (body,) = inbox.news()
    assert body.index("was lifted") < body.index("Frozen: everything")


def test_a_teams_budget_and_a_payees_are_watched(quick):
    limit = 'budgets = { "1h" = "1.00" }'
    quick.desk.apply(top=f"[teams.lab]\n{limit}", payee=limit, team='"lab"', payee_budgets='{ "2h" = "1.00" }')
    inbox = Inbox(quick.desk)
    quick.desk.paid(amount=900_000)
    (body,) = inbox.news()
    assert all(scope in body for scope in ("team lab", "all agents to shop", "2h budget for agent researcher to"))


def test_a_daemons_end_and_return_are_told_but_not_its_first_start(quick):
    desk, inbox = quick.desk, Inbox(quick.desk)

    def start(daemon_id):
        desk.do(upkeep.beat, Daemon("host:1", daemon_id, desk.now, {}))
        return "".join(inbox.news())

    assert start("first") == ""
    assert "crashed or hung, and is running again" in start("second")
    desk.do(upkeep.stop, "host:1")
    assert "host:1 has stopped" in inbox.news()[0]
    assert "host:1 is running again" in start("third")


def test_a_daemon_that_goes_silent_is_told_once_however_many_watch(office):
    desk, inbox = office.desk, Inbox(office.desk)
    watches = [DaemonWatch(desk.elsewhere(), lambda: desk.steady / SECOND) for _ in range(2)]

    def look_after(seconds):
        desk.wait(seconds * SECOND)
        for watch in watches:
            watch.look()
        return len(office.entries("daemon.lost"))

    for _ in range(3):
        desk.do(upkeep.beat, Daemon("host:1", "id", desk.now, {}))
        assert look_after(2) == look_after(2) == 0
    assert look_after(SILENT_FOR) == look_after(SILENT_FOR) == 1
    assert "host:1 has gone silent" in inbox.news()[0]


def test_neither_a_refused_notice_nor_a_damaged_entry_holds_up_others(quick):
    desk, inbox = quick.desk, Inbox(quick.desk)
    inbox.takes = lambda message: "writer" not in message.body
    record(desk, "price.rose")
    desk.freeze("writer"), desk.freeze("researcher"), desk.pay(payee=STRANGER, agent="researcher")
    told = "".join(body for _ in range(3) for body in inbox.news(5 * SECOND))
    assert "Frozen: agent researcher" in told
    told = "".join(body for _ in range(4) for body in inbox.news())
    assert "cannot be put into words" in told and "could not be delivered" in told
    desk.unfreeze("researcher")
    assert "was lifted" in inbox.news()[0] and inbox.news() == []


@pytest.mark.parametrize("order", [1, -1])
def test_one_outage_of_a_node_is_one_notice_and_a_job_that_stops_later_is_another(quick, order):
    desk, inbox = quick.desk, Inbox(quick.desk)

    def job(kind, name, daemon="east"):
        return kind, {"job": name, "daemon": daemon, "message": "down"}

    def told(*entries):
        for kind, fields in entries:
            record(desk, kind, **fields)
        return " ".join(inbox.news(SECOND * 30))

    alarm, node = job("job.down", "theft alarm on base"), ("chain.down", {"network": "eip155:8453", "message": "down"})
    first, second = [alarm, node][::order]
    assert "base" in told(first)
    assert told(second, job("job.down", "books on base")) == ""
    assert "base-sepolia" in told(job("job.down", "theft alarm on base-sepolia"))
    assert "no longer fails" in told(job("job.up", "theft alarm on base"))
    assert "has stopped" in told(alarm)
    desk.wait(HOUR)
    assert "has stopped" in told(job("job.down", "books on base"))
    assert "west" in told(alarm, job("job.down", "theft alarm on base", "west"))
