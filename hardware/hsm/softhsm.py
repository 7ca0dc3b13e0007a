"""Makes a new SoftHSM token, with random PINs."""

import ctypes
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

from hardware.errors import DeviceError

LABEL = "signerd"
_PLACES = (
    "usr/lib/softhsm",
    "usr/lib/*/softhsm",
    "usr/lib64/pkcs11",
    "usr/lib64/softhsm",
    "usr/lib/pkcs11",
    "usr/local/lib/softhsm",
    "opt/homebrew/lib/softhsm",
    "home/linuxbrew/.linuxbrew/lib/softhsm",
)
_READ_WRITE_SESSION, _SECURITY_OFFICER = 6, 0


def find_module() -> Path:
    if chosen := os.environ.get("SIGNERD_SOFTHSM_MODULE"):
        if not Path(chosen).is_file():
            raise DeviceError(f"SIGNERD_SOFTHSM_MODULE names {chosen}, which is not a file. Correct it or unset it")
        return Path(chosen).absolute()
    for root in (Path("/"), Path(sys.prefix, "softhsm")):
        for place in _PLACES:
            for module in sorted(root.glob(f"{place}/libsofthsm2.so")):
                if module.is_file():
                    return module
    raise DeviceError(
        "SoftHSM is not installed. Run `sudo apt install softhsm2` (Debian, Ubuntu), `sudo dnf install softhsm` "
        "(Fedora) or `brew install softhsm` (macOS), or set SIGNERD_SOFTHSM_MODULE to the path of libsofthsm2.so"
    )


def create_token(folder: Path) -> tuple[str, Path]:
    """The token's URI and the configuration file that SoftHSM needs to find it. All of it lives in the folder."""
    module, folder = find_module(), folder.absolute()
    tokens, conf, pin, so_pin = (folder / name for name in ("tokens", "softhsm2.conf", "pin", "so-pin"))
    if set(str(folder)) & set("#=\r\n"):
        raise DeviceError(f"SoftHSM cannot use a path with # or = in it, as {str(folder)!r} has. Choose another folder")
    if any(path.exists() for path in (tokens, conf, pin, so_pin)):
        raise DeviceError(f"{folder} already holds a SoftHSM token, which may have keys. Choose another folder")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tokens.mkdir(mode=0o700)
        settings = f"directories.tokendir = {tokens}\nobjectstore.backend = file\nlog.level = ERROR"
        for path, text in ((conf, settings), (pin, secrets.token_hex(16)), (so_pin, secrets.token_hex(16))):
            path.touch(mode=0o600)
            path.write_text(text + "\n", encoding="utf-8")
    except OSError as error:
        raise DeviceError(f"cannot write the SoftHSM token in {folder}: {error.strerror}") from None
    # Not softhsm2-util, which takes PINs as arguments for all to see.
    result = subprocess.run(
        [sys.executable, "-P", "-m", "hardware.hsm.softhsm", module, folder],
        env={**os.environ, "SOFTHSM2_CONF": str(conf)},
        capture_output=True,
        text=True,
        umask=0o077,
    )
    if result.returncode:
        shutil.rmtree(tokens)
        for path in (conf, pin, so_pin):
            path.unlink()
        reason = result.stderr.strip().rpartition("\n")[2]
        raise DeviceError(f"{module} could not make a token ({reason}). Check that it is SoftHSM 2, or reinstall that")
    return f"pkcs11:token={LABEL}?module-path={quote(str(module))}&pin-source={quote(str(pin))}", conf


def _initialise(module: str, folder: Path) -> None:
    """Through ctypes, because python-pkcs11 has no C_InitToken."""
    library, ulong = ctypes.CDLL(module), ctypes.c_ulong

    def call(function: str, *arguments: object) -> None:
        if code := getattr(library, function)(*arguments):
            sys.exit(f"{function} returned {code:#x}")

    pin, so_pin = ((folder / name).read_bytes().strip() for name in ("pin", "so-pin"))
    slot, session = ulong(0), ulong()  # with no tokens yet, SoftHSM has one slot
    call("C_Initialize", None)
    call("C_InitToken", slot, so_pin, ulong(len(so_pin)), LABEL.encode().ljust(32))
    call("C_OpenSession", slot, ulong(_READ_WRITE_SESSION), None, None, ctypes.byref(session))
    call("C_Login", session, ulong(_SECURITY_OFFICER), so_pin, ulong(len(so_pin)))
    call("C_InitPIN", session, pin, ulong(len(pin)))
    call("C_Finalize", None)


if __name__ == "__main__":
    _initialise(sys.argv[1], Path(sys.argv[2]))
