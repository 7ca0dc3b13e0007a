"""Signer and AsyncSigner: the objects that an agent holds."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar

from signerd_client import blocking, credential
from signerd_client.calls import Calls
from signerd_client.connection import Connection
from signerd_client.endpoint import AsyncioEndpoint, BlockingEndpoint
from signerd_client.errors import InvalidRequest

if TYPE_CHECKING:
    import httpx

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(call: Callable[Concatenate[Calls, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Signer, P], T]:
    @functools.wraps(call)
    def method(self: Signer, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return blocking.run(call(self._calls, *args, **kwargs))

    return method


class Signer:
    """A blocking client, safe to share between threads. Make one with `from_file`."""

    def __init__(self, connection: Connection, agent: str = "") -> None:
        self._connection = connection
        self._agent = agent
        self._calls = Calls(connection, agent)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str] | None = None) -> Self:
        """Reads the credential at `path`, else at $SIGNERD_CREDENTIAL, and again whenever the file is replaced."""
        return cls(Connection(credential.locate(path), BlockingEndpoint))

    authorize = _blocking(Calls.authorize)
    inspect = _blocking(Calls.inspect)
    status = _blocking(Calls.status)
    payments = _blocking(Calls.payments)
    wait_for_approval = _blocking(Calls.wait_for_approval)
    report_settlement = _blocking(Calls.report_settlement)
    freeze = _blocking(Calls.freeze)

    @property
    def address(self) -> str:
        """The agent's wallet, as the signer has it now."""
        return self.status().address

    @property
    def agents(self) -> tuple[str, ...]:
        """The agents that the credential names."""
        return self._connection.credential.agents

    def for_agent(self, name: str) -> Self:
        """The same channel, speaking for one of a gateway's agents. Closing the result leaves the channel open."""
        return type(self)(self._connection, _named(name))

    def httpx_client(self, **arguments: Any) -> httpx.Client:
        """An httpx client that pays 402s. Takes httpx's arguments, and defaults for the options of payments."""
        from signerd_client.transport import PayingClient

        return PayingClient(self, **arguments)

    def close(self) -> None:
        """Closes the channel once the calls on it are over."""
        if not self._agent:
            blocking.run(self._connection.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncSigner(Calls):
    """The same client for asyncio. Make one with `from_file`."""

    @classmethod
    def from_file(cls, path: str | os.PathLike[str] | None = None) -> Self:
        """Reads the credential at `path`, else at $SIGNERD_CREDENTIAL, and again whenever the file is replaced."""
        return cls(Connection(credential.locate(path), AsyncioEndpoint))

    @property
    async def address(self) -> str:
        """The agent's wallet: `await signer.address`."""
        return (await self.status()).address

    @property
    def agents(self) -> tuple[str, ...]:
        """The agents that the credential names."""
        return self._connection.credential.agents

    def for_agent(self, name: str) -> Self:
        """The same channel, speaking for one of a gateway's agents. Closing the result leaves the channel open."""
        return type(self)(self._connection, _named(name))

    def httpx_client(self, **arguments: Any) -> httpx.AsyncClient:
        """An httpx client that pays 402s. Takes httpx's arguments, and defaults for the options of payments."""
        from signerd_client.transport import AsyncPayingClient

        return AsyncPayingClient(self, **arguments)

    async def close(self) -> None:
        """Closes the channel once the calls on it are over."""
        if not self._agent:
            await self._connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _named(agent: str) -> str:
    if not agent:
        raise InvalidRequest("for_agent() needs an agent's name.")
    return agent
