"""Ties the certificate authority in a folder to the store."""

import json
from pathlib import Path

from cryptography import x509
from sqlalchemy import select

from signerd.core import accounts, tasks
from signerd.core.actors import Actor, Right
from signerd.core.identity.certificates import Authority, create_authority, fingerprint
from signerd.core.store.entries import AuthorityReplaced
from signerd.core.store.tables.core import journal
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError


def authority_name(tx: Transaction) -> str:
    return f"{tx.state.signer_id} authority"


def own_authority(tx: Transaction, certificate_file: Path, key_file: Path) -> Authority:
    """A replica under another authority would start, and then be trusted by no agent."""
    authority = Authority(certificate_file, key_file)
    pem = authority.pem.encode()
    if replaced := _replaced_fingerprint(tx):
        own = replaced == fingerprint(pem)
    else:
        own = x509.load_pem_x509_certificate(pem).subject.rfc4514_string() == f"CN={authority_name(tx)}"
    if not own:
        raise SignerdError(
            f"{certificate_file} is not the authority of the store {tx.store.database.name}. Copy ca.pem and "
            "ca.key from a replica that works, or from a backup. If they are lost: signerd authority replace"
        )
    return authority


def replace_with_new(tx: Transaction, actor: Actor, certificate_file: Path, key_file: Path) -> int:
    """Writes a new authority to those files, and ends all that the old one issued. Returns how many credentials."""
    actor.require(Right.ADMINISTER)
    valid = [each for each in tx.registry.credentials.values() if each.state(tx.now) == "valid"]
    for credential in valid:
        accounts.revoke(tx, actor, credential)
    tasks.end_all(tx, actor, "The certificate authority was replaced.")
    create_authority(certificate_file, key_file, authority_name(tx))
    tx.record(actor, AuthorityReplaced(fingerprint=fingerprint(certificate_file.read_bytes())))
    return len(valid)


def _replaced_fingerprint(tx: Transaction) -> str | None:
    """None while the store has the authority that it was made with."""
    replaced = select(journal.c.entry).where(journal.c.kind == AuthorityReplaced.KIND)
    entry = tx.session.execute(replaced.order_by(journal.c.seq.desc()).limit(1)).scalar()
    return None if entry is None else str(json.loads(entry)["fingerprint"])
