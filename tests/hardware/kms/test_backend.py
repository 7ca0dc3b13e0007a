"""The real boto3 in a real worker, against ministack."""

import asyncio
import json
import os
import socket
from contextlib import nullcontext
from dataclasses import replace

import pytest

import hardware.device
from hardware.device import Device
from hardware.errors import DeviceError, Unavailable
from hardware.kms import key_policy
from hardware.kms.connection import Connection
from hardware.kms.spec import KmsSpec
from hardware.signature import ORDER, verified
from tests.support.keys import adopted_key, new_key
from tests.support.kms import REGION, Kms
from tests.support.p11kit import eventually, workers_of

pytestmark = pytest.mark.slow


@pytest.fixture
def kms():
    with Kms() as kms:
        yield kms


@pytest.fixture
def spec(kms, tmp_path):
    return KmsSpec("cloud", tmp_path, deadline=60, kms=f"aws:{REGION}")


async def test_one_process_has_32_signatures_under_way_and_mixes_none_up(kms, spec, payment):
    before = set(workers_of(os.getpid()))
    async with Device(spec) as device:
        jobs = [(key, payment(key)) for key in [await new_key(device, "a"), await new_key(device, "b")] * 32]
        kms.gather = asyncio.Barrier(32)
        raws = await asyncio.gather(*(device.sign(key.ref, message) for key, message in jobs))
        assert len(set(workers_of(os.getpid())) - before) == 1
    assert len({verified(message, raw) for (_, message), raw in zip(jobs, raws, strict=True)}) == 64
    assert {int.from_bytes(raw[32:]) > ORDER // 2 for raw in raws} == {True, False}


def test_a_request_does_not_wait_for_its_headers_to_be_acknowledged(kms, spec, monkeypatch):
    """Headers and body are two writes, and Nagle's algorithm would hold the second for 40 ms."""
    undelayed, connect = [], socket.socket.connect

    def noting(sock, address):
        undelayed.append(bool(sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)))
        connect(sock, address)

    monkeypatch.setattr(socket.socket, "connect", noting)
    assert Connection(spec, attempts=1).try_signing(kms.new_key(), bytes(32))
    assert undelayed == [True]


async def test_each_fault_has_its_cause_names_no_account_and_heals(kms, spec, payment):
    async with Device(spec) as device:
        key = await new_key(device, "a")
        for fault, cause, whole_device in [
            ((400, "ThrottlingException"), "throttling", False),
            ((400, "AccessDeniedException"), "kms:Sign", False),
            ((400, "NotFoundException"), "no such key", False),
            ((400, "SomethingNew"), "refused Sign .SomethingNew", False),
            ((400, "UnrecognizedClientException"), "does not accept the signer's credentials", True),
            ((500, "KMSInternalException"), "is failing", True),
            (None, "cannot be reached", True),
        ]:
            kms.fail["*"] = fault
            with pytest.raises(DeviceError, match=cause) as caught:
                await device.sign(key.ref, payment(key))
            assert isinstance(caught.value, Unavailable) == whole_device == (not device.state.ok)
            assert "123456789012" not in str(caught.value)
            kms.fail.clear()
            verified(message := payment(key), await device.sign(key.ref, message))
            assert device.state.ok


async def test_a_disabled_or_doomed_key_stops_no_other_and_comes_back(kms, spec, payment):
    async with Device(spec) as device:
        key, other = await new_key(device, "a"), await new_key(device, "b")
        for action, cause in (("DisableKey", "disabled"), ("ScheduleKeyDeletion", "deletion")):
            kms.admin(action, KeyId=key.ref)
            for attempt in (device.sign(key.ref, payment(key)), device.examine(key.ref)):
                with pytest.raises(DeviceError, match=cause):
                    await attempt
            assert device.state.ok
            verified(message := payment(other), await device.sign(other.ref, message))
        kms.admin("CancelKeyDeletion", KeyId=key.ref)
        kms.admin("EnableKey", KeyId=key.ref)
        verified(message := payment(key), await device.sign(key.ref, message))


async def test_renewed_credentials_need_no_restart(kms, spec, tmp_path):
    file = tmp_path / "credentials"
    del os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
    os.environ["AWS_SHARED_CREDENTIALS_FILE"] = str(file)
    kms.expired.add("old")
    async with Device(spec) as device:
        for name, detail in ((None, "no usable AWS credentials"), ("old", "have expired"), ("new", "AWS KMS in")):
            if name:
                file.write_text(f"[default]\naws_access_key_id = {name}\naws_secret_access_key = dummy\n")
            await eventually(lambda detail=detail: detail in device.state.detail, 25)
        assert device.state.ok


