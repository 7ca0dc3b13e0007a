"""`notify test`, `events` and `doctor`, and a real daemon that notifies with no console."""

import json
import re
import subprocess

import pytest
import standardwebhooks

from tests.support.channels import SECRET, Receiver
from tests.support.signer import RunningSigner, eventually, unused_port

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def signer(tmp_path_factory):
    with Receiver() as chat, Receiver() as hook, RunningSigner(tmp_path_factory.mktemp("notify")) as signer:
        signer.chat, signer.hook = chat, hook
        urls = ["slak://hunter2", f"json://user:hunter2@127.0.0.1:{unused_port()}", f"json://{chat.address}"]
        webhook = f'[[notify.webhooks]]\nurl = "http://{hook.address}"\nsecret = "{SECRET}"'
        signer.configure(sections=f"[notify]\nchannels = {json.dumps(urls)}\n{webhook}")
        signer.add_agent()
        yield signer


def test_a_test_reaches_every_channel_that_works_and_names_the_others(signer):
    ran = signer.cli("notify", "test", check=False)
    assert ran.code == 1 and "hunter2" not in ran.out + ran.err
    assert [line.split(".")[0] for line in ran.out.splitlines()] == [
        *("channel 1 (slak): NOT SENT", "channel 2 (json): NOT SENT", "channel 3 (json): sent", "webhook 1: sent")
    ]
    headers, body = signer.hook.received.pop()
    assert signer.chat.said("signerd: test") == 1
    assert standardwebhooks.Webhook(SECRET).verify(body, headers)["kind"] == "test"


def test_doctor_names_a_mistyped_url(signer):
    code, out, _ = signer.cli("doctor", check=False)
    assert code == 1 and re.search(r"PROBLEM +notify: Nothing is sent to channel 1 \(slak\)", out)
    assert "hunter2" not in out


def test_a_mistyped_kind_is_named(signer):
    assert 'Did you mean "approval.*"' in signer.cli("events", "--kind", "aproval.*").err
    assert signer.cli("events", "--kind", "daemon.lost", "--kind", "task.*", "--kind", "payment.denied").err == ""
    file = signer.home / "signerd.toml"
    before = file.read_text()
    file.write_text(f'{before}kinds = ["freeze", "approval"]')
    try:
        said = signer.cli("doctor", check=False).out, signer.cli("notify", "test", check=False).err
    finally:
        file.write_text(before)
        signer.hook.received.clear()
    assert all('No kind of event matches "approval"' in each for each in said)


def test_events_are_printed_and_followed(signer):
    printed = [json.loads(line) for line in signer.cli("events").out.splitlines()]
    assert [event["seq"] for event in printed] == [entry["seq"] for entry in signer.journal()]
    assert signer.cli("events", "--after", "now").out == ""
    assert [signer.cli("events", "--after", typed, check=False).code for typed in ("soon", "99999")] == [1, 1]
    command = signer.command("events", "--follow", "--kind", "agent.*", "--kind", "*freeze")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as following:
        try:
            assert json.loads(following.stdout.readline())["kind"] == "agent.added"
            signer.cli("freeze", "researcher")
            event = json.loads(following.stdout.readline())
        finally:
            following.terminate()
    assert (event["kind"], event["agent"]) == ("freeze", "researcher")


def test_a_daemon_alone_notifies_and_tells_of_its_own_stop_and_death(signer):
    signer.start()
    signer.cli("freeze")
    eventually(lambda: signer.chat.said("Frozen: everything"))
    signer.stop()
    assert signer.chat.said("has stopped") == 1
    signer.start()
    eventually(lambda: signer.chat.said("is running again"))
    signer.process.kill()
    eventually(lambda: signer.chat.said("has gone silent") and signer.hook.said('"kind": "daemon.lost"'))
    # The two channels that do not work are told of too, if a daemon lives long enough.
    broken = "notifications to channel 1 (slak)", "notifications to channel 2 (json)"
    events = [json.loads(body) for _, body in signer.hook.received]
    kinds = [event["kind"] for event in events if event["entry"].get("job") not in broken]
    assert kinds == ["daemon.started", "freeze", "daemon.stopped", "daemon.started", "daemon.lost"]
    assert signer.chat.said("Frozen: everything") == 1 and "hunter2" not in signer.log.read_text()
