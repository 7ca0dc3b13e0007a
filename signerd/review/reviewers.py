"""The two reviewers, each of which turns a request into one vote within its deadline."""

import asyncio
import secrets
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Protocol
from weakref import WeakValueDictionary

from policy.quoting import quote
from policy.verdict import Action
from policy.window import SECOND
from signerd.gate.request import Request
from signerd.gate.steps import Unreviewed
from signerd.gate.writer import Writer
from signerd.review import votes
from signerd.review.injection import signs
from signerd.review.intent import Model, NoAnswer, question
from signerd.review.queues import FairQueue, Quota
from signerd.review.votes import Ballot, Vote, digest, subject_of
from signerd.settings.review import IntentSettings
from signerd.store.verdicts import Outcome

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


class Member(Protocol):
    name: str
    action: Action  # what its objection does
    timeout: int  # milliseconds, waiting included

    def ballot(self, request: Request, case: Unreviewed) -> Ballot: ...

    async def vote(self, request: Request, case: Unreviewed, answered: bool) -> Vote:
        """`answered`: a person has already decided on this request. May raise, and is cancelled at `timeout`."""


class InjectionReviewer:
    name = "injection"
    timeout = 20 * SECOND

    def __init__(self, action: Action) -> None:
        self.action = action
        self._queue = FairQueue(1)
        # Its own, since the default threads answer every agent's reads.
        self._thread = ThreadPoolExecutor(1, "injection")

    def ballot(self, request: Request, case: Unreviewed) -> Ballot:
        return Ballot(self.name, subject_of(request.purchase, self.name))

    async def vote(self, request: Request, case: Unreviewed, answered: bool) -> Vote:
        text = f"{request.context}\n{request.description}"
        if text.isspace():
            return Vote("clear")
        async with self._queue.place(request.purchase.agent):
            found = await asyncio.get_running_loop().run_in_executor(self._thread, signs, text)
        if not found:
            return Vote("clear")
        listed = ", ".join(f"{sign.kind} ({quote(sign.text, MAX_QUOTE)})" for sign in found[:MAX_SIGNS])
        return Vote("objects", f"The text that the agent read has {listed}.")


class IntentReviewer:
    name = "intent"

    def __init__(self, settings: IntentSettings, home: Path, writer: Writer, remember: int) -> None:
        self.action: Action = settings.action
        self.timeout = settings.timeout
        self._model = Model(settings, home)
        self._writer = writer
        self._remember = remember
        self._queue = FairQueue(settings.parallel)
        self._quota = Quota(settings.calls_per_minute)
        self._lines: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def ballot(self, request: Request, case: Unreviewed) -> Ballot:
        # A verdict on one purpose says nothing about the next.
        subject = subject_of(request.purchase, self.name, case.agent.purpose)
        return Ballot(self.name, subject, digest(question(request, case)))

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
        agent = request.purchase.agent
        async with self._queue.place(agent):
            if not self._quota.take(agent):
                raise NoAnswer(f"Agent {agent} has used up its calls_per_minute.")
            answer = await self._model.ask(question(request, case))
        outcome, finds = _FINDS[answer.serves_purpose]
        return Vote(outcome, f"A model {finds} the agent's purpose: {quote(answer.reason, MAX_REASON)}")
