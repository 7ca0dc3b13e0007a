"""The one origin at which browsers reach the console."""

from dataclasses import dataclass
from typing import Self

from policy.origin import Origin, hostname
from signerd.core import operators
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError
from signerd.settings.sections import ConsoleSettings, split_endpoint

LOOPBACK = ("127.0.0.1", "::1", "localhost")


@dataclass(frozen=True)
class Site:
    origin: str

    @classmethod
    def of(cls, settings: ConsoleSettings, listen: str) -> Self:
        try:
            host, port = split_endpoint(listen)
        except ValueError as error:
            raise SignerdError(f"--listen: {error}.") from error
        if settings.public_url:
            return cls(settings.public_url)
        if host.lower() not in LOOPBACK:
            raise SignerdError(
                f"To serve the console at {listen}, put it behind TLS and give its address in signerd.toml: "
                'public_url = "https://signerd.example.com", under [console]. Or listen on 127.0.0.1.'
            )
        # Passkeys need a host name.
        return cls("http://localhost" + ("" if port == 80 else f":{port}"))

    @classmethod
    def last_known(cls, settings: ConsoleSettings, tx: Transaction) -> Self:
        """For another process, which cannot see the console's --listen."""
        last = operators.last_origin(tx)
        if last and not settings.public_url and cls(last).is_local:
            return cls(last)
        return cls.of(settings, settings.listen)

    @property
    def authority(self) -> str:
        return self.origin.partition("://")[2]

    @property
    def host(self) -> str:
        return hostname(Origin(self.origin))

    @property
    def is_local(self) -> bool:
        return self.origin.startswith("http:")

    @property
    def cookie(self) -> str:
        # Browsers share cookies between ports, where two consoles would sign each other out.
        name = f"signerd-{self.authority.partition(':')[2] or 'session'}"
        return name if self.is_local else f"__Host-{name}"

    def link(self, token: str) -> str:
        return f"{self.origin}/link/{token}"