async def test_an_idle_hour_makes_few_requests_whether_kms_is_well_or_down(spec, monkeypatch):
    """On a clock of its own, with a worker that only counts."""

    class Hour:
        now, checks, well = 0.0, 0, True
        failure, pending, progress, started = None, (), 0.0, 1e9

        def monotonic(self):
            return self.now

        async def sleep(self, seconds):
            self.now += seconds
            if self.now > 3600:
                raise TimeoutError

        async def call(self, operation):
            self.checks, self.progress = self.checks + 1, self.now
            return replace(device.state, ok=self.well)

    for well, fewest, most in ((True, 10, 13), (False, 100, 130)):
        device, hour = Device(spec), Hour()
        hour.well, device._links = well, [hour]
        monkeypatch.setattr(hardware.device, "time", hour)
        monkeypatch.setattr(hardware.device, "asyncio", hour)
        with pytest.raises(TimeoutError):
            await device._monitor(0)
        assert fewest <= hour.checks <= most


async def test_a_key_is_pinned_by_its_arn_however_it_is_named(kms, spec):
    arn = kms.new_key()
    kms.admin("CreateAlias", AliasName="alias/wallet", TargetKeyId=arn)
    async with Device(spec) as device:
        await device.check()
        names = [arn, f" {arn}\n", arn.rpartition("/")[2], "alias/wallet", "wallet"]
        assert {(await adopted_key(device, name)).ref for name in names} == {arn}
        for name, cause in [
            ("absent", "no such key"),
            (arn.replace(REGION, "eu-west-1"), "not in us-east-1"),
            (kms.new_key("ECC_NIST_P256"), "not an ECC_SECG_P256K1"),
        ]:
            with pytest.raises(DeviceError, match=cause):
                await adopted_key(device, name)
        with pytest.raises(DeviceError, match="did not make"):
            await device.discard_key(arn)


async def test_a_health_check_asks_nothing_that_a_role_would_be_refused(kms, spec):
    device = Device(spec)
    await device.check()
    assert device.state.ok
    await device.close()
    assert kms.requests == {"DescribeKey": {"KeyId": "alias/signerd-health-check"}}


ROLE, ROOT = "arn:aws:iam::111122223333:role/keeper", "arn:aws:iam::111122223333:root"


@pytest.mark.parametrize(
    ("change", "lasts"),
    [
        ({}, True),
        ({"Principal": {"AWS": [ROLE, "111122223333"]}, "Action": ["kms:Put*"]}, True),
        ({"Principal": "*", "Action": "kms:*"}, True),
        ({"Principal": {"AWS": ROLE}}, False),
        ({"Principal": {"AWS": f"{ROLE}/root"}}, False),
        ({"Action": ["kms:Sign", "kms:GetKeyPolicy"]}, False),
        ({"Effect": "Deny"}, False),
        ({"Principal": None, "Action": 7}, False),
    ],
)
def test_a_key_policy_must_leave_a_way_in_that_outlasts_its_roles(tmp_path, change, lasts):
    statement = {"Effect": "Allow", "Principal": {"AWS": ROOT}, "Action": "kms:PutKeyPolicy"} | change
    for statements in (statement, ["odd", statement]):
        (file := tmp_path / "policy.json").write_text(json.dumps({"Statement": statements}))
        with nullcontext() if lasts else pytest.raises(DeviceError, match="would be locked"):
            assert key_policy.read(file) == file.read_text()


async def test_making_a_key_is_never_repeated(kms, spec):
    kms.fail["CreateKey"] = None
    async with Device(spec) as device:
        with pytest.raises(Unavailable, match="signerd agent a"):
            await device.create_key("a", [])
    assert kms.calls["CreateKey"] == 1


@pytest.mark.parametrize("text", ["", "aws", "aws:", "us-east-1", "gcp:europe-west1", "aws:us-east-1.evil.example/"])
def test_only_a_region_of_aws_makes_a_spec(text, tmp_path):
    with pytest.raises(DeviceError, match="aws:REGION"):
        KmsSpec("cloud", tmp_path, kms=text)
