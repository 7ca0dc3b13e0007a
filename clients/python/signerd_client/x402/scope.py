"""Carries a purchase's options into the SDK's clients, and its errors out of them."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from x402.http.clients.httpx import PaymentError as HttpxPaymentError
from x402.http.clients.requests import PaymentError as RequestsPaymentError

from signerd_client.errors import SignerError
from signerd_client.purchase import Purchase

current: ContextVar[Purchase | None] = ContextVar("signerd_purchase", default=None)


@contextmanager
def purchase(**options: Any) -> Iterator[Purchase]:
    """Whatever this thread or task requests inside the block is one purchase, with these options."""
    bought = Purchase(**options)
    token = current.set(bought)
    try:
        yield bought
    except (HttpxPaymentError, RequestsPaymentError) as error:
        # The SDK's own transports turn a lost answer into an error that knows nothing of the payment.
        if isinstance(error, SignerError) or not bought.paid:
            raise
        with as_sdk_errors():
            raise bought.lost(error.__cause__ or error) from error
    finally:
        current.reset(token)


@contextmanager
def as_sdk_errors() -> Iterator[None]:
    """Makes our errors the SDK's PaymentError too: it lets those through whole, and its users already catch them."""
    try:
        yield
    except SignerError as error:
        if not isinstance(error, HttpxPaymentError):
            kind: type = type(error)
            error.__class__ = _with_sdk_bases(kind)
        raise


@functools.cache
def _with_sdk_bases(kind: type) -> Any:
    return type(kind.__name__, (kind, HttpxPaymentError, RequestsPaymentError), {"__module__": kind.__module__})
