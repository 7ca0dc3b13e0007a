"""Reads RFC 7512 URIs. No error quotes a whole one, since it may hold a PIN."""

import difflib
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote_to_bytes

from hardware.errors import DeviceError

EXAMPLE = "'pkcs11:token=LABEL?module-path=/path/to/module.so&pin-source=/path/to/pin'"
CREDENTIAL = "credential:"
TOKEN_ATTRIBUTES = ("token", "serial", "manufacturer", "model", "slot-id", "slot-description", "slot-manufacturer")
_KEY_ATTRIBUTES = ("object", "id", "type")
# These pick a module among several, and module-path has done that.
_LIBRARY_ATTRIBUTES = ("library-description", "library-manufacturer", "library-version", "module-name")
_KNOWN = (*TOKEN_ATTRIBUTES, *_KEY_ATTRIBUTES, *_LIBRARY_ATTRIBUTES, "module-path", "pin-source")


@dataclass(frozen=True)
class TokenUri:
    module: str
    pin_source: str  # an absolute path, or "credential:NAME"
    wanted: dict[str, str]  # of TOKEN_ATTRIBUTES

    @classmethod
    def parse(cls, uri: str) -> "TokenUri":
        found = {name: value.decode(errors="replace") for name, value in attributes(uri).items()}
        if "object" in found or "id" in found:
            raise DeviceError(
                "a device's URI names a token, not a key. Remove object= and id=, "
                "and adopt the key with `signerd agent add NAME --key LABEL`"
            )
        for name in ("module-path", "pin-source"):
            if not found.get(name):
                raise DeviceError(f"the PKCS#11 URI has no {name}. Write it, in quotes for the shell, as {EXAMPLE}")
        module, source = found["module-path"], found["pin-source"]
        if source.startswith(CREDENTIAL):
            if "/" in source or source == CREDENTIAL:
                raise DeviceError("pin-source=credential:NAME takes the name of a systemd credential, not a path")
        else:
            source = _absolute("pin-source", source.removeprefix("file://").removeprefix("file:"))
        wanted = {name: found[name] for name in TOKEN_ATTRIBUTES if name in found}
        return cls(_absolute("module-path", module), source, wanted)


def attributes(uri: str) -> dict[str, bytes]:
    scheme, _, rest = uri.strip().partition(":")
    if scheme.lower() != "pkcs11":
        raise DeviceError(f"a PKCS#11 URI starts with pkcs11:, as in {EXAMPLE}")
    if "pin-value" in rest.lower():
        raise DeviceError(
            "pin-value would leave the PIN in settings and shell history. "
            "Put it in a file of mode 600, and name that with pin-source=/path/to/pin"
        )
    path, _, query = rest.partition("?")
    found: dict[str, bytes] = {}
    for part in filter(None, path.split(";") + query.replace(";", "&").split("&")):
        name, equals, value = part.partition("=")
        name = name.strip().lower()
        if not equals:
            raise DeviceError(f"each part of a PKCS#11 URI is NAME=VALUE, as in {EXAMPLE}")
        if name not in _KNOWN:
            close = difflib.get_close_matches(name, _KNOWN, 1, 0.4)
            hint = f"Did you mean {close[0]}?" if close else f"Write it as {EXAMPLE}"
            raise DeviceError(f"the PKCS#11 URI has an unknown attribute {name[:40]!r}. {hint}")
        if name in found:
            raise DeviceError(f"the PKCS#11 URI gives {name} twice. Remove one")
        found[name] = unquote_to_bytes(value)
    return found


def _absolute(name: str, text: str) -> str:
    path = Path.home() / text[2:] if text.startswith("~/") else Path(text)
    if not path.is_absolute() or "\0" in text:
        raise DeviceError(f"{name} must be a full path, starting with /: the daemon may run from any folder")
    return str(path)
