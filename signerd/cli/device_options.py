"""The options by which `init` and `device add` name a device."""

from typing import Annotated, Any

import typer

from signerd.errors import SignerdError

Pkcs11Option = Annotated[
    str | None,
    typer.Option(
        metavar="URI", help="An HSM, as 'pkcs11:token=NAME?module-path=/path/module.so&pin-source=/path/pin'."
    ),
]
LedgerOption = Annotated[bool, typer.Option("--ledger", help="A Ledger on USB.")]
LedgerTcpOption = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="A Ledger emulator.")]


def device_section(pkcs11: str | None, ledger: bool, ledger_tcp: str | None) -> dict[str, Any] | None:
    """Its section of signerd.toml, or None if no option was given."""
    section = {name: value for name, value in (("pkcs11", pkcs11), ("ledger_tcp", ledger_tcp)) if value is not None}
    if pkcs11 is not None and (ledger or ledger_tcp is not None):
        raise SignerdError("Give one device: --pkcs11, --ledger or --ledger-tcp.")
    return section or ({"ledger": True} if ledger else None)
