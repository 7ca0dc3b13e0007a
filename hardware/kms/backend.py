"""Signs with keys in AWS KMS, from many threads. A key's ref is its ARN, since an alias can be pointed elsewhere."""

import contextlib
import re
import threading
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any

from botocore import xform_name
from botocore.exceptions import BotoCoreError, ClientError
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_der_public_key

from hardware.backend import Backend, DeviceState, Key
from hardware.errors import DeviceError, KeyNotReady, Unavailable
from hardware.kms import key_policy
from hardware.kms.causes import BadCredentials, Forbidden, Throttled, cause, unusable
from hardware.kms.connection import SIGNING, Connection
from hardware.kms.spec import KmsSpec
from hardware.messages import Message
from hardware.signature import address_of

_SECP256K1 = {"KeySpec": "ECC_SECG_P256K1", "KeyUsage": "SIGN_VERIFY"}
_SOONEST_DELETION = 7  # days
_KEEP_BAD_CREDENTIALS = 1  # seconds; a new client costs as much as a hundred requests
# To look up an alias that does not exist takes no permission, and so sets off no alarm on refused calls.
_NO_SUCH_ALIAS = "alias/signerd-health-check"
_OPEN_POLICY = (
    "New keys get AWS's default policy, under which the account's administrators can sign too. "
    "Set kms_key_policy for this device in signerd.toml, as docs/reference/kms.md shows"
)


class Kms(Backend):
    def __init__(self, spec: KmsSpec, abandoned: Callable[[], bool]) -> None:
        self._spec = spec
        self._lock = threading.Lock()
        self._shared: Connection | None = None
        self._made_at = 0.0
        self._made: set[str] = set()

    def check(self) -> DeviceState:
        try:
            # AWS says any of these only to credentials that it has accepted.
            with contextlib.suppress(KeyNotReady, Forbidden, Throttled):
                self._call("DescribeKey", KeyId=_NO_SUCH_ALIAS)
        except Unavailable:
            raise
        except DeviceError as error:
            raise Unavailable(str(error)) from None
        return DeviceState(
            True, f"AWS KMS in {self._spec.region}", () if self._spec.kms_key_policy else (_OPEN_POLICY,)
        )

    def sign(self, key: str, message: Message) -> bytes:
        digest = message.digest()
        with self._explained("Sign"):
            der = self._connection().try_signing(key, digest)
        der = der or self._call("Sign", KeyId=key, Message=digest, **SIGNING).get("Signature", b"")
        try:
            return b"".join(half.to_bytes(32) for half in decode_dss_signature(der))
        except (ValueError, OverflowError):
            raise DeviceError("AWS KMS answered with no signature. Check the signer's AWS endpoint") from None

    def create_key(self, label: str, taken: Collection[str]) -> str:
        request: dict[str, Any] = {**_SECP256K1, "Description": f"signerd agent {label}"}
        if path := self._spec.kms_key_policy:
            # Without the bypass, KMS insists on a policy that its maker, the signer, can change. `read` has made the
            # check that matters in its place.
            request |= {"Policy": key_policy.read(path), "BypassPolicyLockoutSafetyCheck": True}
        self.check()
        try:
            arn: str = self._call("CreateKey", **request)["KeyMetadata"]["Arn"]
        except Unavailable as error:
            raise Unavailable(f"{error}. If it made a key, its description is {request['Description']!r}") from None
        self._made.add(arn)
        return arn

    def discard_key(self, key: str) -> None:
        if key not in self._made:
            raise DeviceError("this worker did not make that key")
        self._call("ScheduleKeyDeletion", KeyId=key, PendingWindowInDays=_SOONEST_DELETION)

    def find_key(self, selector: str) -> str:
        name = selector.strip()
        if name.startswith("arn:"):
            if name.split(":")[3:4] != [self._spec.region]:
                raise DeviceError(f"that ARN is not in {self._spec.region}. Add a device for its region")
        elif not name.startswith("alias/") and not re.fullmatch(r"[0-9a-f-]{36}|mrk-[0-9a-f]{32}", name):
            name = f"alias/{name}"
        arn: str = self._call("DescribeKey", KeyId=name)["KeyMetadata"]["Arn"]
        return arn

    def examine(self, key: str) -> Key:
        facts = self._call("DescribeKey", KeyId=key)["KeyMetadata"]
        if not _SECP256K1.items() <= facts.items():
            raise DeviceError(
                "the key is not an ECC_SECG_P256K1 key for SIGN_VERIFY. Choose another, or make a new one"
            )
        if facts["KeyState"] != "Enabled":
            raise unusable(facts["KeyState"])
        public = load_der_public_key(self._call("GetPublicKey", KeyId=key)["PublicKey"])
        address = address_of(public.public_bytes(Encoding.X962, PublicFormat.UncompressedPoint))
        return Key(key, address, None if facts["Origin"] == "AWS_KMS" else "has material that was imported into KMS")

    def _call(self, action: str, **request: object) -> Any:
        with self._explained(action):
            # A second try of CreateKey could make a second key.
            connection = Connection(self._spec, attempts=1) if action == "CreateKey" else self._connection()
            return getattr(connection.client, xform_name(action))(**request)

    @contextlib.contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError, RuntimeError, ValueError, OSError) as error:
            failure = cause(error, action)
            # boto3 never reads a credentials file twice, so a renewed one needs a new client.
            if isinstance(failure, BadCredentials) and time.monotonic() - self._made_at > _KEEP_BAD_CREDENTIALS:
                self._shared = None
            raise failure from None

    def _connection(self) -> Connection:
        with self._lock:
            if (connection := self._shared) is None:
                connection = self._shared = Connection(self._spec, attempts=2)
                self._made_at = time.monotonic()
            return connection
