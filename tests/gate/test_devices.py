"""What an agent is told when its device fails."""

import shutil
from dataclasses import replace

import pytest

from hardware.hsm.softhsm import create_token
from hardware.hsm.spec import HsmSpec
from hardware.ledger.spec import LedgerSpec
from hardware.messages import Domain, Transfer
from signerd.daemon.devices import Devices
from signerd.errors import SignerdError, Unavailable
from tests.support.signer import unused_port

MESSAGE = Transfer(Domain("USDC", "2", 84532, bytes(20)), bytes(20), bytes(20), 1, 0, 2**40, bytes(32))


def broken(fault, folder):
    """A device with that fault, and a part of its error that is for the operator alone."""
    uri, conf = create_token(folder / "softhsm")
    spec = HsmSpec("vault", folder / "state", pkcs11=uri, softhsm_conf=conf)
    match fault:
        case "wrong PIN":
            (folder / "softhsm/pin").write_text("not the PIN")
        case "no PIN file":
            (folder / "softhsm/pin").unlink()
        case "no configuration":
            shutil.rmtree(folder / "softhsm")
        case "unusable state folder":
            spec.state_dir.touch()
        case "another token":
            return replace(spec, pkcs11=uri.replace("token=signerd", "token=other")), "serial="
        case "no emulator":
            return LedgerSpec("vault", spec.state_dir, tcp=f"127.0.0.1:{unused_port()}"), "127.0.0.1"
    return spec, str(folder)


@pytest.mark.parametrize(
    "fault", ["wrong PIN", "no PIN file", "no configuration", "unusable state folder", "another token", "no emulator"]
)
async def test_an_agent_learns_nothing_of_the_host_and_the_operator_loses_nothing(fault, tmp_path):
    spec, private = broken(fault, tmp_path)
    devices = Devices(lambda: {"vault": spec})
    try:
        with pytest.raises(Unavailable, match=r"Device vault .* `signerd doctor`") as raised:
            await (await devices.get("vault")).sign("id:01", MESSAGE)
        assert private not in str(raised.value)
        assert private in devices.states()["vault"][1]
    finally:
        await devices.close()


async def test_a_mistake_in_the_settings_is_not_quoted_to_an_agent():
    def specs():
        raise SignerdError("/var/lib/signerd/signerd.toml is not valid TOML")

    with pytest.raises(Unavailable, match="signerd doctor") as raised:
        await Devices(specs).get("vault")
    assert "/var/lib" not in str(raised.value)
