"""Ties the certificate authority in a folder to the store."""

import json
from pathlib import Path

from cryptography import x509
from sqlalchemy import select

from signerd.core.identity.certificates import Authority, fingerprint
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


def _replaced_fingerprint(tx: Transaction) -> str | None:
    """None while the store has the authority that it was made with."""
    replaced = select(journal.c.entry).where(journal.c.kind == AuthorityReplaced.KIND)
    entry = tx.session.execute(replaced.order_by(journal.c.seq.desc()).limit(1)).scalar()
    return None if entry is None else str(json.loads(entry)["fingerprint"])
