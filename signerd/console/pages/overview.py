"""The first page: what needs attention, what was spent, and where each agent stands."""

from starlette.responses import Response

from policy.window import parse_duration
from signerd.chain.balances import balances
from signerd.console import alerts, figures, spenders
from signerd.console.rendering import usable_policy
from signerd.console.request import PageRequest, route
from signerd.core import approvals
from signerd.queries import archived
from signerd.queries.tasks import open_by_agent

_AGENTS_OF_A_TEAM = 8


def overview(request: PageRequest) -> Response:
    span = request["span"] if request["span"] in figures.SPANS else "24h"
    spent, budgets = request.console.figures.latest(span)
    with request.store.read() as tx:
        wallets = balances(tx) if usable_policy(tx) else []
        groups = spenders.by_team(tx, spent.summary, budgets) if spent else []
        return request.page(
            tx,
            "overview.html",
            warnings=list(alerts.warnings(request.console.home, tx, wallets)) if usable_policy(tx) else [],
            pending=[approval for approval in approvals.still_open(tx) if approval.state == "pending"][::-1],
            span=span,
            gap=archived.gap_since(tx, tx.now - parse_duration(span)),
            spans=figures.SPANS,
            spent=spent,
            top=figures.ceiling(max(spent.summary.spent) or 10**6) if spent else 0,
            budgets=budgets,
            groups=groups,
            left=spenders.left_in_all(groups, budgets) if budgets and budgets.agents else None,
            open_jobs=open_by_agent(tx, only_jobs=True),
            shown=None if request["agents"] == "all" else _AGENTS_OF_A_TEAM,
            low_payees=spenders.nearly_used(budgets.payees) if budgets else [],
            balances=wallets,
            low={name for each in wallets if each.is_low for name in each.spenders},
        )


def banners(request: PageRequest) -> Response:
    """The frame of a page alone, with which a list keeps its banners up to date."""
    with request.store.read() as tx:
        return request.page(tx, "base.html", section=request["at"])


ROUTES = [route("GET", "/", overview), route("GET", "/banners", banners)]
