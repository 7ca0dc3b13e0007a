import sys

import pytest

from hardware.device import Device
from hardware.errors import DeviceError
from hardware.hsm import softhsm
from hardware.hsm.spec import HsmSpec
from tests.support.keys import new_key


async def test_a_new_token_is_not_readable_by_others_and_works_under_an_awkward_path(tmp_path):
    folder = tmp_path / "Zoë's 100% home; a&b?"
    uri, conf = softhsm.create_token(folder)
    async with Device(HsmSpec("main", folder / "state", pkcs11=uri, softhsm_conf=conf, deadline=60)) as device:
        await new_key(device, "a")
    assert [path for path in [folder, *folder.rglob("*")] if path.stat().st_mode & 0o077] == []
    assert (folder / "pin").read_text() != (folder / "so-pin").read_text()


def test_a_token_is_never_overwritten(tmp_path):
    softhsm.create_token(tmp_path)
    pin = (tmp_path / "pin").read_text()
    with pytest.raises(DeviceError, match="already holds"):
        softhsm.create_token(tmp_path)
    assert (tmp_path / "pin").read_text() == pin


def test_a_failed_token_leaves_nothing_in_the_way_of_the_next(tmp_path, monkeypatch):
    monkeypatch.setenv("SIGNERD_SOFTHSM_MODULE", __file__)
    with pytest.raises(DeviceError, match="could not make a token"):
        softhsm.create_token(tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_softhsm_is_not_missed_beside_the_environment_and_its_absence_is_explained(tmp_path, monkeypatch):
    monkeypatch.delenv("SIGNERD_SOFTHSM_MODULE", raising=False)
    monkeypatch.setattr(softhsm, "_PLACES", ("unpacked/*/softhsm",))
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    with pytest.raises(DeviceError, match="apt install softhsm2"):
        softhsm.find_module()
    module = tmp_path / "softhsm/unpacked/x86_64/softhsm/libsofthsm2.so"
    module.parent.mkdir(parents=True)
    module.touch()
    assert softhsm.find_module() == module
