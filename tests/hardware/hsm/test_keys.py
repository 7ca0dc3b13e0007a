"""Generating and adopting keys. Other keys are put in the token as an operator's own tools would."""

import subprocess
import sys

import pytest

from hardware.device import Device
from hardware.errors import DeviceError
from hardware.hsm.softhsm import create_token, find_module
from hardware.hsm.spec import HsmSpec
from hardware.signature import verified
from tests.support.keys import adopted_key, new_key

FILL = """
import sys, coincurve, pkcs11
from pkcs11 import Attribute as A, KeyType, ObjectClass
from pkcs11.util.ec import encode_named_curve_parameters as named

session = pkcs11.lib(sys.argv[1]).get_token(token_label="signerd").open(rw=True, user_pin=input())

def generate(label, id, curve="secp256k1", extractable=False, sign=True):
    parameters = session.create_domain_parameters(KeyType.EC, {A.EC_PARAMS: named(curve)}, local=True)
    template = {A.EXTRACTABLE: extractable, A.SIGN: sign}
    return parameters.generate_keypair(label=label, id=id, store=True, private_template=template)

def store(label, id, kind, more):
    common = {A.KEY_TYPE: KeyType.EC, A.EC_PARAMS: named("secp256k1"), A.TOKEN: True}
    session.create_object({A.CLASS: kind, A.LABEL: label, A.ID: id, **common, **more})

generate("good key", b"\\x0a\\x0b")
generate("no id", b"")
generate("twin", b"\\x01"), generate("twin", b"\\x02")
generate("p256", b"\\x03", curve="secp256r1")
generate("extractable", b"\\x04", extractable=True)
generate("once extractable", b"\\x05", extractable=True)[1][A.EXTRACTABLE] = False
generate("no signing", b"\\x06", sign=False)
known = coincurve.PrivateKey(b"\\x07" * 32)
point = {A.EC_POINT: b"\\x04\\x41" + known.public_key.format(compressed=False)}
hidden = {A.VALUE: known.secret, A.SIGN: True, A.SENSITIVE: True, A.EXTRACTABLE: False}
store("imported", b"\\x07", ObjectClass.PRIVATE_KEY, hidden), store("imported", b"\\x07", ObjectClass.PUBLIC_KEY, point)
generate("planted", b"\\x08")[0].destroy(), store("planted", b"\\x08", ObjectClass.PUBLIC_KEY, point)
"""


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("token")
    uri, conf = create_token(folder)
    pin = (folder / "pin").read_bytes()
    subprocess.run([sys.executable, "-c", FILL, find_module()], input=pin, env={"SOFTHSM2_CONF": str(conf)}, check=True)
    return HsmSpec("main", folder / "state", pkcs11=uri, softhsm_conf=conf, deadline=60)


async def test_a_generated_key_can_never_have_left_the_token(spec):
    async with Device(spec) as device:
        key, namesake = await new_key(device, "agent"), await new_key(device, "agent")
        assert key.exposure is None
        assert key.ref != namesake.ref
        assert key.address != namesake.address


async def test_the_way_a_key_is_named_does_not_change_which_is_adopted(spec, payment):
    names = ["good key", " good key ", "label:good key", "0a0b", "0x0A0B", "0a:0b", "id:0a0b", "pkcs11:id=%0A%0B"]
    async with Device(spec) as device:
        (key,) = {await adopted_key(device, name) for name in [*names, "pkcs11:object=good%20key;type=private"]}
        without_id = await adopted_key(device, "no id")
        assert (key.ref, without_id.ref) == ("id:0a0b", "label:no id")
        for adopted in (key, without_id):
            verified(message := payment(adopted), await device.sign(adopted.ref, message))


async def test_a_key_that_may_have_a_copy_is_not_taken_for_a_sealed_one(spec, payment):
    reasons = {"extractable": "is extractable", "once extractable": "has been", "imported": "was not generated"}
    async with Device(spec) as device:
        for label, reason in reasons.items():
            key = await adopted_key(device, label)
            assert reason in key.exposure
            verified(message := payment(key), await device.sign(key.ref, message))


async def test_a_key_that_could_never_pay_is_not_adopted(spec):
    refusals = {
        "absent": "no private key",
        "": "does not name a key",
        "id:xyz": "does not name a key",
        "pkcs11:token=signerd": "names no key",
        "twin": "2 keys.*id:0[12].*id:0[12]",
        "p256": "not on the curve secp256k1",
        "no signing": "may not sign",
        "planted": "no public key that matches",
    }
    async with Device(spec) as device:
        for selector, reason in refusals.items():
            with pytest.raises(DeviceError, match=reason):
                await adopted_key(device, selector)
