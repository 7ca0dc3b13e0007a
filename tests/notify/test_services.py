"""Apprise's own plugins, against servers that keep the services' limits and against a real SMTP server."""

import email
import email.policy
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller
from apprise.plugins.discord import NotifyDiscord
from apprise.plugins.slack import NotifySlack
from apprise.url import URLBase

from signerd.errors import SignerdError
from signerd.notify import chat
from tests.support import channels
from tests.support.console import ORIGIN, record
from tests.support.desk import SECOND
from tests.support.signer import unused_port

URLS = {
    "slack": "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ",
    "discord": f"discord://{'1' * 18}/{'t' * 64}",
    "ntfy": "ntfy://{}/alerts?mode=private",
}


def crowd(office):
    """Ten approvals with origins of the greatest length, and a notice of every other topic."""
    office.desk.apply(unknown_payee='"ask"')
    host = ".".join(["a" * 60] * 3)
    asked = [
        office.ask(agent=agent, url=f"https://{host}.n{number}.example/", payee=f"0x{number + 7:040}")
        for agent in ("researcher", "writer")
        for number in range(5)
    ]
    for number in range(9):
        record(office.desk, "device.down", device=f"hsm{number}")
        record(office.desk, "price.rose", origin=f"{host}{number}", was=1, now=2, agent="writer")
    return [f"{ORIGIN}/approvals/{approval.id}" for approval in asked]


@pytest.mark.parametrize("service", URLS)
def test_a_long_digest_arrives_whole_and_an_alarm_overtakes_it(quick, monkeypatch, service):
    desk = quick.desk
    with getattr(channels, service)(lambda: desk.now) as server:
        monkeypatch.setattr(NotifySlack, "webhook_url", f"http://{server.address}")
        monkeypatch.setattr(NotifyDiscord, "notify_url", f"http://{server.address}")
        monkeypatch.setattr(URLBase, "throttle", lambda *_, **__: None)  # it sleeps by the real clock
        channel = channels.chat_on(desk, chat.sender(URLS[service].format(server.address)))
        links = crowd(quick)
        channel.step()
        record(desk, "spending.suspected", wallet="0x02")
        for _ in range(40):
            desk.wait(SECOND)
            channel.step()
    assert set(server.statuses) == {200} and len(server.texts) > 2
    assert "did not authorize" in server.texts[1]
    assert ["".join(server.texts).count(link) for link in links] == [1] * 10


def test_mail_arrives_through_a_real_smtp_server(quick):
    mails = []

    async def receive(server, session, envelope):
        mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    smtp = Controller(SimpleNamespace(handle_DATA=receive), "127.0.0.1", unused_port(), ready_timeout=60)
    url = f"mailto://127.0.0.1:{smtp.port}?from=signerd@example.com&to=ana@example.com"
    channel = channels.chat_on(quick.desk, chat.sender(url))
    quick.desk.freeze()
    assert channel.step() is False
    smtp.start()
    try:
        quick.desk.wait(5 * SECOND)
        assert channel.step()
    finally:
        smtp.stop()
    (mail,) = mails
    assert mail["subject"] == "signerd: freeze" and mail["to"] == "ana@example.com"
    assert "Frozen: everything" in mail.get_body(("plain", "html")).get_content()


def test_a_port_that_cannot_exist_is_a_mistake_in_the_url():
    assert chat.sender("json://127.0.0.1:65535")
    with pytest.raises(SignerdError, match="port"):
        chat.sender("json://127.0.0.1:80800")
