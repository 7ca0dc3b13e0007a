"""Ties the certificate authority in a folder to the store."""

from cryptography import x509

from signerd.core.identity.certificates import Authority, fingerprint
from signerd.core.store import accounts
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError
from signerd.home.folder import Home


def authority_name(tx: Transaction) -> str:
    return f"{tx.state.signer_id} authority"


def own_authority(home: Home, tx: Transaction) -> Authority:
    """A replica under another authority would start, and then be trusted by no agent."""
    authority = Authority(home.ca_certificate, home.ca_key)
    pem = authority.pem.encode()
    if replaced := accounts.authority_fingerprint(tx):
        own = replaced == fingerprint(pem)
    else:
        own = x509.load_pem_x509_certificate(pem).subject.rfc4514_string() == f"CN={authority_name(tx)}"
    if not own:
        raise SignerdError(
            f"{home.ca_certificate} is not the authority of the store {tx.store.database.name}. Copy ca.pem and "
            "ca.key from a replica that works, or from a backup. If they are lost: signerd authority replace"
        )
    return authority
