"""The core itself refuses an actor that lacks the right, whichever way in has let it through."""

import pytest

from policy.freezes import Freeze
from signerd.core import accounts, approvals, clock, freezes, grants, operators, tasks
from signerd.core.actors import SIGNERD, Actor, Kind, Role
from signerd.errors import Forbidden
from tests.support.desk import FINGERPRINT

ACTIONS = {
    "freeze its own": lambda desk, by: freezes.freeze(desk.store, by, [Freeze("agent", "writer")]),
    "freeze another": lambda desk, by: freezes.freeze(desk.store, by, [Freeze("agent", "researcher")]),
    "close a task": lambda desk, by: desk.do(tasks.close, by, desk.open_task().task),
    "approve": lambda desk, by: desk.do(approvals.approve, by, desk.pay(amount=600_000).id),
    "approve for a job": lambda desk, by: desk.do(grants.approve, by, desk.pay(amount=600_000, by=desk.open_task()).id),
    "deny": lambda desk, by: desk.do(approvals.deny, by, desk.pay(amount=600_000).id),
    "unfreeze": lambda desk, by: desk.do(freezes.unfreeze, by, Freeze("agent", "writer")),
    "accept the time": lambda desk, by: desk.do(clock.accept_time, by),
    "add an operator": lambda desk, by: desk.do(operators.add, by, "ana", Role.ADMIN),
    "revoke": lambda desk, by: desk.do(accounts.revoke_credential, by, FINGERPRINT[:12]),
}


@pytest.mark.parametrize(
    ("actor", "most"),
    [
        (SIGNERD, 0),
        (Actor.recorded("shell:root"), 0),
        (Actor(Kind.CREDENTIAL, "a", Role.AGENT, frozenset({"writer"})), 1),
        (Actor(Kind.CREDENTIAL, "g", Role.GUARD), 2),
        (Actor(Kind.OPERATOR, "shell:vi", Role.VIEWER), 3),
        (Actor(Kind.OPERATOR, "al", Role.APPROVER), 6),
        (Actor(Kind.OPERATOR, "ad", Role.ADMIN), 7),
        (Actor.shell("root"), 10),
    ],
    ids=str,
)
def test_each_role_may_do_the_first_few_actions_and_no_others(desk, actor, most):
    desk.apply(approval='{ at = "0.50" }')
    done = []
    for name, action in ACTIONS.items():
        try:
            action(desk, actor)
        except Forbidden:
            continue
        done.append(name)
        desk.operate(freezes.unfreeze, Freeze("agent", "researcher"))
    assert done == list(ACTIONS)[:most]
