"""The console's pages, put together behind a check of each request's host and origin."""

from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from signerd.console.figures import Figures
from signerd.console.pages import access, approvals, exports, freezes, overview, records, search, tasks
from signerd.console.passkeys import PasskeyCheck
from signerd.console.rendering import compile_templates
from signerd.console.request import Console, PageRequest, route
from signerd.console.site import Site
from signerd.core.store.transaction import Store
from signerd.errors import NotFound
from signerd.home.folder import Home

ROUTES = [
    each for pages in (access, overview, approvals, freezes, tasks, records, exports, search) for each in pages.ROUTES
]


def build(home: Home, store: Store, site: Site, figures: Figures) -> ASGIApp:
    compile_templates()
    static = Mount("/static", StaticFiles(packages=[("signerd.console", "static")]))
    app = Starlette(routes=[*ROUTES, static, route("GET", "/{rest:path}", _no_such_page)])
    app.state.console = Console(home, store, site, PasskeyCheck(site), figures)
    return SameOriginOnly(app, site)


def _no_such_page(request: PageRequest) -> Response:
    raise NotFound("There is no such page.")


_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    # With "no-referrer", browsers send "Origin: null" for the console's own forms.
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


class SameOriginOnly:
    """Refuses a request for another host or from another origin, and adds headers that confine the page."""

    def __init__(self, app: ASGIApp, site: Site) -> None:
        self._app = app
        self._site = site
        self._headers = _HEADERS if site.is_local else {**_HEADERS, "strict-transport-security": "max-age=31536000"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_confined(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(self._headers)
            await send(message)

        await (self._refusal(scope) or self._app)(scope, receive, send_confined)

    def _refusal(self, scope: Scope) -> Response | None:
        site, headers = self._site, Headers(scope=scope)
        host, reads = headers.get("host", "").lower(), scope["method"] in ("GET", "HEAD")
        if host != site.authority:
            aliases = [site.authority.replace("localhost", address) for address in ("127.0.0.1", "[::1]")]
            if site.is_local and reads and host in aliases and scope["path"].startswith("/"):
                return RedirectResponse(site.origin + scope["path"], 307)
            # Another name that resolves to this address is how a web page reaches a port on loopback.
            return PlainTextResponse(f"This console is at {site.origin}. A proxy must pass on the Host header.", 421)
        # SameSite cookies are not enough: another port or subdomain is the same site.
        if not reads and headers.get("origin") != site.origin:
            return PlainTextResponse("Refused: this request did not come from the console's own page.", 403)
        return None
