"""Runs every check. One that fails stops only those that need it."""

from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

from signerd.core.identity.certificates import Authority
from signerd.doctor.chains import check_chains
from signerd.doctor.credentials import check_credentials
from signerd.doctor.devices import KeyOwner, check_devices, key_owners
from signerd.doctor.diagnosis import Diagnosis
from signerd.doctor.files import check_files
from signerd.doctor.store import check_clock, check_daemons, check_growth, check_policy, check_store
from signerd.errors import SignerdError, unexpected
from signerd.home.folder import Home
from signerd.notify import destinations
from signerd.notify.checks import mistake_in, mistyped_kinds

# Replacing the authority means a new credential for every agent.
AUTHORITY_NOTICE = timedelta(days=180)


def examine(home: Home) -> Iterator[Diagnosis]:
    try:
        home.settings()
    except (SignerdError, OSError) as error:
        yield Diagnosis("settings", "problem", str(error))
        return
    yield Diagnosis("settings", "ok", str(home.settings_file))
    yield from check_files(home)
    yield _authority(home)
    owners: list[KeyOwner] = []
    found: list[Diagnosis] = []
    try:
        with closing(home.open_store()) as store:
            found.append(check_store(store))
            with store.read() as tx:
                owners = key_owners(tx.registry)
                found += [check_growth(tx), check_clock(tx), *check_policy(home, tx), *check_credentials(tx)]
                found += check_daemons(tx)
            if bypassed := store.bypassed():
                found.append(Diagnosis("daemon", "problem", bypassed))
    except Exception as error:
        why = error if isinstance(error, SignerdError | OSError) else unexpected(error)
        found = [Diagnosis("store", "problem", f"{why} Clock, policy, credentials and keys were not checked.")]
    yield from found
    yield from check_devices(home, owners)
    for name, check in (("chain", check_chains), ("notify", check_notifications)):
        try:
            yield from check(home)
        except OSError as error:
            advice = "Check the files that SSL_CERT_FILE and SSL_CERT_DIR name, if they are set."
            yield Diagnosis(name, "problem", f"It could not be checked: {error.strerror}. {advice}")


def _authority(home: Home) -> Diagnosis:
    try:
        expires = Authority(home.ca_certificate, home.ca_key).expires
    except SignerdError as error:
        return Diagnosis("certificate", "problem", str(error))
    left = expires - datetime.now(UTC)
    if left > AUTHORITY_NOTICE:
        return Diagnosis("certificate", "ok", f"the authority is good until {expires:%Y-%m-%d}")
    return Diagnosis(
        "certificate",
        "warning" if left > timedelta() else "problem",
        f"The authority's last day is {expires:%Y-%m-%d}. If the clock is right, run: signerd authority replace",
    )


def check_notifications(home: Home) -> Iterator[Diagnosis]:
    listed, failing = destinations.listed(home.settings()), []
    if listed:
        # The check of the store says why it cannot be read.
        with suppress(SignerdError), closing(home.open_store(lenient=True)) as store, store.read() as tx:
            failing = destinations.failing(home.settings(), tx)
    for each in listed:
        if mistake := mistake_in(each):
            yield Diagnosis("notify", "problem", f"Nothing is sent to {each.name} of signerd.toml. {mistake}")
        elif mistyped := mistyped_kinds(each):
            yield Diagnosis("notify", "warning", mistyped)
        elif each in failing:
            yield Diagnosis("notify", "warning", f"Sending to {each.name} fails. To try it: signerd notify test")
        else:
            yield Diagnosis("notify", "ok", f"{each.name} is well formed. To try it: signerd notify test")
