"""The signer's folder: its settings, policy file, store and certificate authority."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hardware.specs import Spec
from signerd.errors import SignerdError
from signerd.home.files import read_text
from signerd.mandates import in_force
from signerd.settings.main import Settings, parse_settings, store_in
from signerd.store import schema
from signerd.store.clock import ClockWatch
from signerd.store.database import Database
from signerd.store.postgres import Postgres
from signerd.store.sqlite import Sqlite
from signerd.store.transaction import Store, Transaction


@dataclass
class Home:
    path: Path

    def __post_init__(self) -> None:
        try:
            self.path = self.path.expanduser().absolute()
        except RuntimeError:
            raise SignerdError(f"{self.path} is in no account's home folder. Give --home a full path.") from None
        self.settings_file = self.path / "signerd.toml"
        self.policy_file = self.path / "policy.toml"
        self.ca_certificate = self.path / "ca.pem"
        self.ca_key = self.path / "ca.key"
        self._settings: tuple[str, Settings] | None = None

    def settings(self) -> Settings:
        """As the file is now."""
        if not self.settings_file.exists():
            raise SignerdError(
                f"There is no signer in {self.path}. Name its folder with --home or SIGNERD_HOME, "
                "or make one: signerd init --softhsm"
            )
        text = read_text(self.settings_file)
        if self._settings is None or self._settings[0] != text:
            self._settings = text, parse_settings(text, str(self.settings_file))
        return self._settings[1]

    def device_specs(self) -> Mapping[str, Spec]:
        return {name: device.spec(name, self.path) for name, device in self.settings().devices.items()}

    def database(self, location: str | None = None) -> Database:
        """A PostgreSQL URL, or a path from this folder."""
        location = location or self.settings().store
        if location.startswith(("postgresql://", "postgres://")):
            return Postgres(location)
        if "://" in location:
            raise SignerdError("A store is the path of a SQLite file, or a URL that starts with postgresql://.")
        return Sqlite(self.path / location)

    def open_store(self, watch: ClockWatch | None = None, *, lenient: bool = False) -> Store:
        """`lenient` is for commands that only look: they work under a policy that lacks an owner's signature."""
        database = self.database()
        schema.make_current(database)
        return in_force.OwnedStore(database, self._owners, watch, lenient)

    def open_store_to_freeze(self) -> Store:
        """A daemon goes on signing past a mistake in signerd.toml, so the kill switch must get past it too."""
        database = self.database(store_in(read_text(self.settings_file)) if self.settings_file.exists() else None)
        schema.make_current(database)
        return Store(database, in_force.load_stored)

    def drift(self, tx: Transaction) -> str | None:
        """A warning if policy.toml is not the policy in force, or if that lacks an owner's signature."""
        if unsigned := in_force.overlooked(tx):
            return unsigned
        try:
            if hashlib.sha256(read_text(self.policy_file).encode()).hexdigest() == tx.state.policy_hash:
                return None
        except SignerdError as error:
            return f"{error} The policy in force stays, and `signerd policy show` prints it."
        return f"policy.toml differs from the policy in force. To apply it: signerd policy apply {self.policy_file}"

    def _owners(self) -> list[str]:
        """While signerd.toml has a mistake in it, those that it last listed."""
        with suppress(SignerdError):
            self.settings()
        assert self._settings  # the store was opened from them
        return self._settings[1].owners
