"""How to reach a Ledger, on USB or in an emulator."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from hardware.errors import DeviceError
from hardware.specs import Option, Spec

REVIEW = 120  # seconds that a person has for one, by default


@dataclass(frozen=True)
class LedgerSpec(Spec):
    KIND = FIRST_NAME = "ledger"
    OPTIONS = (Option("ledger", None, "A Ledger on USB."), Option("ledger_tcp", "HOST:PORT", "A Ledger emulator."))
    BACKEND = "hardware.ledger.backend:Ledger"
    PROMPT = "Waiting for the button on the Ledger. Read every field there, and do not skip them."
    NO_PIN = "It is a Ledger. Its PIN is entered on the device, and signerd never sees it."
    WRONG_KEY = "Connect the Ledger with its seed and passphrase"
    SLACK = 15  # to dismiss the review

    deadline: float = REVIEW
    tcp: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tcp is not None:
            host_and_port(self.tcp)

    @classmethod
    def from_settings(cls, name: str, state_dir: Path, given: Mapping[str, Any]) -> Self:
        return cls(name, state_dir, given.get("deadline", REVIEW), tcp=given.get("ledger_tcp"))  # always one worker

    def environment(self) -> Mapping[str, str | None]:
        return {"APDUGEN": None}  # makes ledgerblue print commands instead of sending them


def host_and_port(text: str) -> tuple[str, int]:
    try:
        parts = urlsplit("//" + text.strip().removeprefix("tcp://"))
        if parts.hostname and parts.port and parts.path in ("", "/"):
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise DeviceError(f"{text!r} is not the HOST:PORT of a Ledger emulator. Speculos listens on 127.0.0.1:9999")
