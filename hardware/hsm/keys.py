"""Finds, generates and examines secp256k1 keys in a session that is logged in.

A key's ref is "id:HEX", or "label:TEXT" for an adopted key that has no id of its own.
"""

import contextlib
import hashlib
import secrets
from collections.abc import Collection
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
# A YubiHSM keeps a longer id or label in an extra object, which its login may not be allowed to write or read.
_ID_SIZE, _LABEL_SIZE = 2, 40

Template = dict[Any, Any]


class NoSuchKey(DeviceError):
    """Also how a session that has lost its login looks."""


def private_key(session: Any, ref: str) -> Any:
    found = _search(session, ObjectClass.PRIVATE_KEY, template := _template(ref))
    if not found and len(template.get(Attribute.ID, b"")) > _ID_SIZE and session.token.model == "YubiHSM":
        raise NoSuchKey(f"the YubiHSM shows no private key {ref!r}. For so long an id, its login needs get-opaque")
    return _only(found, ref)


def sign(key: Any, digest: bytes) -> bytes:
    if not isinstance(key, pkcs11.SignMixin):
        raise DeviceError(f"the key {key.label!r} may not sign (CKA_SIGN is off). Allow that in the HSM")
    return bytes(key.sign(digest, mechanism=Mechanism.ECDSA, buffer_size=256))


def public_keys(session: Any, ref: str) -> list[Any]:
    return _search(session, ObjectClass.PUBLIC_KEY, _template(ref))


def unused_ref(session: Any, taken: Collection[str]) -> str:
    for _ in range(100):
        # Zero asks a YubiHSM to choose, and it reserves the highest.
        ref = f"id:{(1 + secrets.randbelow(0xFEFF)).to_bytes(_ID_SIZE).hex()}"
        if ref not in taken and not list(session.get_objects(_template(ref))):
            return ref
    raise DeviceError("the token has almost no key ids left. Add a device, or share a wallet")


def generate_as(session: Any, ref: str, label: str) -> None:
    try:
        _generate(session, _template(ref)[Attribute.ID], label, store=True)
    except (pkcs11.DeviceMemory, pkcs11.TokenWriteProtected) as error:
        raise DeviceError(f"the token is full or read-only ({cause(error)}). Make room, or add a device") from None


def destroy(session: Any, ref: str, label: str) -> None:
    # Searched for one after the other: on some devices the two halves are one object.
    for kind in (ObjectClass.PRIVATE_KEY, ObjectClass.PUBLIC_KEY):
        for half in _search(session, kind, {**_template(ref), Attribute.LABEL: label[:_LABEL_SIZE]}):
            half.destroy()


def try_curve(session: Any) -> None:
    """PKCS#11 has no way to ask for a token's curves, short of making a key. Some tokens make no session keys."""
    if Mechanism.EC_KEY_PAIR_GEN not in session.token.slot.get_mechanisms():
        raise DeviceError(_NO_CURVE)
    try:
        halves = _generate(session, _template(unused_ref(session, ()))[Attribute.ID], "signerd curve check", False)
    except pkcs11.PKCS11Error:
        return
    for half in halves:
        with contextlib.suppress(pkcs11.ObjectHandleInvalid):
            half.destroy()  # smart cards store even a session's keys


def find(session: Any, selector: str) -> str:
    matches = {
        key.handle: key
        for template in _readings(selector.strip())
        for key in _search(session, ObjectClass.PRIVATE_KEY, template)
    }
    key = _only(list(matches.values()), selector)
    has_own_id = key.id and len(_search(session, ObjectClass.PRIVATE_KEY, {Attribute.ID: key.id})) == 1
    return f"id:{key.id.hex()}" if has_own_id else f"label:{key.label}"


def examine(ref: str, private: Any, publics: list[Any]) -> Key:
    """The address is proven by a signature: anyone can store a public key under a private key's id."""
    if private.key_type != KeyType.EC or _attribute(private, Attribute.EC_PARAMS) not in (SECP256K1, None):
        raise DeviceError(f"the key {ref!r} is not on the curve secp256k1. Choose another, or generate a new one")
    proof = sign(private, _PROOF)
    for holder in (*publics, private):
        # 65 bytes, or 67 when wrapped in DER.
        point = _attribute(holder, Attribute.EC_POINT) or b""
        if len(point) in (65, 67) and signed_by(candidate := address_of(point[-65:]), _PROOF, proof):
            return Key(ref, candidate, _exposure(private))
    raise DeviceError(f"the token has no public key that matches {ref!r}. Import it under the same id and label")


def _exposure(key: Any) -> str | None:
    if _attribute(key, Attribute.EXTRACTABLE):
        return "is extractable"
    if not _attribute(key, Attribute.LOCAL):
        return "was not generated in this token, and may be extractable elsewhere"
    if not (_attribute(key, Attribute.NEVER_EXTRACTABLE) and _attribute(key, Attribute.ALWAYS_SENSITIVE)):
        return "has been extractable or readable"
    return None


def _generate(session: Any, key_id: bytes, label: str, store: bool) -> Any:
    curve = session.create_domain_parameters(KeyType.EC, {Attribute.EC_PARAMS: SECP256K1}, local=True)
    try:
        return curve.generate_keypair(
            id=key_id,
            label=label[:_LABEL_SIZE],
            store=store,
            capabilities=MechanismFlag.SIGN | MechanismFlag.VERIFY,
            private_template={Attribute.SENSITIVE: True, Attribute.EXTRACTABLE: False},
        )
    except pkcs11.PKCS11Error as error:
        no_curve: tuple[type[Exception], ...] = (pkcs11.DomainParamsInvalid, pkcs11.MechanismInvalid)
        if store:  # otherwise, the value that it dislikes may be "not stored"
            no_curve += (pkcs11.AttributeValueInvalid,)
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
