import pytest

from policy.address import ZERO_ADDRESS
from policy.verdict import Code
from signerd.x402.offer import read_offer
from tests.support.challenges import ABSENT, entry, v1_entry
from tests.support.deciding import PAY_TO, STRANGER, USDC

DOMAIN = {"name": "USDC", "version": "2"}
BAD_AMOUNTS = ["0.01", "1e4", "0x10", "+1", " 1", "1\n", "1_0", "", "\u0661", "²", "9" * 78, -1, 1.0, True, [], ABSENT]


@pytest.mark.parametrize(
    ("code", "tag", "changed"),
    [
        *[(Code.SCHEME_NOT_SUPPORTED, "offer.scheme", {"scheme": s}) for s in ("upto", "auth-capture", "Exact")],
        (Code.SCHEME_NOT_SUPPORTED, "offer.scheme", {"extra": {"assetTransferMethod": "permit2"}}),
        (Code.SCHEME_NOT_SUPPORTED, "offer.scheme", {"extra": {"paymentFlow": "escrow"}}),
        (Code.SCHEME_NOT_SUPPORTED, "offer.scheme", {"extra": {"verifyingContract": STRANGER}}),
        *[(Code.NETWORK_NOT_ALLOWED, "offer.network", {"network": n}) for n in ("solana", "story", "eip155:*")],
        *[(Code.ASSET_NOT_ALLOWED, "offer.asset", {"asset": asset}) for asset in ("USDC", USDC + " ", "")],
        (Code.CHALLENGE_INVALID, "offer.payee", {"payTo": "shop.eth"}),
        *[(Code.CHALLENGE_INVALID, "offer.amount", {"amount": amount}) for amount in BAD_AMOUNTS],
        (Code.CHALLENGE_INVALID, "offer.amount", {"maxAmountRequired": "10001"}),
        (Code.CHALLENGE_INVALID, "offer.mixed_versions", {"network": "base-sepolia"}),
        (Code.CHALLENGE_INVALID, "offer.mixed_versions", {"amount": ABSENT, "maxAmountRequired": "1"}),
        *[
            (Code.CHALLENGE_INVALID, "offer.malformed", {key: ABSENT})
            for key in ("scheme", "network", "asset", "payTo")
        ],
        (Code.CHALLENGE_INVALID, "offer.malformed", {"extra": "USDC"}),
        (Code.CHALLENGE_INVALID, "offer.malformed", {"extra": {"chainId": 1}}),
        (Code.CHALLENGE_INVALID, "offer.malformed", {"maxTimeoutSeconds": -1}),
    ],
)
def test_an_entry_that_cannot_be_signed_is_never_an_offer(code, tag, changed):
    denial = read_offer(0, entry(**changed), 2).denial
    assert (denial.code, denial.tag) == (code, tag)


@pytest.mark.parametrize(
    "changed",
    [
        {"extra": DOMAIN | {"assetTransferMethod": "eip3009", "paymentFlow": "upfront"}},
        {"extra": DOMAIN | {"paymentFlow": "authorization", "verifyingContract": USDC.lower(), "chainId": "84532"}},
        {"extra": {"name": "USDC", "version": 2}},
        {"amount": 10000, "maxAmountRequired": "10000", "maxTimeoutSeconds": "300"},
        {"payTo": PAY_TO.lower(), "asset": USDC.lower(), "maxTimeoutSeconds": 300.0},
    ],
)
def test_a_harmless_variation_does_not_change_the_offer(changed):
    assert read_offer(0, entry(**changed), 2) == read_offer(0, entry(), 2) == read_offer(0, v1_entry(), 1)


@pytest.mark.parametrize(
    ("tag", "changed"),
    [
        *[("offer.no_extra", {"extra": extra}) for extra in (ABSENT, None, {}, [], {"name": "USDC"})],
        ("offer.long_window", {"maxTimeoutSeconds": 10**30}),
        ("offer.zero_payee", {"payTo": ZERO_ADDRESS}),
        ("offer.zero_amount", {"amount": "0"}),
        ("offer.checksum", {"payTo": PAY_TO.replace("b6F", "B6f")}),
    ],
)
def test_an_oddity_does_not_pass_without_a_warning(tag, changed):
    assert [note.tag for note in read_offer(0, entry(**changed), 2).warnings] == [tag]


def test_an_unreadable_entry_keeps_no_hidden_or_long_text():
    unreadable = read_offer(3, entry(scheme="\x1b[2J\u202e" + "x" * 9999), 2)
    assert unreadable.scheme.startswith("<U+001B>[2J<U+202E>") and len(unreadable.scheme) < 100
    assert (unreadable.index, unreadable.payee, unreadable.amount) == (3, PAY_TO, "10000")
