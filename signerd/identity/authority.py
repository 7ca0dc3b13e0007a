"""Ties the certificate authority in a folder to the store, and replaces it."""

import json

from cryptography import x509
from sqlalchemy import select

from signerd.admin import accounts
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.identity.certificates import Authority, create_authority, fingerprint
from signerd.store.tables.core import journal
from signerd.store.transaction import Transaction

_REPLACED = "authority.replaced"


def authority_name(tx: Transaction) -> str:
    return f"{tx.state.signer_id} authority"


def own_authority(home: Home, tx: Transaction) -> Authority:
    """A replica under another authority would start, and then be trusted by no agent."""
    authority = Authority(home.ca_certificate, home.ca_key)
    pem = authority.pem.encode()
    latest = select(journal.c.entry).where(journal.c.kind == _REPLACED).order_by(journal.c.seq.desc()).limit(1)
    if entry := tx.session.execute(latest).scalar():
        own = json.loads(entry)["fingerprint"] == fingerprint(pem)
    else:
        own = x509.load_pem_x509_certificate(pem).subject.rfc4514_string() == f"CN={authority_name(tx)}"
    if not own:
        raise SignerdError(
            f"{home.ca_certificate} is not the authority of the store {tx.store.database.name}. Copy ca.pem and "
            "ca.key from a replica that works, or from a backup. If they are lost: signerd authority replace"
        )
    return authority


def replace_authority(home: Home, tx: Transaction, actor: str) -> int:
    """Returns how many credentials it revoked. It needs nothing of the old authority, so it can always be run again."""
    valid = [each for each in tx.registry.credentials.values() if each.state(tx.now) == "valid"]
    for credential in valid:
        accounts.revoke_credential(tx, actor, credential.id)
    create_authority(home.ca_certificate, home.ca_key, authority_name(tx))
    tx.record_untyped(_REPLACED, actor, fingerprint=fingerprint(home.ca_certificate.read_bytes()))
    return len(valid)
