"""What is sent, when, and in which words."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from signerd.admin import freezes
from signerd.console.notices import inert
from signerd.console.notifier import LONGEST_PAUSE, Channel, Notifier, failing_channels
from signerd.errors import SignerdError
from signerd.server import upkeep
from signerd.store.daemons import Daemon
from tests.support.console import ORIGIN
from tests.support.desk import HOUR, SECOND
from tests.support.signer import PAYEE, STRANGER

URL = "json://user:hunter2@localhost"


class Inbox:
    def __init__(self, office):
        self.office, self.works, self.messages = office, True, []
        self.restart()
        self.channel.step()

    def restart(self):
        self.channel = Channel(self.office.desk.elsewhere(), self.office.site, URL, self.receive)

    def receive(self, message):
        if self.works:
            self.messages.append(message)
        return self.works

    def news(self, after=LONGEST_PAUSE):
        self.office.desk.wait(after)
        self.channel.step()
        bodies, self.messages = [message.body for message in self.messages], []
        return bodies


def test_each_event_is_told_with_a_link(office):
    desk, inbox = office.desk, Inbox(office)
    desk.apply(approval='{ at = "0.50" }')
    desk.paid(), desk.pay(amount=10**9), desk.pay(url="https://unknown.example/")
    assert inbox.news(SECOND) == []
    approval = office.ask(amount=600_000)
    desk.pay(payee=STRANGER)
    desk.freeze("writer")
    desk.do(upkeep.beat, Daemon("host:1", "id", desk.now, {"hsm": (False, "unplugged")}))
    desk.do(lambda tx: tx.record_untyped("spending.outside", "signerd", wallet="0x01", cost=7 * 10**6))
    desk.do(lambda tx: tx.record_untyped("spending.suspected", "signerd", wallet="0x02"))
    (body,) = inbox.news(SECOND)
    assert "wallet 0x02 that signerd did not authorize" in body
    assert f"0.60 USD to api(.)shop(.)example.\n{ORIGIN}/approvals/{approval.id}" in body
    assert f"at {STRANGER}, but is pinned to {PAYEE}" in body
    assert all(text in body for text in ("Frozen: agent writer", "Device hsm is down", "7.00 USD left wallet 0x01"))


def test_a_node_that_fails_is_told_without_its_words(quick):
    inbox = Inbox(quick)
    quick.desk.do(lambda tx: tx.record_untyped("chain.down", "signerd", network="eip155:8453", message="@everyone"))
    (body,) = inbox.news()
    assert "Reconciling base has failed" in body and "no alarm" in body and "everyone" not in body


def test_a_restart_neither_loses_nor_repeats(office):
    inbox = Inbox(office)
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
    (body,) = Inbox(quick).news()
    assert approval.id in body and "Frozen" not in body


def test_a_flood_becomes_one_short_message_and_hides_nothing_else(quick):
    inbox = Inbox(quick)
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
    inbox = Inbox(quick)
    inbox.works = False
    quick.desk.freeze()
    assert inbox.news() == inbox.news() == []
    page = quick.local().get("/").text
    assert "channel 1 (json) are failing" in page and "hunter2" not in page
    inbox.works = True
    assert "Frozen: everything" in inbox.news()[0]
    assert quick.desk.do(lambda tx: failing_channels(quick.home, tx)) == []


def test_two_consoles_do_not_both_send(office):
    first, second = Inbox(office), Inbox(office)
    office.desk.freeze()

    def receive_slowly(message):
        second.channel.step()
        return first.receive(message)

    first.channel = Channel(office.desk.elsewhere(), office.site, URL, receive_slowly)
    assert len(first.news() + second.news()) == 1


def test_a_low_budget_is_told_once_until_it_has_recovered(quick):
    quick.desk.apply(budgets='{ "1h" = "1.00" }')
    inbox = Inbox(quick)
    quick.desk.paid(amount=790_000)
    assert inbox.news() == []
    quick.desk.paid(amount=10_000)
    assert "1h budget for agent researcher is nearly spent: 0.80 of 1.00 USD" in inbox.news()[0]
    quick.desk.paid(amount=10_000)
    inbox.restart()
    assert inbox.news() == inbox.news(HOUR) == []
    quick.desk.paid(amount=900_000)
    assert len(inbox.news()) == 1


def test_no_words_of_an_agent_or_a_seller_reach_a_channel(quick):
    quick.desk.apply(unknown_payee='"ask"')
    inbox, words = Inbox(quick), "<!channel> @everyone"
    quick.ask(url="https://_sign_.in.example/everyone", payee=STRANGER, reason=words, description=words)
    quick.desk.operate(freezes.put, freezes.Freeze("agent", "writer"), words)
    (body,) = inbox.news()
    assert "not pinned" in body and not any(text in body for text in ("everyone", "in.example", "_sign_"))


@settings(derandomize=True, max_examples=200)
@given(st.text("<>&*_~`[]()@#|/\\!:.\n\u202e ahtps1", max_size=30))
def test_no_name_becomes_markup_a_mention_or_a_link(text):
    assert not re.search(r"[<>&*~`\[\]@#|/\\!\n\u202e]|\b_|_\b|\.[a-z]|:[a-z]", inert(text))


def test_a_url_that_cannot_work_is_refused_without_being_shown(quick):
    quick.home.settings_file.write_text('[console]\nnotify = ["slak://hunter2"]')
    with pytest.raises(SignerdError, match="entry 1") as raised:
        Notifier(quick.home, quick.desk.store, quick.site).follow_settings()
    assert "hunter2" not in str(raised.value)
