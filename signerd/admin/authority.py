"""Replacing the certificate authority."""

from signerd.admin.together import store_and_files
from signerd.core import accounts, tasks
from signerd.core.identity.authority import authority_name
from signerd.core.identity.certificates import create_authority, fingerprint
from signerd.core.store.entries.accounts import AuthorityReplaced
from signerd.home.folder import Home


def replace_authority(home: Home, actor: str) -> int:
    """Returns how many credentials it revoked. It needs nothing of the old authority, so it can always be run again."""
    unplaced = "Every credential is revoked, and the new authority is not in place. Run this again."
    files = home.ca_certificate, home.ca_key
    with store_and_files(home.open_store(), *files, if_unplaced=unplaced) as (tx, (certificate, key)):
        valid = [each for each in tx.registry.credentials.values() if each.state(tx.now) == "valid"]
        for credential in valid:
            accounts.revoke(tx, actor, credential)
        tasks.end_all(tx, actor, "The certificate authority was replaced.")
        create_authority(certificate, key, authority_name(tx))
        tx.record(actor, AuthorityReplaced(fingerprint=fingerprint(certificate.read_bytes())))
    return len(valid)
