"""Signed policies. Once signerd.toml lists owners, a policy counts only with the signature of one of them."""

import shlex
from collections.abc import Sequence

from policy.model import Policy
from policy.quoting import quote
from signerd.core.mandates import sshsig
from signerd.errors import SignerdError

NAMESPACE = "signerd-policy"


def sign_command(file: str) -> str:
    return f"ssh-keygen -Y sign -n {NAMESPACE} -f ~/.ssh/id_ed25519 {shlex.quote(file)}"


def how_to_sign(signer_id: str, newest: int | None, file: str = "policy.toml") -> str:
    return (
        f'With signer = "{signer_id}" and serial = {(newest or 0) + 1} at the top of the file, an owner runs:\n'
        f"  {sign_command(file)}\n"
        f"Then, with the .sig file beside it: signerd policy apply {shlex.quote(file)}"
    )


def owner_of(text: str, signature: str, owners: Sequence[str], source: str) -> str:
    """The fingerprint of the owner who signed this text."""
    keys = _keys(owners)
    try:
        parsed = sshsig.parse_signature(signature)
    except ValueError as error:
        raise SignerdError(f"The signature of {source} {error}") from None
    owner = sshsig.fingerprint(parsed.key)
    if parsed.key not in keys:
        raise SignerdError(
            f"The signature of {source} was made with the key {owner}, which is not among the owners in signerd.toml. "
            f"Have it signed with one of theirs: {', '.join(map(sshsig.fingerprint, keys))}"
        )
    if parsed.namespace != NAMESPACE.encode():
        raise SignerdError(
            f"The signature of {source} is for the namespace {quote(parsed.namespace.decode(errors='replace'))}. "
            f"Delete it, and sign again with -n {NAMESPACE}"
        )
    if parsed.covers(text.encode()):
        return owner
    unix = text.replace("\r\n", "\n")
    if parsed.covers(unix.encode()) or parsed.covers(unix.replace("\n", "\r\n").encode()):
        raise SignerdError(
            f"The line endings of {source} changed after it was signed, as Git or a file transfer may do. "
            "Copy the file byte for byte, or delete the signature and sign again."
        )
    raise SignerdError(
        f"The signature does not match {source}: it was edited after it was signed, or the signature is another "
        "file's. Delete the signature and sign again."
    )


def check_terms(policy: Policy, signer_id: str, newest: int | None, source: str, in_force: bool = False) -> None:
    """That a signed policy is for this signer, and is not an old one."""
    least = 0 if newest is None else newest if in_force else newest + 1
    again = "at the top of the file, and have it signed again."
    if policy.signer != signer_id:
        found = "names no signer" if policy.signer is None else f"is for {quote(policy.signer)}, not this signer"
        raise SignerdError(f'{source} {found}. Write signer = "{signer_id}" {again}')
    if policy.serial is None or policy.serial < least:
        found = "has no serial" if policy.serial is None else f"has serial {policy.serial}, and {newest} was applied"
        raise SignerdError(f"{source} {found}. Write serial = {(newest or 0) + 1} {again}")


def _keys(owners: Sequence[str]) -> list[bytes]:
    keys = []
    for number, line in enumerate(owners, 1):
        try:
            keys.append(sshsig.parse_key(line))
        except ValueError as error:
            raise SignerdError(f"signerd.toml: owners: entry {number} {error}") from None
    return keys
