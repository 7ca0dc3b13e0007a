"""Who did something, in words. Every page, command and notice takes them from here."""

from contextlib import suppress

from policy.quoting import listed, printable
from signerd.core import tasks
from signerd.core.actors import Actor, Kind
from signerd.core.store.transaction import Transaction
from signerd.errors import StoreError


def who(tx: Transaction, recorded: Actor | str, task: str | None = None) -> str:
    """Fits after "by". The journal names a task's worker by its opener's credential, so give its `task` too.

    It holds no agent's text, and works on a damaged store, as the kill switch has to.
    """
    try:
        actor = Actor.recorded(str(recorded))
    except ValueError:
        return printable(str(recorded))
    match actor.kind:
        case Kind.OPERATOR:
            return actor.name
        case Kind.SHELL:
            return f"{actor.name or 'someone'} on the command line"
        case Kind.LOCAL_LINK:
            return "someone with the printed link"
        case Kind.SIGNERD:
            return "signerd itself"
    if task and (worked_on := tasks.get(tx, task)):
        return f"the worker of task {worked_on.id} (agent {worked_on.agent})"
    return f"{_holder(tx, actor.name)} (credential {actor.name})"


def _holder(tx: Transaction, credential_id: str) -> str:
    with suppress(StoreError):
        if found := tx.registry.credentials_by_id.get(credential_id):
            kind = "a guard" if found.guard else "a viewer" if found.viewer else ""
            return kind or f"{'agent' if len(found.agents) == 1 else 'the gateway for'} {listed(found.agents, 3)}"
    return "an unknown caller"
