"""The objects that an agent holds: Signer and AsyncSigner, and the tasks that they open."""

from __future__ import annotations

import asyncio
import functools
import os
from collections.abc import Callable, Coroutine, Generator
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar

from signerd_client import blocking, credential
from signerd_client.calls import Calls
from signerd_client.connection import Connection
from signerd_client.endpoint import AsyncioEndpoint, BlockingEndpoint
from signerd_client.errors import InvalidRequest
from signerd_client.gen import signer_pb2 as pb
from signerd_client.tasks import OpenedTask

if TYPE_CHECKING:
    import httpx
    import httpx2

P = ParamSpec("P")
T = TypeVar("T")
_TaskCall = Callable[Concatenate[Calls, P], Coroutine[Any, Any, pb.OpenTaskResponse]]


def _blocking(call: Callable[Concatenate[Calls, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Signer, P], T]:
    @functools.wraps(call)
    def method(self: Signer, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return blocking.run(call(self.calls, *args, **kwargs))

    return method


def _blocking_opener(call: _TaskCall[P]) -> Callable[Concatenate[Signer, P], Task]:
    @functools.wraps(call)
    def method(self: Signer, /, *args: P.args, **kwargs: P.kwargs) -> Task:
        return Task(self.calls, blocking.run(call(self.calls, *args, **kwargs)))

    return method


def _asyncio_opener(call: _TaskCall[P]) -> Callable[Concatenate[AsyncSigner, P], _Opening]:
    @functools.wraps(call)
    def method(self: AsyncSigner, /, *args: P.args, **kwargs: P.kwargs) -> _Opening:
        async def opening() -> AsyncTask:
            return AsyncTask(self, await call(self, *args, **kwargs))

        return _Opening(opening())

    return method


class Signer:
    """A blocking client, safe to share between threads. Make one with `from_file`."""

    def __init__(self, connection: Connection, agent: str = "", customer: str = "") -> None:
        #: The same calls as coroutines that block, for `Purchase`.
        self.calls = Calls(connection, agent, customer)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str] | None = None) -> Self:
        """Reads the credential at `path`, else at $SIGNERD_CREDENTIAL, and again whenever the file is replaced."""
        return cls(Connection(credential.locate(path), BlockingEndpoint))

    @classmethod
    def from_text(cls, text: str) -> Self:
        """For a credential that is in no file, such as a task's that came in a message."""
        return cls(Connection(credential.parse(text.encode(), "That text"), BlockingEndpoint))

    authorize = _blocking(Calls.authorize)
    inspect = _blocking(Calls.inspect)
    status = _blocking(Calls.status)
    catalog = _blocking(Calls.catalog)
    payments = _blocking(Calls.payments)
    spending = _blocking(Calls.spending)
    set_customer = _blocking(Calls.set_customer)
    list_customers = _blocking(Calls.list_customers)
    wait_for_approval = _blocking(Calls.wait_for_approval)
    report_settlement = _blocking(Calls.report_settlement)
    sign_in = _blocking(Calls.sign_in)
    freeze = _blocking(Calls.freeze)
    open_task = _blocking_opener(Calls.request_task)
    close_task = _blocking(Calls.close_task)
    list_tasks = _blocking(Calls.list_tasks)

    @property
    def address(self) -> str:
        """The agent's wallet, as the signer has it now."""
        return self.status().address

    @property
    def agents(self) -> tuple[str, ...]:
        """The agents that the credential names."""
        return self.calls.connection.credential.agents

    def for_agent(self, name: str) -> Signer:
        """The same channel, speaking for one of a gateway's agents. Closing the result leaves the channel open."""
        return Signer(self.calls.connection, _named(name), self.calls.customer)

    def for_customer(self, name: str) -> Signer:
        """The same channel, paying for one customer. It makes no call, keeps nothing, and need not be closed."""
        return Signer(self.calls.connection, self.calls.agent, self.calls.own_customer(name))

    def httpx_client(self, **arguments: Any) -> httpx.Client:
        """An httpx client that pays 402s. Takes httpx's arguments, and defaults for the options of payments."""
        from signerd_client.transport import PayingClient

        return PayingClient(self, **arguments)

    def httpx2_client(self, **arguments: Any) -> httpx2.Client:
        """The same as a client of httpx2, which must be installed."""
        from signerd_client.httpx2_clients import PayingClient

        return PayingClient(self, **arguments)

    def close(self) -> None:
        """Closes the channel once the calls on it are over."""
        if not (self.calls.agent or self.calls.customer):
            blocking.run(self.calls.connection.close())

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

    @classmethod
    def from_text(cls, text: str) -> Self:
        """For a credential that is in no file, such as a task's that came in a message."""
        return cls(Connection(credential.parse(text.encode(), "That text"), AsyncioEndpoint))

    open_task = _asyncio_opener(Calls.request_task)

    @property
    def calls(self) -> Calls:
        return self

    @property
    async def address(self) -> str:
        """The agent's wallet: `await signer.address`."""
        return (await self.status()).address

    @property
    def agents(self) -> tuple[str, ...]:
        """The agents that the credential names."""
        return self.connection.credential.agents

    def for_agent(self, name: str) -> AsyncSigner:
        """The same channel, speaking for one of a gateway's agents. Closing the result leaves the channel open."""
        return AsyncSigner(self.connection, _named(name), self.customer)

    def for_customer(self, name: str) -> AsyncSigner:
        """The same channel, paying for one customer. It makes no call, keeps nothing, and need not be closed."""
        return AsyncSigner(self.connection, self.agent, self.own_customer(name))

    def httpx_client(self, **arguments: Any) -> httpx.AsyncClient:
        """An httpx client that pays 402s. Takes httpx's arguments, and defaults for the options of payments."""
        from signerd_client.transport import AsyncPayingClient

        return AsyncPayingClient(self, **arguments)

    def httpx2_client(self, **arguments: Any) -> httpx2.AsyncClient:
        """The same as a client of httpx2, which must be installed."""
        from signerd_client.httpx2_clients import AsyncPayingClient

        return AsyncPayingClient(self, **arguments)

    async def close(self) -> None:
        """Closes the channel once the calls on it are over."""
        if not (self.agent or self.customer):
            await self.connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Task(OpenedTask, Signer):
    """A Signer for one task. Leaving its `with` block closes the task."""

    def __init__(self, opener: Calls, opened: pb.OpenTaskResponse) -> None:
        OpenedTask.__init__(self, opener, opened, BlockingEndpoint)
        Signer.__init__(self, self._own.connection)

    def close(self) -> pb.CloseTaskResponse:  # type: ignore[override]
        """Ends the task and those below it, and returns what it spent."""
        return blocking.run(self._close())

    def __exit__(self, *raised: object) -> None:
        blocking.run(self._leave(failing=raised[0] is not None))


class AsyncTask(OpenedTask, AsyncSigner):
    """An AsyncSigner for one task. Leaving its `async with` block closes the task."""

    def __init__(self, opener: Calls, opened: pb.OpenTaskResponse) -> None:
        OpenedTask.__init__(self, opener, opened, AsyncioEndpoint)
        AsyncSigner.__init__(self, self._own.connection)

    async def close(self) -> pb.CloseTaskResponse:  # type: ignore[override]
        """Ends the task and those below it, and returns what it spent."""
        return await self._close()

    async def __aexit__(self, *raised: object) -> None:
        await asyncio.shield(self._leave(failing=raised[0] is not None))


class _Opening:
    """What AsyncSigner.open_task returns: await it, or enter it with `async with`."""

    def __init__(self, opening: Coroutine[Any, Any, AsyncTask]) -> None:
        self._opening = opening

    def __await__(self) -> Generator[Any, None, AsyncTask]:
        return self._opening.__await__()

    async def __aenter__(self) -> AsyncTask:
        self._task = await self
        return self._task

    async def __aexit__(self, *raised: object) -> None:
        await self._task.__aexit__(*raised)


def _named(agent: str) -> str:
    if not agent:
        raise InvalidRequest("for_agent() needs an agent's name.")
    return agent
