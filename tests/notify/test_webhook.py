"""Events for machines: signed, at least once, and in order."""

import json

import pytest
import standardwebhooks

from signerd.errors import SignerdError
from signerd.notify import destinations, events, notifier
from signerd.notify.destinations import CLAIM, LONGEST_PAUSE
from signerd.notify.webhook import Endpoint, Webhook
from signerd.settings.main import parse_settings
from signerd.settings.sections import WebhookSettings
from tests.support.channels import SECRET, Receiver
from tests.support.console import record
from tests.support.signer import STRANGER


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


def webhook(desk, receiver, kinds='"*"', around=lambda post: post):
    text = f'[[notify.webhooks]]\nurl = "http://{receiver.address}/in"\nsecret = "{SECRET}"\nkinds = {kinds}'
    (to,), store = destinations.listed(parse_settings(text, "test")), desk.elsewhere()
    notifier.register(store, [to])
    return Webhook(store, to.id, to.target.kinds, around(Endpoint(to.target).post))


def verified(receiver):
    return [standardwebhooks.Webhook(SECRET).verify(body, headers) for headers, body in receiver.received]


def test_each_event_is_signed_and_names_its_agent_team_task_tag_and_amount(quick, receiver):
    desk = quick.desk
    desk.apply(top="[teams.lab]", team='"lab"', approval='{ at = "0.50" }')
    task = quick.open_task()
    hook = webhook(desk, receiver)
    quick.ask(amount=250_000, task=task), desk.pay(payee=STRANGER)
    desk.approve(quick.ask(amount=600_000, task=task))
    assert hook.step()
    fields = "kind", "agent", "team", "task", "tag", "amount"
    assert [tuple(event[name] for name in fields) for event in verified(receiver)] == [
        ("payment.signed", "researcher", "lab", task.id, None, "0.25"),
        ("payment.denied", "researcher", "lab", None, "payee.changed", "0.01"),
        ("approval.requested", "researcher", "lab", task.id, "approval.threshold", "0.60"),
        ("approval.approved", "researcher", "lab", task.id, None, "0.60"),
    ]
    headers, body = receiver.received[0]
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        standardwebhooks.Webhook(SECRET).verify(body.replace("0.25", "0.26"), headers)


def test_nothing_overtakes_an_event_that_was_not_taken(office, receiver):
    desk, hook = office.desk, webhook(office.desk, receiver)
    for name in "abc":
        desk.paid(name)
    receiver.status = lambda body: 500 if json.loads(body)["request_id"] == "b" else 200
    assert hook.step() is False and hook.step() is None
    receiver.status = lambda body: 200
    desk.wait(LONGEST_PAUSE)
    assert webhook(desk, receiver).step() and hook.step() is None
    assert [event["request_id"] for event in verified(receiver)] == list("abc")


def test_after_a_crash_an_event_comes_again_under_its_id_and_never_from_two_at_once(office, receiver):
    desk, other = office.desk, webhook(office.desk, receiver)

    def dying(post):
        def post_and_die(event):
            post(event)
            assert other.step() is None
            raise KeyboardInterrupt

        return post_and_die

    desk.paid("a"), desk.paid("b")
    with pytest.raises(KeyboardInterrupt):
        webhook(desk, receiver, around=dying).step()
    desk.wait(CLAIM)
    assert other.step()
    first, again, last = verified(receiver)
    assert first == again and last["id"] != first["id"] == receiver.received[0][0]["webhook-id"]


def test_kinds_choose_events_across_pages(quick, receiver, monkeypatch):
    monkeypatch.setattr(events, "PAGE", 2)
    hook = webhook(quick.desk, receiver, '["*freeze"]')
    for change in (quick.desk.freeze, quick.desk.unfreeze):
        for _ in range(5):
            quick.desk.pay()
        assert hook.step() is None
        change()
        assert hook.step()
    assert [event["kind"] for event in verified(receiver)] == ["freeze", "unfreeze"]


@pytest.mark.parametrize(
    ("url", "secret", "named"),
    [
        *(
            (url, SECRET, "url")
            for url in ("", "htps://a.example", "http://a.example/hunter2", "https://", "https://[")
        ),
        *(("https://a.example", secret, "secret") for secret in ("", "whsec_c2hvcnQ=", "hunter2!" * 9, "é" * 44)),
    ],
)
def test_a_mistake_is_named_without_being_shown(url, secret, named):
    with pytest.raises(SignerdError, match=f"`{named}`") as raised:
        Endpoint(WebhookSettings(url=url, secret=secret))
    assert "hunter2" not in str(raised.value)


def test_an_event_about_an_agent_names_the_team_that_it_had_then(office):
    desk = office.desk
    desk.apply(top="[teams.lab]", team='"lab"')
    office.open_task("first"), desk.freeze("writer"), desk.unfreeze("writer")
    desk.apply(top="[teams.ops]", team='"ops"')
    office.open_task("second")
    desk.apply()
    office.open_task("third"), desk.freeze()
    found, _ = desk.do(events.after, 0, ["task.opened", "freeze"])
    assert [(event["agent"], event["team"]) for event in found] == [
        ("researcher", "lab"),
        ("writer", "lab"),
        ("researcher", "ops"),
        ("researcher", None),
        (None, None),
    ]


def test_a_transfer_that_was_explained_has_the_team_and_amount_of_its_payment(quick):
    quick.desk.apply(top="[teams.lab]", team='"lab"')
    quick.lose(quick.desk.paid().payment, 7 * 10**6)
    record(quick.desk, "spending.explained", agent="researcher", payment=2, request_id="invoice-1")
    (event,), _ = quick.desk.do(events.after, 0, ["spending.explained"])
    assert (event["team"], event["amount"], event["request_id"]) == ("lab", "7.00", "invoice-1")
