"""Holds the fake device, and the commands that signerd sends, to recordings of the real Ethereum app."""

import json
from pathlib import Path

import pytest

from hardware.ledger import commands
from hardware.messages import Domain, Transfer
from hardware.signature import verified
from tests.support.fake_ledger_app import EthereumApp

FOLDER = Path(__file__).parents[2] / "data" / "ledger-transcripts"
TRANSCRIPTS = {path.stem: json.loads(path.read_bytes()) for path in sorted(FOLDER.glob("*.json"))}


def recorded(data, status):
    return None if status is None else (bytes.fromhex(data), int(status, 16))


def test_no_transcript_is_missing():
    assert len(TRANSCRIPTS) == 24


@pytest.mark.parametrize("name", TRANSCRIPTS)
def test_the_fake_never_answers_differently_from_the_real_app(name):
    transcript = TRANSCRIPTS[name]
    app = EthereumApp()
    app.name, app.version = transcript["app"].split()[0], transcript["app_version"]
    app.model = transcript["device_model"]
    app.mnemonic = transcript["mnemonic"]
    vars(app).update(transcript["settings"])
    unread = []
    for step in transcript["steps"]:
        if "request" in step:
            answer = app.exchange(bytes.fromhex(step["request"]))
            if answer is None and "user_action" in step:
                answer = app.decide(step["user_action"] == "approve")
            unread.append(answer)
            assert unread.pop(0) == recorded(step["response"], step["sw"]), step["request"]
        elif "user_action" in step:
            assert app.decide(step["user_action"] == "approve") == recorded(step["unsolicited_response"], step["sw"])
        elif "its answer stays unread" in step["event"]:
            unread.append(app.decide(approve=True))


@pytest.mark.parametrize("name", [name for name in TRANSCRIPTS if name.startswith("full-")])
def test_signerd_never_encodes_a_payment_differently_from_the_recording(name):
    transcript = TRANSCRIPTS[name]
    domain, fields = (
        {key: bytes.fromhex(value[2:]) if str(value).startswith("0x") else value for key, value in part.items()}
        for part in (transcript["typed_data"]["domain"], transcript["typed_data"]["message"])
    )
    message = Transfer(Domain(*domain.values()), *fields.values())
    sent = [*commands.typed_data(message), commands.sign(transcript["path"])]
    assert [command.hex() for command in sent] == [step["request"] for step in transcript["steps"]]
    answer = bytes.fromhex(transcript["steps"][-1]["response"])
    assert verified(message, answer[1:]).hex() == transcript["expected"]["signature_rsv"]


def test_signerd_sends_no_other_command_that_was_not_recorded():
    known = {step.get("request") for transcript in TRANSCRIPTS.values() for step in transcript["steps"]}
    others = [commands.RESET, commands.RUNNING_APP, commands.CONFIGURATION, commands.get_address("m/44'/60'/0'/0/1")]
    assert {command.hex() for command in others} <= known
