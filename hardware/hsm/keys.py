"""Finds, generates and examines secp256k1 keys in a session that is logged in.

A key's ref is "id:HEX", or "label:TEXT" for an adopted key that has no id of its own.
"""

import contextlib
import hashlib
import secrets
from typing import Any

import pkcs11
from pkcs11 import Attribute, KeyType, Mechanism, MechanismFlag, ObjectClass

from hardware.backend import Key
from hardware.errors import DeviceError
from hardware.hsm.login import cause
from hardware.hsm.uri import attributes
from hardware.signature import address_of, signed_by

SECP256K1 = bytes.fromhex("06052b8104000a")  # the curve's object identifier, in DER
_NO_CURVE = "the token cannot make secp256k1 keys. Enable that curve and ECDSA on it, or use another HSM"
# Signed to show that a key works and matches its public half. No message is known that has this EIP-712 digest.
_PROOF = hashlib.sha256(b"signerd key check").digest()

Template = dict[Any, Any]


class NoSuchKey(DeviceError):
    """Also how a session that has lost its login looks."""


def private_key(session: Any, ref: str) -> Any:
    return _only(_search(session, ObjectClass.PRIVATE_KEY, _template(ref)), ref)


def sign(key: Any, digest: bytes) -> bytes:
    if not isinstance(key, pkcs11.SignMixin):
        raise DeviceError(f"the key {key.label!r} may not sign (CKA_SIGN is off). Allow that in the HSM")
    return bytes(key.sign(digest, mechanism=Mechanism.ECDSA, buffer_size=256))


def generate(session: Any, label: str) -> Key:
    try:
        private = _generate(session, label, store=True)[1]
    except (pkcs11.DeviceMemory, pkcs11.TokenWriteProtected) as error:
        raise DeviceError(f"the token is full or read-only ({cause(error)}). Make room, or add a device") from None
    return Key(ref := f"id:{private.id.hex()}", address(session, ref))


def try_curve(session: Any) -> None:
    """PKCS#11 has no way to ask for a token's curves, short of making a key."""
    for half in _generate(session, "signerd curve check", store=False):
        with contextlib.suppress(pkcs11.ObjectHandleInvalid):
            half.destroy()  # smart cards store even a session's keys


def adopt(session: Any, selector: str, allow_extractable: bool) -> Key:
    matches = {
        key.handle: key
        for template in _readings(selector.strip())
        for key in _search(session, ObjectClass.PRIVATE_KEY, template)
    }
    key = _only(list(matches.values()), selector)
    has_own_id = key.id and len(_search(session, ObjectClass.PRIVATE_KEY, {Attribute.ID: key.id})) == 1
    ref = f"id:{key.id.hex()}" if has_own_id else f"label:{key.label}"
    adopted = Key(ref, address(session, ref))
    if (reason := exposure(key)) and not allow_extractable:
        raise DeviceError(
            f"the key {selector!r} {reason}, so a copy of it could spend outside the policy. "
            "Leave out --key to generate a new one, or add --allow-extractable to accept the risk"
        )
    return adopted


def address(session: Any, ref: str) -> bytes:
    """Proven by a signature: anyone can store a public key under a private key's id."""
    private = private_key(session, ref)
    if private.key_type != KeyType.EC or _attribute(private, Attribute.EC_PARAMS) not in (SECP256K1, None):
        raise DeviceError(f"the key {ref!r} is not on the curve secp256k1. Choose another, or generate a new one")
    proof = sign(private, _PROOF)
    for holder in (*_search(session, ObjectClass.PUBLIC_KEY, _template(ref)), private):
        # 65 bytes, or 67 when wrapped in DER.
        point = _attribute(holder, Attribute.EC_POINT) or b""
        if len(point) in (65, 67) and signed_by(candidate := address_of(point[-65:]), _PROOF, proof):
            return candidate
    raise DeviceError(f"the token has no public key that matches {ref!r}. Import it under the same id and label")


def exposure(key: Any) -> str | None:
    if _attribute(key, Attribute.EXTRACTABLE):
        return "is extractable"
    if not _attribute(key, Attribute.LOCAL):
        return "was not generated in this token, and may be extractable elsewhere"
    if not (_attribute(key, Attribute.NEVER_EXTRACTABLE) and _attribute(key, Attribute.ALWAYS_SENSITIVE)):
        return "has been extractable or readable"
    return None


def _generate(session: Any, label: str, store: bool) -> Any:
    curve = session.create_domain_parameters(KeyType.EC, {Attribute.EC_PARAMS: SECP256K1}, local=True)
    try:
        return curve.generate_keypair(
            id=secrets.token_bytes(16),
            label=label,
            store=store,
            capabilities=MechanismFlag.SIGN | MechanismFlag.VERIFY,
            private_template={Attribute.SENSITIVE: True, Attribute.EXTRACTABLE: False},
        )
    except pkcs11.PKCS11Error as error:
        no_curve = (pkcs11.DomainParamsInvalid, pkcs11.MechanismInvalid, pkcs11.AttributeValueInvalid)
        if isinstance(error, no_curve) or "0x140" in str(error):  # the library has no name for CKR_CURVE_NOT_SUPPORTED
            raise DeviceError(f"{_NO_CURVE} ({cause(error)})") from None
        raise


def _template(ref: str) -> Template:
    kind, _, value = ref.partition(":")
    with contextlib.suppress(ValueError):
        if value and kind in ("id", "label"):
            return {Attribute.ID: bytes.fromhex(value.replace(":", ""))} if kind == "id" else {Attribute.LABEL: value}
    raise DeviceError(f"{ref!r} does not name a key in an HSM. Write id:HEX or label:TEXT")


def _readings(selector: str) -> list[Template]:
    """Every search that what a person typed could mean."""
    if selector.lower().startswith("pkcs11:"):
        found = attributes(selector)
        template: Template = {Attribute.ID: found["id"]} if "id" in found else {}
        if "object" in found:
            template[Attribute.LABEL] = found["object"].decode(errors="replace")
        if not template:
            raise DeviceError("that URI names no key. Add object=LABEL or id=%01%02")
        return [template]
    if not selector or selector.startswith(("id:", "label:")):
        return [_template(selector)]
    readings = [_template(f"label:{selector}")]
    with contextlib.suppress(DeviceError):
        readings.append(_template(f"id:{selector.removeprefix('0x')}"))
    return readings


def _search(session: Any, kind: Any, template: Template) -> list[Any]:
    return list(session.get_objects({Attribute.CLASS: kind, **template}))


def _only(keys: list[Any], name: str) -> Any:
    if not keys:
        raise NoSuchKey(f"the token has no private key {name!r}. Check the label or id, and that this is its token")
    if len(keys) > 1:
        choices = ", ".join(f"id:{key.id.hex()} ({key.label!r})" for key in keys[:10])
        raise DeviceError(f"{len(keys)} keys in the token match {name!r}. Name one by an id of its own: {choices}")
    return keys[0]


def _attribute(holder: Any, attribute: Any) -> Any:
    try:
        return holder[attribute]
    except (pkcs11.AttributeTypeInvalid, pkcs11.AttributeSensitive, pkcs11.FunctionFailed):
        return None
