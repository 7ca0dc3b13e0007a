"""Checks who can read the signer's files, and that there is room to write."""

import os
import shlex
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hardware.errors import DeviceError
from hardware.hsm.uri import CREDENTIAL, TokenUri
from signerd.doctor.finding import Finding
from signerd.home.folder import Home

LOW_SPACE = 100 * 2**20


def check_files(home: Home) -> list[Finding]:
    findings = [*_modes(home), *_owners(home)]
    if (free := shutil.disk_usage(home.path).free) < LOW_SPACE:
        fix = "Make room: nothing is signed when the store cannot grow."
        findings.append(Finding("files", "warning", f"Only {free // 2**20} MB are free under {home.path}. {fix}"))
    return findings or [Finding("files", "ok", "readable by their owner alone")]


def _modes(home: Home) -> Iterator[Finding]:
    softhsm = home.path / "softhsm"
    secrets = [home.path, home.ca_key, home.settings_file, home.path / home.settings().store]
    secrets += [softhsm, softhsm / "tokens", softhsm / "so-pin", *_pin_files(home)]
    for path in dict.fromkeys([*secrets, home.policy_file, home.ca_certificate]):
        if (status := _status(path)) and (mode := stat.S_IMODE(status.st_mode)) & 0o077:
            # Sharing with a group can be deliberate, and the policy and certificate need only be safe from changes.
            grave = mode & (0o007 if path in secrets else 0o002)
            fix = f"chmod go-rwx {shlex.quote(str(path))}"
            message = f"Other accounts have access to {path} (mode {mode:o}). Run: {fix}"
            yield Finding("files", "problem" if grave else "warning", message)


def _owners(home: Home) -> Iterator[Finding]:
    """A command run under sudo leaves files that the daemon's own account cannot open."""
    owner = home.path.stat().st_uid
    for path in (*home.path.glob("*"), *home.path.glob("devices/*"), *home.path.glob("softhsm/**/*")):
        if (status := _status(path)) and status.st_uid != owner and not status.st_mode & stat.S_IROTH:
            fix = f"sudo chown -R {owner} {shlex.quote(str(home.path))}"
            yield Finding("files", "problem", f"{path} does not belong to the folder's owner. Run: {fix}")
            return


def _pin_files(home: Home) -> Iterator[Path]:
    for section in home.settings().devices.values():
        with suppress(DeviceError):  # the device's own check reports a bad URI
            if section.pkcs11 and not (source := TokenUri.parse(section.pkcs11).pin_source).startswith(CREDENTIAL):
                yield Path(source)


def _status(path: Path) -> os.stat_result | None:
    """Whoever needs a missing file reports it."""
    try:
        return path.stat()
    except OSError:
        return None
