"""The console's pages, put together."""

from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from signerd.console.figures import Figures
from signerd.console.guard import Guard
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
    return Guard(app, site)


def _no_such_page(request: PageRequest) -> Response:
    raise NotFound("There is no such page.")
