import pytest
from eth_account import Account

from hardware.backend import Key
from hardware.errors import WrongSignature
from hardware.signature import ORDER, verified

ACCOUNT = Account.from_key(b"\x07" * 32)
KEY = Key("", bytes.fromhex(ACCOUNT.address[2:]))


def test_neither_form_of_s_gives_anything_but_the_canonical_signature(payment):
    seen = set()
    for message in (payment(KEY) for _ in range(40)):
        signed = ACCOUNT.unsafe_sign_hash(message.digest())
        seen.add(signed.v)
        for s in (signed.s, ORDER - signed.s):
            assert verified(message, signed.r.to_bytes(32) + s.to_bytes(32)) == signed.signature
    assert seen == {27, 28}


def test_a_signature_of_another_key_or_message_is_not_accepted(payment):
    message = payment(KEY)
    for signed in (
        Account.from_key(b"\x08" * 32).unsafe_sign_hash(message.digest()),
        ACCOUNT.unsafe_sign_hash(payment(KEY).digest()),
    ):
        with pytest.raises(WrongSignature):
            verified(message, signed.signature[:64])


@pytest.mark.parametrize("raw", [b"", bytes(64), b"\xff" * 64, b"\x01" * 63, b"\x01" * 65, (5).to_bytes(32) * 2])
def test_garbage_is_not_accepted(payment, raw):
    with pytest.raises(WrongSignature):
        verified(payment(KEY), raw)
