"""The two reviewers, each of which turns a request into one vote within its deadline."""

import asyncio
import copy
import secrets
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Protocol
from weakref import WeakValueDictionary

from policy.quoting import printable, quote
from policy.verdict import Action
from policy.window import SECOND
from signerd.core.gate.request import Request
from signerd.core.gate.steps import Unreviewed
from signerd.core.gate.writer import Writer, payer
from signerd.review import votes
from signerd.review.injection import InjectionSign, signs
from signerd.review.intent import Model, NoAnswer, question
from signerd.review.stored_votes import Outcome
from signerd.review.votes import Ballot, Vote, digest, subject_of
from signerd.settings.review import IntentSettings
from signerd.turns import Turns

MAX_QUOTE = 60
MAX_REASON = 160
MAX_SIGNS = 3

_POLL_REPLICA = 0.2
_TURN_MARGIN = 10 * SECOND  # for the store to take the vote
_FINDS: dict[str, tuple[Outcome, str]] = {
    "yes": ("clear", "finds that the purchase serves"),
    "unsure": ("unsure", "is unsure whether the purchase serves"),
    "no": ("objects", "finds that the purchase does not serve"),
}


class Voter(Protocol):
    name: str
    action: Action  # what its objection does
    timeout: int  # milliseconds, waiting included

    def ballot(self, request: Request, case: Unreviewed) -> Ballot: ...

    def for_tasks(self, case: Unreviewed) -> Sequence["Voter"]:
        """Further voters that the payment's tasks call for."""

    async def vote(self, request: Request, case: Unreviewed, answered: bool) -> Vote:
        """`answered`: a person has already decided on this request. May raise, and is cancelled at `timeout`."""


class InjectionReviewer:
    name = "injection"
    timeout = 20 * SECOND

    def __init__(self, action: Action) -> None:
        self.action = action
        self._queue = Turns(1)
        # Its own, since the default threads answer every agent's reads.
        self._thread = ThreadPoolExecutor(1, "injection")

    def ballot(self, request: Request, case: Unreviewed) -> Ballot:
        return Ballot(self.name, subject_of(request, self.name))

    def for_tasks(self, case: Unreviewed) -> Sequence[Voter]:
        return ()

    async def vote(self, request: Request, case: Unreviewed, answered: bool) -> Vote:
        # Or a link whose query repeats the seller's text would hide that text from this reviewer.
        text = f"{request.context}\n{request.whole_description or request.description}"
        if text.isspace():
            return Vote("clear")
        async with self._queue.take(request.caller.credential):
            found, seconds = await asyncio.get_running_loop().run_in_executor(self._thread, _timed_signs, text)
        if whose := payer.get():
            whose.charge(seconds)
        if not found:
            return Vote("clear")
        shown = ((sign.kind, request.hide(printable(sign.text, MAX_QUOTE))) for sign in found[:MAX_SIGNS])
        listed = ", ".join(f"{kind} ({quote(words, MAX_QUOTE)})" for kind, words in shown)
        return Vote("objects", f"The text that the agent read has {listed}.")


def _timed_signs(text: str) -> tuple[list[InjectionSign], float]:
    started = time.thread_time()
    return signs(text), time.thread_time() - started


class IntentReviewer:
    name = "intent"

    def __init__(self, settings: IntentSettings, home: Path, writer: Writer, remember: int) -> None:
        self.action: Action = settings.action
        self.timeout = settings.timeout
        self._model = Model(settings, home)
        self._writer = writer
        self._remember = remember
        self._queue = Turns(settings.parallel)
        self._quota = Quota(settings.calls_per_minute)
        self._lines: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        # Questions about tasks have their own, so that a task never turns the vote on the policy's into a failure.
        self._for_tasks = Turns(settings.parallel), Quota(settings.calls_per_minute)
        self._task_purpose: str | None = None

    def for_tasks(self, case: Unreviewed) -> Sequence[Voter]:
        """One more voter for each task's purpose. The strictest vote counts, so these can only add an objection."""
        voters = []
        for purpose in dict.fromkeys(task.terms.purpose for task in case.tasks if task.terms.purpose.strip()):
            voters.append(voter := copy.copy(self))
            voter._task_purpose, (voter._queue, voter._quota) = purpose, self._for_tasks
        return voters

    def ballot(self, request: Request, case: Unreviewed) -> Ballot:
        # A vote on one purpose says nothing about the next.
        scope = [self.name, case.agent.purpose] if self._task_purpose is None else ["task", self._task_purpose]
        subject = subject_of(request, *scope)
        return Ballot(self.name, subject, digest(question(request, case, self._task_purpose)))

    async def vote(self, request: Request, case: Unreviewed, answered: bool) -> Vote:
        if answered:
            return Vote("clear", "A person has decided, so the model was not asked.", stored=True)
        if not case.agent.purpose.strip():
            raise NoAnswer(f"Agent {case.agent.name} has no `purpose` in the policy. Give it one.")
        ballot, token = self.ballot(request, case), secrets.token_hex(8)
        take_turn = partial(votes.take_turn, ballot=ballot, token=token, length=self.timeout + _TURN_MARGIN)
        # One question at a time about a purchase: the lock orders this daemon's, and the turn those of all replicas.
        async with self._lines.setdefault(ballot.subject, asyncio.Lock()):
            try:
                while (known := await self._writer.run(take_turn)) and known.outcome == "voting":
                    await asyncio.sleep(_POLL_REPLICA)
                if known:
                    return known
                vote = await self._ask(request, case)
                cast = partial(votes.cast, request=request, ballot=ballot, vote=vote, remember=self._remember)
                return await self._writer.run(cast)
            except BaseException:
                # Not awaited, since the deadline may have passed. The writer keeps its order.
                self._writer.run(partial(votes.end_turn, ballot=ballot, token=token)).cancel()
                raise

    async def _ask(self, request: Request, case: Unreviewed) -> Vote:
        agent = request.order.agent
        async with self._queue.take(request.caller.credential):
            if not self._quota.take(agent):
                raise NoAnswer(f"Agent {agent} has used up its calls_per_minute.")
            answer = await self._model.ask(question(request, case, self._task_purpose))
        outcome, finds = _FINDS[answer.serves_purpose]
        reason = request.hide(printable(answer.reason, MAX_REASON))  # it may repeat the agent's own
        whose = "agent's" if self._task_purpose is None else "task's"
        return Vote(outcome, f"A model {finds} the {whose} purpose: {quote(reason, MAX_REASON)}")


class Quota:
    """Bounds how often each agent has the model asked, which may cost money."""

    def __init__(self, per_minute: int) -> None:
        self._calls: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=per_minute))

    def take(self, agent: str) -> bool:
        calls, now = self._calls[agent], time.monotonic()
        if len(calls) == calls.maxlen and now - calls[0] < 60:
            return False
        calls.append(now)
        return True
