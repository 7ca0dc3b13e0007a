"""Checks who can read the signer's files, and that there is room to write."""

import os
import shlex
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from signerd.doctor.diagnosis import Diagnosis
from signerd.errors import SignerdError
from signerd.home.folder import Home

LOW_SPACE = 100 * 2**20


def check_files(home: Home) -> list[Diagnosis]:
    results = [*_modes(home), *_owners(home)]
    if (free := shutil.disk_usage(home.path).free) < LOW_SPACE:
        fix = "Make room: nothing is signed when the store cannot grow."
        results.append(Diagnosis("files", "warning", f"Only {free // 2**20} MB are free under {home.path}. {fix}"))
    return results or [Diagnosis("files", "ok", "readable by their owner alone")]


def _modes(home: Home) -> Iterator[Diagnosis]:
    softhsm = home.path / "softhsm"
    secrets = [home.path, home.ca_key, home.settings_file, home.path / home.settings().store]
    secrets += [softhsm, softhsm / "tokens", softhsm / "so-pin", *_pin_files(home)]
    for path in dict.fromkeys([*secrets, home.policy_file, home.ca_certificate]):
        if (status := _status(path)) and (mode := stat.S_IMODE(status.st_mode)) & 0o077:
            # Sharing with a group can be deliberate, and the policy and certificate need only be safe from changes.
            grave = mode & (0o007 if path in secrets else 0o002)
            # A link leads to a mounted file, whose mode the platform chose and which only this container sees.
            if not (mode & (0o002 if path.is_symlink() else 0o007) or _is_ours_to_change(path, status)):
                continue
            fix = f"chmod go-rwx {shlex.quote(str(path))}"
            message = f"Other accounts have access to {path} (mode {mode:o}). Run: {fix}"
            yield Diagnosis("files", "problem" if grave else "warning", message)


def _owners(home: Home) -> Iterator[Diagnosis]:
    """A command run under sudo leaves files that the daemon's own account cannot open."""
    owner = home.path.stat().st_uid
    for path in (*home.path.glob("*"), *home.path.glob("devices/*"), *home.path.glob("softhsm/**/*")):
        if path.is_symlink() and os.access(path, os.R_OK) and os.geteuid() == owner:
            continue
        if (status := _status(path)) and status.st_uid != owner and not status.st_mode & stat.S_IROTH:
            fix = f"sudo chown -R {owner} {shlex.quote(str(home.path))}"
            yield Diagnosis("files", "problem", f"{path} does not belong to the folder's owner. Run: {fix}")
            return


def _pin_files(home: Home) -> Iterator[Path]:
    for name, section in home.settings().devices.items():
        with suppress(SignerdError):  # the device's own check reports a bad section
            yield from section.spec(name, home.path).secret_files()


def _is_ours_to_change(path: Path, status: os.stat_result) -> bool:
    """Not so for a secret that a container platform mounts, read-only and shared with the process's group."""
    return status.st_uid == os.geteuid() and not os.statvfs(path).f_flag & os.ST_RDONLY


def _status(path: Path) -> os.stat_result | None:
    """Whoever needs a missing file reports it."""
    try:
        return path.stat()
    except OSError:
        return None
