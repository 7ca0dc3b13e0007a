"""Finding the token, and getting it back."""

from dataclasses import replace

import pytest

from hardware.device import Device
from hardware.errors import DeviceError, Unavailable
from hardware.messages import Cancel
from hardware.signature import verified
from tests.support.keys import adopted_key, new_key
from tests.support.p11kit import GENERATE_KEY_PAIR, LOGIN, SIGN_INIT, eventually

pytestmark = pytest.mark.slow

DEVICE_ERROR, DEVICE_REMOVED, SESSION_HANDLE_INVALID, NOT_LOGGED_IN, NO_SUCH_CURVE = 0x30, 0x32, 0xB3, 0x101, 0x140


async def test_a_key_is_not_lost_with_the_process_that_made_it(softhsm, payment):
    async with Device(softhsm) as daemon:
        await daemon.check()
        async with Device(softhsm) as command:
            key = await new_key(command, "agent")
        assert await daemon.examine(key.ref) == key
        for message in (payment(key), Cancel(payment(key).domain, key.address, bytes(32))):
            verified(message, await daemon.sign(key.ref, message))


async def test_an_expired_session_is_never_seen_by_a_caller(hsm, remote, payment):
    async with Device(remote) as device:
        key = await new_key(device, "a")
        for logins, code in enumerate([SESSION_HANDLE_INVALID, NOT_LOGGED_IN, DEVICE_ERROR, DEVICE_REMOVED], 2):
            hsm.fail_once(SIGN_INIT, code)
            verified(message := payment(key), await device.sign(key.ref, message))
            assert hsm.calls[LOGIN] == logins
        hsm.kill()
        hsm.start()
        verified(message := payment(key), await device.sign(key.ref, message))


async def test_a_token_that_is_put_back_needs_no_restart(softhsm, payment, tmp_path):
    async with Device(softhsm) as device:
        key = await new_key(device, "a")
        await device.sign(key.ref, payment(key))
        (token,) = (softhsm.softhsm_conf.parent / "tokens").iterdir()
        token.rename(tmp_path / "in the drawer")
        with pytest.raises(Unavailable, match="sees no token"):
            await device.sign(key.ref, payment(key))
        assert not device.state.ok
        (tmp_path / "in the drawer").rename(token)
        verified(message := payment(key), await device.sign(key.ref, message))
        assert device.state.ok


async def test_an_hsm_that_goes_while_idle_does_not_look_well(hsm, remote):
    async with Device(remote) as device:
        await eventually(lambda: device.state.ok)
        hsm.kill()
        await eventually(lambda: not device.state.ok)


async def test_a_missing_key_neither_wears_the_token_with_logins_nor_stops_other_keys(hsm, remote, payment):
    async with Device(remote) as device:
        key = await new_key(device, "a")
        for _ in range(5):
            with pytest.raises(DeviceError, match="no private key 'id:ff'"):
                await device.sign("id:ff", payment(key))
        assert hsm.calls[LOGIN] == 2
        assert device.state.ok
        verified(message := payment(key), await device.sign(key.ref, message))


async def test_a_token_without_the_curve_gives_no_blank_error(hsm, remote):
    async with Device(remote) as device:
        await device.try_curve()
        with pytest.raises(DeviceError, match="no private key"):
            await adopted_key(device, "signerd curve check")
        hsm.before[GENERATE_KEY_PAIR] = lambda: NO_SUCH_CURVE
        for attempt in (device.try_curve(), new_key(device, "a")):
            with pytest.raises(DeviceError, match="cannot make secp256k1 keys"):
                await attempt


@pytest.mark.parametrize(
    ("old", "new", "advice"),
    [
        ("token=signerd", "token=other", "name one that is present: token=signerd;serial="),
        ("token=signerd", "token=signerd;serial=1", "no token matches"),
        ("libsofthsm2.so", "absent.so", "no PKCS#11 module at .*absent.so"),
        ("/pin", "/absent", "cannot read the PIN file"),
    ],
)
async def test_a_mistake_in_the_uri_gives_no_blank_error(softhsm, old, new, advice):
    async with Device(replace(softhsm, pkcs11=new.join(softhsm.pkcs11.rsplit(old, 1)))) as device:
        with pytest.raises(Unavailable, match=advice):
            await device.check()


async def test_a_file_that_is_no_module_gives_no_blank_error(softhsm):
    async with Device(replace(softhsm, pkcs11=f"pkcs11:?module-path={__file__}&pin-source=/pin")) as device:
        with pytest.raises(Unavailable, match=r"did not start.*vendor's PKCS#11 library"):
            await device.check()
