import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policy.address import parse_address
from policy.load import load_policy
from policy.lookalike import Pins
from policy.origin import parse_target
from tests.support.deciding import PAY_TO, STRANGER, outcome

HOSTS = {
    "shop": "api.shop.example",
    "feed": "marketfeed.example",
    "uk": "api.modern.co.uk",
    "hosted": "forecast.vercel.app",
    "short": "api.xy.example",
    "local": "127.0.0.1:8402",
}
POLICY = load_policy(
    "".join(f'[payees.{name}]\norigin = "https://{host}"\npay_to = "{PAY_TO}"\n' for name, host in HOSTS.items())
)


def imitated(host):
    likeness = Pins.of(POLICY).like_origin(parse_target(f"https://{host}/").origin)
    return likeness and likeness.payees[0].name


@pytest.mark.parametrize(
    ("payee", "host"),
    [
        (payee, host)
        for payee, hosts in {
            "shop": "api.shpo.example api.shopp.example api.sop.example api.shop.exmaple api.shop.com api.sh0p.example"
            " api.\u0455\u04bb\u043e\u0440.example api.shöp.example api.s\u029c\u1d0fp.example ap1.shop.example"
            " api-shop.example apishop.example api.shop.example. api.shop.example.evil.example"
            " api-shop-example.evil.example shop-payments.example shop.evil.example",
            "feed": "market-feed.example rnarketfeed.example marketfeeds.example getmarketfeednow.example",
            "uk": "api.modem.co.uk api.moder.co.uk modern.com",
            "hosted": "forecasts.vercel.app forecast.netlify.app",
            "short": "api.xy.example.evil.example api.\u0445y.example",
        }.items()
        for host in hosts.split()
    ],
)
def test_an_imitation_of_a_pinned_origin_is_not_missed(payee, host):
    assert imitated(host) == payee


@pytest.mark.parametrize(
    "host",
    ["api.weather.example", "files.shop.example", "api.shop.example:8443", "workshop.example", "api.other.co.uk",
     "other.vercel.app", "api.xz.example", "market.example", "127.0.0.1:8403", "127.0.0.2", "localhost", "[::1]",
     "intranet", "bücher.example"],
)  # fmt: skip
def test_an_honest_newcomer_is_not_called_an_imitation(host):
    assert imitated(host) is None


def test_an_address_with_the_ends_of_a_pinned_one_is_not_missed():
    poisoned = parse_address((PAY_TO[:6] + "0" * 32 + PAY_TO[-4:]).lower())
    outcomes = [outcome(url="https://weather.example/", payee=payee) for payee in (poisoned, PAY_TO, STRANGER)]
    assert outcomes == ["deny risk.lookalike", "deny payee.unknown", "deny payee.unknown"]


def test_the_index_is_not_rebuilt_for_each_request():
    assert Pins.of(POLICY) is Pins.of(POLICY)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.integers(0, 9), st.integers(0, 1), st.text("abcdefghijklmnopqrstuvwxyz0123456789é\u0436", max_size=1))
def test_no_single_typo_is_missed(at, cut, typed):
    name = "marketfeed"[:at] + typed + "marketfeed"[at + cut :]
    assert imitated(f"{name}.example") == (None if name == "marketfeed" else "feed")
