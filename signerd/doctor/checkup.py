"""Runs every check. One that fails stops only those that need it."""

from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta

from signerd.doctor.devices import check_devices
from signerd.doctor.files import check_files
from signerd.doctor.finding import Finding
from signerd.doctor.store import check_clock, check_credentials, check_daemons, check_policy, check_store
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.identity.certificates import Authority
from signerd.store.registry import Account

# Replacing the authority means a new credential for every agent.
AUTHORITY_NOTICE = timedelta(days=180)


def examine(home: Home) -> Iterator[Finding]:
    try:
        home.settings()
    except (SignerdError, OSError) as error:
        yield Finding("settings", "problem", str(error))
        return
    yield Finding("settings", "ok", str(home.settings_file))
    yield from check_files(home)
    yield _authority(home)
    accounts: list[Account] = []
    found: list[Finding] = []
    try:
        with closing(home.open_store()) as store:
            found.append(check_store(store))
            with store.read() as tx:
                accounts = list(tx.registry.accounts.values())
                found += [check_clock(tx), *check_policy(home, tx), *check_credentials(tx)]
                found += check_daemons(tx)
    except SignerdError as error:
        found = [Finding("store", "problem", f"{error} Clock, policy, credentials and keys were not checked.")]
    yield from found
    yield from check_devices(home, accounts)


def _authority(home: Home) -> Finding:
    try:
        expires = Authority(home.ca_certificate, home.ca_key).expires
    except SignerdError as error:
        return Finding("certificate", "problem", str(error))
    left = expires - datetime.now(UTC)
    if left > AUTHORITY_NOTICE:
        return Finding("certificate", "ok", f"the authority is good until {expires:%Y-%m-%d}")
    return Finding(
        "certificate",
        "warning" if left > timedelta() else "problem",
        f"The authority's last day is {expires:%Y-%m-%d}. If the clock is right, run: signerd authority replace",
    )
