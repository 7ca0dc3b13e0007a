"""The proxy in a thread of the test's own process."""

from contextlib import ExitStack, contextmanager

from anyio.from_thread import start_blocking_portal

from signerd_client import AsyncSigner
from signerd_client.options import Options
from signerd_client.proxy.server import listen, serving


@contextmanager
def proxying(credential, said=None, hosts=(), customer=None, **defaults):
    """Yields the base URL, and adds the lines of the log to `said`."""
    signer, log = AsyncSigner.from_file(credential), [] if said is None else said
    with listen("127.0.0.1:0") as listener, start_blocking_portal() as portal, ExitStack() as stack:
        stack.enter_context(portal.wrap_async_context_manager(signer))
        calls = signer.for_customer(customer) if customer else signer
        server = serving(calls, listener, Options(**defaults), lambda line, _: log.append(line), hosts=hosts)
        yield stack.enter_context(portal.wrap_async_context_manager(server))
