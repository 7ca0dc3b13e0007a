"""Each code is provoked over gRPC, in a home with a past, with a tag that docs/reference/api.md lists for it."""

import base64
import json

import pytest

from policy.verdict import Code
from signerd_client import Denied, Pending
from tests.release.released import ReleasedSigner
from tests.release.story import MAPS, NEWS, POLICY
from tests.release.surface import codes_and_tags
from tests.support.fake_ledger import FakeLedger
from tests.support.signer import PAYEE, SHOP, STRANGER, USDC, challenge
from tests.support.tools import ROOT

pytestmark = pytest.mark.slow

# Agents that differ from the policy's defaults in one rule. The daemon knows "unlisted" too, and the policy does not.
AGENTS = {
    "inactive": "active = false",
    "expired": "expires = 2020-01-01",
    "thrifty": 'budgets = { day = "0.005" }',
    "hasty": 'rate = "1/30d"',
    "careful": 'duplicates = "deny"',
    "jumpy": 'risk.price_jump = "deny"',
    "wary": 'approval = { at = "0.01" }',
    "attended": "",
}


def encoded(**document):
    return base64.b64encode(json.dumps(document).encode()).decode()


def case(agent="researcher", origin=SHOP, pay_to=PAYEE, amount=10_000, offer=None, after=None, **call):
    """A request that is signed, but for what is changed. `after` is the amount of an earlier one that is the same."""
    url = f"{origin}/v1/{call.get('request_id', 'thing')}"
    return agent, after, {"url": url, "header": challenge(amount, pay_to, **offer or {}), **call}


CASES = {
    Code.POLICY_INACTIVE: {
        "agent.not_in_policy": case("unlisted"),
        "agent.inactive": case("inactive"),
        "agent.expired": case("expired"),
    },
    Code.FROZEN: {"frozen.agent": case("paused"), "frozen.payee": case(**MAPS)},
    Code.CHALLENGE_INVALID: {
        "challenge.not_x402": case(header=encoded(price=1)),
        "challenge.malformed": case(header=encoded(x402Version=2)),
        "challenge.too_large": case(header=encoded(x402Version=2, accepts=[{}] * 257)),
        "challenge.version": case(header=encoded(x402Version=9)),
        "challenge.no_offers": case(header=encoded(x402Version=2, accepts=[])),
        "offer.malformed": case(offer={"scheme": None}),
        "offer.mixed_versions": case(offer={"network": "base-sepolia"}),
        "offer.amount": case(amount="0.01"),
        "offer.payee": case(pay_to="nobody"),
        "asset.domain": case(offer={"extra": {"name": "Other", "version": "2"}}),
    },
    Code.SCHEME_NOT_SUPPORTED: {"offer.scheme": case(offer={"scheme": "upto"})},
    Code.NETWORK_NOT_ALLOWED: {
        "offer.network": case(offer={"network": "solana:devnet"}),
        "network.not_allowed": case(offer={"network": "eip155:8453"}),
    },
    Code.ASSET_NOT_ALLOWED: {
        "offer.asset": case(offer={"asset": "USDC"}),
        "asset.unknown": case(offer={"asset": STRANGER}),
    },
    Code.PAYEE_NOT_ALLOWED: {
        "payee.unknown": case("editor", "https://stranger.example", STRANGER),
        "payee.not_for_agent": case("writer", "https://other.example"),
        "risk.lookalike": case(origin="https://api.sh0p.example"),
        "payee.changed": case(pay_to=STRANGER),
        "payee.insecure": case(origin="http://stranger.example", pay_to=STRANGER),
        "payee.rotating": case("wary", "https://pay.rotating.example"),
        "payee.unspendable": case(origin="https://pay.rotating.example", pay_to=USDC),
    },
    Code.OVER_REQUEST_CAP: {
        "cap.caller": case(max_amount="0.005"),
        "cap.payee": case(amount=21_000_000),
        "cap.price": case(amount=20_000, url=f"{SHOP}/v1/reports/today"),
        "cap.agent": case("writer", amount=3_000_000),
        "cap.approved": case(amount=21_000_000, **NEWS),
    },
    Code.OVER_BUDGET: {
        "budget.agent": case("thrifty"),
        "budget.payee": case("writer", "https://pay.rotating.example", amount=1_500_000),
    },
    Code.RATE_LIMITED: {"rate.exceeded": case("hasty", after=10_000)},
    Code.QUOTE_EXPIRED: {"quote.expired": case(age=61)},
    Code.REPLAY_DETECTED: {
        "request.other_terms": case(request_id="ran-out"),
        "purchase.duplicate": case("careful", after=10_000),
    },
    Code.ALREADY_PAID: {"request.settled": case(request_id="settled", amount=250_000)},
    Code.ESCALATION_REQUIRED: {"approval.threshold": case(amount=1_000_000)},
    Code.APPROVAL_DENIED: {"approval.denied": case(request_id="denied", amount=1_200_000)},
    Code.APPROVAL_EXPIRED: {"approval.expired": case("editor", request_id="ended", amount=1_000_000)},
    Code.REVIEW_DENIED: {"risk.price_jump": case("jumpy", amount=500_000, after=10_000)},
    Code.DEVICE_REJECTED: {"device.rejected": case("attended")},
}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with FakeLedger() as ledger, ReleasedSigner(tmp_path_factory.mktemp("codes")) as signer:
        signer.cli("device", "add", "ledger", "--ledger-tcp", ledger.tcp)
        for name in ("unlisted", *AGENTS):
            key = ["--device", "ledger"] if name == "attended" else ["--wallet", "writer"]
            signer.cli("agent", "add", name, "--no-credential", *key)
        agents = "".join(f"[agents.{name}]\n{rule}\n" for name, rule in AGENTS.items())
        signer.apply(f'{POLICY}\n{agents}[payees.other]\norigin = "https://other.example"\npay_to = "{PAYEE}"\n')
        names = [each["name"] for each in signer.json("agent", "list")]
        signer.cli("credential", "issue", *names, "--out", signer.credential("all"))
        ledger.person = "rejects"
        with signer.start().client("all") as client:
            yield client


def test_no_code_lacks_a_case():
    # That one needs a node, and tests/chain/test_wallets.py provokes it over gRPC.
    assert {code for code, cases in CASES.items() if cases} == set(Code) - {Code.WALLET}


def test_the_request_that_the_cases_change_is_signed(gateway):
    agent, _, call = case(request_id="plain")
    assert gateway.for_agent(agent).authorize(**call).cost == "0.01"


@pytest.mark.parametrize(("code", "tag"), [(code, tag) for code, cases in CASES.items() for tag in cases])
def test_a_request_provokes_it(gateway, code, tag):
    agent, after, call = CASES[code][tag]
    client = gateway.for_agent(agent)
    if after:
        client.authorize(url=call["url"], request_id=f"before {tag}", header=challenge(after))
    with pytest.raises((Denied, Pending)) as raised:
        client.authorize(**{"request_id": tag, **call})
    answer = raised.value
    assert (answer.code, answer.tag if isinstance(answer, Denied) else answer.holds[0].tag) == (code, tag)
    assert tag in codes_and_tags(ROOT)[code]["has"]
