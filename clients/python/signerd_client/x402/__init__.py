"""Drop-ins for the httpx and requests clients of the official x402 SDK, under the same names."""

try:
    from signerd_client.x402.clients import (
        wrapHttpxWithPayment,
        wrapRequestsWithPayment,
        x402_requests,
        x402HttpxClient,
    )
    from signerd_client.x402.scope import purchase
    from signerd_client.x402.seam import SignerdClient, SignerdClientSync
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}. Install signerd-client with its extra: signerd-client[x402]") from None

__all__ = [
    "SignerdClient",
    "SignerdClientSync",
    "purchase",
    "wrapHttpxWithPayment",
    "wrapRequestsWithPayment",
    "x402HttpxClient",
    "x402_requests",
]
