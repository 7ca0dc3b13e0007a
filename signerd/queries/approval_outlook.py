"""What the gate would do with an open approval if its agent came back now, and how long there is for that.

It puts the recorded request to the gate's own step, which changes nothing, and restates no rule.
"""

from dataclasses import replace
from typing import Literal, NamedTuple

from sqlalchemy import select

from policy.decide import Denied
from policy.verdict import Code
from signerd.core import tasks
from signerd.core.actors import Actor, Caller
from signerd.core.approvals import Approval
from signerd.core.clock import require_clock
from signerd.core.gate.next_step import Ask, NextStep, Sign, next_step, past_of
from signerd.core.gate.request import identify
from signerd.core.store.entries import ApprovalRepeated, ApprovalRequested
from signerd.core.store.registry import Credential
from signerd.core.store.tables.core import journal as entries
from signerd.core.store.transaction import Transaction
from signerd.drafting.replay import recorded
from signerd.errors import StoreError, Unauthenticated, Unavailable
from signerd.queries import journal

# "later" is a refusal that may pass in time, and "never" one that will not unless somebody changes something.
Prospect = Literal["signed", "unheld", "held", "later", "never"]

_WORDS: dict[Prospect, str] = {
    "signed": "",
    "unheld": "Nothing holds it any more. It is signed when the agent comes back, unless you deny it.",
    "held": "It is now held for another reason too, so the agent will have to ask again.",
    "later": "It cannot be signed just now, even if it is approved.",
    "never": "It can no longer be signed, even if it is approved.",
}


class Outlook(NamedTuple):
    until: int  # the earliest of all that ends it
    ended_by: str  # what that is, as in "its task ends". Empty for the approval's own time
    prospect: Prospect = "signed"  # once it is approved
    cause: str = ""  # in the gate's words
    tag: str | None = None

    @property
    def warning(self) -> str:
        return f"{_WORDS[self.prospect]} {self.cause}".strip()


def outlook(tx: Transaction, approval: Approval) -> Outlook:
    credential = _credential(tx, approval)
    found = Outlook(*_end(tx, approval, credential))
    try:
        step = _step(tx, approval, credential)
    except Unauthenticated:
        state = credential.state(tx.now) if credential else "unknown"
        return found._replace(prospect="never", cause=f"The credential that asked for it is {state}.")
    except StoreError:
        raise
    except Unavailable as error:
        return found._replace(prospect="later", cause=" ".join(str(error).splitlines()))
    match step:
        case Denied(_, denial):
            passes = denial.code is Code.WALLET or (denial.retry_at or found.until) < found.until
            return found._replace(prospect="later" if passes else "never", cause=denial.message, tag=denial.tag)
        case Ask(verdict, None):
            new = [hold.message for hold in verdict.holds if hold.tag not in approval.holds]
            return found._replace(prospect="held", cause=" ".join(new))
        case Sign() if approval.state == "pending":
            return found._replace(prospect="unheld")
    return found


def _step(tx: Transaction, approval: Approval, credential: Credential | None) -> NextStep:
    caller = Caller(credential.fingerprint if credential else "", approval.task, customer=approval.customer)
    _, account = identify(tx, caller, approval.agent)
    require_clock(tx)
    entry = journal.entry(tx, approval.seq)
    if entry is None or entry.get("approval") != approval.id:
        raise Unavailable("The journal has lost its request. To check the store: signerd audit verify")
    request = recorded.request(entry)
    # An agent that comes back fetches a fresh challenge.
    order = replace(request.order, quote_age=0, key=approval.request_key)
    request = replace(request, caller=caller, request_id=approval.request_id, order=order)
    past = past_of(tx, approval.agent, approval.customer, approval.request_id)
    return next_step(tx, account, request, past, recorded.review(entry, {}))


def _credential(tx: Transaction, approval: Approval) -> Credential | None:
    """Its task's, or else the one that asked last: an agent with a new credential may carry on."""
    if approval.task:
        return tx.registry.credentials.get(tasks.chain(tx, approval.task)[-1].credential)
    asks = (entries.c.kind + "").in_([ApprovalRequested.KIND, ApprovalRepeated.KIND])
    last = select(entries.c.entry).where(entries.c.nonce == approval.nonce, asks).order_by(entries.c.seq.desc())
    text = tx.session.execute(last.limit(1)).scalar()
    return tx.registry.credentials_by_id.get(Actor.recorded(journal.recorded(text, "")["actor"]).name) if text else None


def _end(tx: Transaction, approval: Approval, credential: Credential | None) -> tuple[int, str]:
    ends = [(approval.expires_at, "")]
    ends += [(task.expires_at, "its task ends") for task in tasks.chain(tx, approval.task)]
    ends += [(credential.expires_at, "its credential expires")] if credential else []
    if (policy := tx.counting_policy) and (agent := policy.agents.get(approval.agent)) and agent.expires is not None:
        ends.append((agent.expires, "the policy for its agent expires"))
    return min(ends, key=lambda end: end[0])
