import pytest
from eth_account.messages import encode_typed_data
from eth_utils import keccak
from hypothesis import given, settings
from hypothesis import strategies as st

from hardware.messages import Cancel, Domain, Transfer

numbers = st.integers(0, 2**256 - 1)
addresses = st.binary(min_size=20, max_size=20)
nonces = st.binary(min_size=32, max_size=32)
domains = st.builds(Domain, st.text(), st.text(), numbers, addresses)
quick = settings(derandomize=True, max_examples=60, deadline=None)


def reference(domain, name, fields):
    typed = encode_typed_data(
        {"name": domain.name, "version": domain.version, "chainId": domain.chain_id}
        | {"verifyingContract": domain.contract},
        {name: [{"type": kind, "name": field} for kind, field, _ in fields]},
        {field: value for _, field, value in fields},
    )
    return keccak(b"\x19" + typed.version + typed.header + typed.body)


@quick
@given(st.builds(Transfer, domains, addresses, addresses, numbers, numbers, numbers, nonces))
def test_transfer_digest_never_differs_from_eth_account(message):
    fields = [
        ("address", "from", message.sender),
        ("address", "to", message.recipient),
        ("uint256", "value", message.value),
        ("uint256", "validAfter", message.valid_after),
        ("uint256", "validBefore", message.valid_before),
        ("bytes32", "nonce", message.nonce),
    ]
    assert message.digest() == reference(message.domain, "TransferWithAuthorization", fields)


@quick
@given(st.builds(Cancel, domains, addresses, nonces))
def test_cancel_digest_never_differs_from_eth_account(message):
    fields = [("address", "authorizer", message.sender), ("bytes32", "nonce", message.nonce)]
    assert message.digest() == reference(message.domain, "CancelAuthorization", fields)


@pytest.mark.parametrize(
    "change",
    [
        {"value": -1},
        {"value": 2**256},
        {"value": "1"},
        {"recipient": bytes(19)},
        {"nonce": bytes(31)},
        {"sender": "0x"},
    ],
)
def test_a_value_that_does_not_fit_its_type_makes_no_message(change):
    fields = {"sender": bytes(20), "recipient": bytes(20), "value": 1, "nonce": bytes(32)} | change
    with pytest.raises(ValueError, match="is not a valid"):
        Transfer(Domain("a", "1", 1, bytes(20)), valid_after=0, valid_before=1, **fields)
