from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from x402.mechanisms.evm.utils import get_asset_info

from policy.address import parse_address
from policy.assets import BUILT_IN, NETWORKS, network_id, network_name, parse_network
from tests.support.deciding import USDC


def test_no_built_in_asset_differs_from_the_official_sdk():
    for (chain_id, address), asset in BUILT_IN.items():
        theirs = get_asset_info(network_id(chain_id), address)
        assert parse_address(address) == address
        assert (theirs["name"], theirs["version"], theirs["decimals"]) == (asset.eip712_name, "2", asset.decimals)


@pytest.mark.parametrize("typed", ["base-sepolia", "Base Sepolia", " BASE_SEPOLIA", "eip155:84532", "EIP155:84532"])
def test_the_spelling_of_a_network_does_not_change_it(typed):
    assert parse_network(typed) == 84532


@pytest.mark.parametrize("typed", ["", "story", "eip155:", "eip155:0", "eip155:01", "eip155:" + "9" * 16])
def test_no_network_is_guessed(typed):
    with pytest.raises(ValueError, match="unknown network"):
        parse_network(typed)


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(sorted(NETWORKS.values())) | st.integers(1, 10**15 - 1))
def test_a_network_is_never_shown_in_a_form_that_cannot_be_typed(chain_id):
    assert parse_network(network_name(chain_id)) == parse_network(network_id(chain_id)) == chain_id


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 2**256), st.integers(0, 36))
def test_a_cost_is_never_rounded_down(amount, decimals):
    cost = replace(BUILT_IN[84532, USDC], decimals=decimals).cost(amount)
    assert (cost - 1) * 10**decimals < amount * 10**6 <= cost * 10**decimals


@pytest.mark.parametrize("typed", ["solana", "Solana Devnet", "solana:5eykt4UsFv8P8NJdTREpY1vzqKqZKvdp"])
def test_a_network_that_is_not_evm_is_said_to_be_unsupported(typed):
    with pytest.raises(ValueError, match="is not supported") as refusal:
        parse_network(typed)
    assert "Did you mean" not in str(refusal.value)
