"""What signerd is measured against. Each function returns another that makes one signature."""

import json
import os
import shlex
import sys
import time

from hardware.hsm import keys
from hardware.hsm.softhsm import LABEL, create_token, find_module
from tests.support.signer import PAYEE, USDC

_FIELDS = "address from,address to,uint256 value,uint256 validAfter,uint256 validBefore,bytes32 nonce"
_DOMAIN_FIELDS = "string name,string version,uint256 chainId,address verifyingContract"

# The least that a cap can be there: a program that it starts for each signature.
_PYTHON_CAP = """\
import json, sys
value = json.loads(json.load(sys.stdin)["typed_data"]["raw_json"])["message"]["value"]
print(json.dumps({"allow": int(value) <= 1000000}))
"""


def raw_softhsm(folder):
    import pkcs11

    _, conf = create_token(folder)
    os.environ["SOFTHSM2_CONF"] = str(conf)
    token = pkcs11.lib(str(find_module())).get_token(token_label=LABEL)
    session = token.open(rw=True, user_pin=(folder / "pin").read_text().strip())
    del os.environ["SOFTHSM2_CONF"]
    keys.generate_as(session, "id:0001", "raw")
    key = keys.private_key(session, "id:0001")
    return lambda: key.sign(os.urandom(32), mechanism=pkcs11.Mechanism.ECDSA)


def eth_account_in_process():
    from eth_account import Account

    account = Account.create()
    return lambda: account.sign_typed_data(full_message=_typed_data(account.address, 10_000))


def open_wallet_standard(folder):
    import ows

    folder.mkdir()
    vault, script = str(folder), folder / "cap"
    (folder / "cap.py").write_text(_PYTHON_CAP)
    # Without `site`, Python starts three times as fast, which favours the other side.
    script.write_text(f"#!/bin/sh\nexec {shlex.join([sys.executable, '-IS', str(folder / 'cap.py')])}\n")
    script.chmod(0o700)
    wallet = ows.create_wallet("agent", "passphrase", vault_path_opt=vault)
    policy = {"id": "cap", "name": "cap", "version": 1, "created_at": "2026-01-01T00:00:00Z", "rules": []}
    ows.create_policy(json.dumps(policy | {"executable": str(script), "action": "deny"}), vault)
    token = ows.create_api_key("agent", [wallet["id"]], ["cap"], "passphrase", vault_path_opt=vault)["token"]

    def sign(value=10_000):
        return ows.sign_typed_data(
            "agent", "eip155:84532", json.dumps(_typed_data(PAYEE, value)), token, vault_path_opt=vault
        )

    try:
        sign(1_000_001)
    except RuntimeError:
        return sign
    raise AssertionError("open-wallet-standard signed above its cap, so the comparison would be unfair")


def _typed_data(payer, value):
    def fields(text):
        return [dict(zip(("type", "name"), field.split(), strict=True)) for field in text.split(",")]

    return {
        "types": {"EIP712Domain": fields(_DOMAIN_FIELDS), "TransferWithAuthorization": fields(_FIELDS)},
        "primaryType": "TransferWithAuthorization",
        "domain": {"name": "USDC", "version": "2", "chainId": 84532, "verifyingContract": USDC},
        "message": {
            "from": payer,
            "to": PAYEE,
            "value": value,
            "validAfter": 0,
            "validBefore": int(time.time()) + 300,
            "nonce": "0x" + os.urandom(32).hex(),
        },
    }
