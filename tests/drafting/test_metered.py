"""Pinning a seller that charges by use, and drafting a policy from what it was paid."""

import json

import pytest

from policy.load import load_policy
from signerd.home.folder import Home
from tests.drafting.test_add import AGENT
from tests.drafting.test_discover import openapi, paid
from tests.drafting.test_suggest import suggested
from tests.gate.test_metering import pay, read, settle
from tests.support.metered import FACILITATOR, SCHEMES
from tests.support.signer import RunningSigner

UPTO = {"scheme": "upto", "extra": {"name": "USDC", "version": "2", "facilitatorAddress": FACILITATOR}}


@pytest.fixture
def file(tmp_path, seller):
    seller.sells("/chat", **UPTO)
    seller.publishes("/openapi.json", openapi({"GET /chat": paid()}))
    (tmp_path / "policy.toml").write_text(AGENT)
    return tmp_path / "policy.toml"


def schemes(file, seller):
    return load_policy(file.read_text()).pins[seller.origin].schemes


@pytest.mark.parametrize(("path", "flags", "typed"), [("/chat", [], "y\ny\n"), ("", ["--discover"], "all\ny\ny\n")])
def test_upto_takes_a_yes_of_its_own(cli, file, seller, path, flags, typed):
    command = "payee", "add", seller.origin + path, *flags, "--policy", file
    refused = cli(*command, "--yes")
    assert (refused.code, "add --upto" in refused.err, "schemes" in file.read_text()) == (1, True, False)
    asked = cli(*command, input=typed)
    assert (asked.code, schemes(file, seller), "takes a node" in asked.out) == (0, {"exact", "upto"}, True)
    assert cli("payee", "check", "--policy", file).code == 0


def test_it_is_allowed_only_where_there_is_nothing_else_and_check_says_when_that_has_come(cli, file, seller):
    command = "payee", "add", f"{seller.origin}/a", "--policy", file, "--yes", "--upto"
    assert "--upto was not needed" in cli(*command).out and schemes(file, seller) == {"exact"}
    seller.sells("/a", **UPTO)
    [probe] = json.loads(cli("payee", "check", "--policy", file, "--json").out)["probes"]
    assert "--upto" in probe["problems"][0]["message"]
    assert (cli(*command).code, schemes(file, seller)) == (0, {"exact", "upto"})


def test_a_signer_that_could_not_pay_it_says_why(file, seller, tmp_path, monkeypatch):
    def notes():
        return signer.cli("payee", "add", f"{seller.origin}/chat", "--upto", "--yes").out

    (tmp_path / "signer").mkdir()
    with RunningSigner(tmp_path / "signer") as signer:
        signer.add_agent()
        signer.apply(AGENT)
        assert "will be denied (scheme.no_node)" in notes()
        signer.configure(sections=f'[chains.base-sepolia]\nurl = "{seller.origin}"')
        assert "will be denied" not in notes()
        [spec] = Home(signer.home).device_specs().values()
        monkeypatch.setattr(type(spec), "PROMPT", "a button")
        assert "will be denied (scheme.device)" in notes()


def test_a_suggestion_has_room_for_ceilings_and_drops_upto_where_it_was_not_used(shop):
    shop.apply(payee=SCHEMES)
    shop.paid()
    assert suggested(shop)[0].payees["shop"].schemes == {"exact"}
    read(shop)
    settle(shop, pay(shop), 30_000)
    draft, notes, stopped = suggested(shop)
    assert (draft.metered, draft.agents["researcher"].max_payment, stopped) == ({"shop"}, 125_000, set())
    assert "room for their ceilings" in notes
