from pathlib import Path

import pytest

from hardware.errors import DeviceError
from hardware.hsm.spec import HsmSpec
from hardware.hsm.uri import TokenUri
from hardware.ledger.spec import LedgerSpec, host_and_port

QUERY = "?module-path=/m.so&pin-source=/pin"


@pytest.mark.parametrize(
    "uri",
    [
        "pkcs11:token=My%20HSM" + QUERY,
        " PKCS11:token=My HSM;?module-path=/m.so&pin-source=file:/pin\n",
        "pkcs11:token=My%20HSM;library-version=2?pin-source=file:///pin;module-path=/m.so",
        "pkcs11:token=My%20HSM;module-path=/m.so;pin-source=/pin",
    ],
)
def test_the_way_a_uri_is_spelled_does_not_change_it(uri):
    assert TokenUri.parse(uri) == TokenUri("/m.so", "/pin", {"token": "My HSM"})


@pytest.mark.parametrize(
    ("uri", "advice"),
    [
        ("/usr/lib/module.so", "starts with pkcs11:"),
        ("pkcs11:token=a?module-path=/m.so", "no pin-source.*in quotes"),
        ("pkcs11:token=a?pin-source=/pin", "no module-path"),
        ("pkcs11:token=a?module-path=/m.so&pin-value=648219", "pin-source=/path"),
        ("pkcs11:token=a?module-path=/m.so&pin=648219", "unknown attribute 'pin'"),
        ("pkcs11:token=a?module-path=/m.so&pin-source=648219", "full path"),
        ("pkcs11:tokn=a" + QUERY, "Did you mean token"),
        ("pkcs11:token=a;token=b" + QUERY, "token twice"),
        ("pkcs11:token=a;object=k" + QUERY, "--key"),
        ("pkcs11:648219" + QUERY, "NAME=VALUE"),
        ("pkcs11:?module-path=/m.so&pin-source=credential:../x", "not a path"),
    ],
)
def test_a_bad_uri_makes_no_spec_and_no_pin_is_echoed(uri, advice):
    with pytest.raises(DeviceError, match=advice) as caught:
        HsmSpec("main", Path("state"), pkcs11=uri)
    assert "648219" not in str(caught.value)


@pytest.mark.parametrize("address", ["9999", "localhost", "localhost:", ":9999", "localhost:99999", "http://a:1", ""])
def test_an_emulator_needs_host_and_port(address):
    with pytest.raises(DeviceError, match="HOST:PORT"):
        LedgerSpec("ledger", Path("state"), tcp=address)


def test_the_way_an_address_is_spelled_does_not_change_it():
    assert host_and_port(" tcp://LocalHost:9999/") == ("localhost", 9999)
