"""The table of device kinds."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from hardware.device import Device
from hardware.errors import Unsupported
from hardware.ledger.spec import LedgerSpec
from hardware.messages import SignIn
from hardware.signature import verified
from tests.hardware.test_sign_in import NEEDED
from tests.support.fake_ledger import FakeLedger
from tests.support.keys import new_key
from tests.support.signer import SHOP, RunningSigner, challenge, policy_text

WITH_TOY = """
from hardware.kinds import KINDS
from tests.support.toy_device import ToySpec
KINDS.append(ToySpec)
from signerd.cli.main import main
main()
"""


class ToySigner(RunningSigner):
    def command(self, *arguments):
        return [sys.executable, "-c", WITH_TOY, "--home", str(self.home), *map(str, arguments)]

    def cli(self, *arguments):
        return self.shell(*arguments)


@pytest.mark.slow
def test_a_new_kind_takes_one_file_and_one_line(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=":")
    (keys := tmp_path / "keys").mkdir()
    with ToySigner(tmp_path / "signer", "--toy", keys) as signer:
        signer.add_agent()
        signer.apply(policy_text())
        with signer.start().client() as client:
            client.authorize(url=f"{SHOP}/report", header=challenge(), request_id="order-1")
        report = {each["check"]: each["message"] for each in json.loads(signer.cli("doctor", "--json").out)["checks"]}
        assert report["device toy"] == "a toy with 1 keys"
        assert "is a file" in report["key of researcher"]


def test_reading_the_table_loads_nothing_slow():
    loaded = subprocess.check_output(
        [sys.executable, "-c", "import sys, hardware.kinds; print(*sys.modules)"], text=True
    )
    assert not {"asyncio", "boto3", "botocore", "coincurve", "Crypto", "cryptography", "pkcs11"} & set(loaded.split())


async def test_an_hsm_signs_in_and_a_ledger_is_not_even_asked(softhsm, tmp_path):
    async with Device(softhsm) as device:
        key = await new_key(device, "a")
        verified(message := SignIn(**NEEDED | {"sender": key.address}), await device.sign(key.ref, message))
    with FakeLedger() as ledger, pytest.raises(Unsupported, match="does not sign in"):
        await Device(LedgerSpec("desk", tmp_path, tcp=ledger.tcp)).sign("m/44'/60'/0'/0/0", message)
    assert not ledger.commands
