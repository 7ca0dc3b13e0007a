"""The console's pages, put together."""

from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from signerd.console.activity import Activity
from signerd.console.guard import Guard
from signerd.console.pages import access, approvals, freezes, overview, records
from signerd.console.passkeys import Ceremonies
from signerd.console.site import Site
from signerd.console.visit import Console, Visit, route
from signerd.errors import NotFound
from signerd.home.folder import Home
from signerd.store.transaction import Store

ROUTES = [*access.ROUTES, *overview.ROUTES, *approvals.ROUTES, *freezes.ROUTES, *records.ROUTES]


def build(home: Home, store: Store, site: Site, activity: Activity) -> ASGIApp:
    static = Mount("/static", StaticFiles(packages=[("signerd.console", "static")]))
    app = Starlette(routes=[*ROUTES, static, route("GET", "/{rest:path}", _no_such_page)])
    app.state.console = Console(home, store, site, Ceremonies(site), activity)
    return Guard(app, site)


def _no_such_page(visit: Visit) -> Response:
    raise NotFound("There is no such page.")
