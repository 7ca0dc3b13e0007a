"""The paying clients for httpx2, which is loaded only by those who ask for one."""

from __future__ import annotations

from signerd_client.transport import AsyncPaying, Paying

try:
    import httpx2
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}. Install httpx2, or use httpx_client().") from None


class PayingClient(Paying, httpx2.Client):  # type: ignore[misc]
    library = httpx2


class AsyncPayingClient(AsyncPaying, httpx2.AsyncClient):  # type: ignore[misc]
    library = httpx2
