"""Puts a payment that the rules would allow to the reviewers that signerd.toml asks for.

1. They vote in parallel. One that fails or is late holds the payment, and that is not remembered.
2. A vote against sticks to the purchase. A clear one answers only the very question that it was cast on.
3. Votes become findings, which can hold or deny, and `policy.decide` takes the strictest.
"""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

import structlog

from policy.verdict import Finding
from policy.window import format_duration
from signerd.core.gate.gate import Gate, Reviewer
from signerd.core.gate.request import Request, Review, keyed_hash
from signerd.core.gate.steps import Unreviewed
from signerd.core.gate.writer import Writer
from signerd.core.store.transaction import Transaction
from signerd.errors import StoreError
from signerd.home.folder import Home
from signerd.review import votes
from signerd.review.intent import NoAnswer
from signerd.review.reviewers import InjectionReviewer, IntentReviewer, Voter
from signerd.review.votes import Vote

log = structlog.get_logger()


def reviewer_for(home: Home, gate: Gate) -> Reviewer | None:
    settings = home.settings().review
    voters: list[Voter] = []
    if settings.injection != "off":
        voters.append(InjectionReviewer(settings.injection))
    if settings.intent:
        voters.append(IntentReviewer(settings.intent, home.path, gate.writer, settings.remember))
    return Voting(voters, gate.writer, settings.remember).review if voters else None


class Voting:
    def __init__(self, voters: Sequence[Voter], writer: Writer, remember: int) -> None:
        self._voters = voters
        self._writer = writer
        self._remember = remember
        self._trouble: dict[str, str] = {}

    async def review(self, request: Request, case: Unreviewed) -> Review:
        offer = case.verdict.offer
        approval = await self._writer.run(partial(votes.answered, request=request, offer=offer))
        voters = [*self._voters, *(more for voter in self._voters for more in voter.for_tasks(case))]
        cast = await asyncio.gather(*(self._vote(voter, request, case, approval is not None) for voter in voters))

        context_digest = votes.digest(request.context)

        def count(tx: Transaction) -> tuple[str | None, list[tuple[Voter, Vote]]]:
            """Reads the store again, for what other requests drew while the slowest reviewer thought."""
            return keyed_hash(tx, context_digest), [
                (voter, votes.cast(tx, request, voter.ballot(request, case), vote, self._remember))
                for voter, vote in zip(voters, cast, strict=True)
            ]

        context_hash, counted = await self._writer.run(count)
        # The holds that a person answered stay, or a reviewer's recovery would undo that person's no.
        shown = approval.holds if approval else {}
        findings = {tag: Finding("ask", tag, message) for tag, message in shown.items() if tag.startswith("review.")}
        found: dict[str, Finding] = {}
        # Of one tag the strictest stays, and of equals the one on the policy's purpose.
        for finding in filter(None, (_finding(voter, vote) for voter, vote in counted)):
            if found.setdefault(finding.tag, finding).action != "deny" and finding.action == "deny":
                found[finding.tag] = finding
        findings |= found
        record = {
            "votes": [_entry(voter, vote) for voter, vote in counted],
            "context_hash": context_hash,
            "context_length": len(request.context),
        }
        return Review(offer, list(findings.values()), record)

    async def _vote(self, voter: Voter, request: Request, case: Unreviewed, answered: bool) -> Vote:
        try:
            async with asyncio.timeout(voter.timeout / 1000):
                vote = await voter.vote(request, case, answered)
        except TimeoutError:
            return self._failed(voter, f"It gave no vote within {format_duration(voter.timeout)}.")
        except NoAnswer as error:
            return self._failed(voter, str(error))
        except StoreError:
            raise
        except Exception as error:
            log.exception("reviewer failed", reviewer=voter.name)
            return self._failed(voter, f"It failed with {type(error).__name__}.")
        self._trouble.pop(voter.name, None)
        if vote.outcome == "objects" and not vote.stored:
            # At once, so that a rewording cannot slip past while another reviewer is still thinking.
            ballot = voter.ballot(request, case)
            return await self._writer.run(
                partial(votes.cast, request=request, ballot=ballot, vote=vote, remember=self._remember)
            )
        return vote

    def _failed(self, voter: Voter, why: str) -> Vote:
        if self._trouble.get(voter.name) != why:
            self._trouble[voter.name] = why
            log.warning(why, part=f"{voter.name} reviewer")
        return Vote("failed", why)


def _finding(voter: Voter, vote: Vote) -> Finding | None:
    if vote.outcome == "clear":
        return None
    if vote.outcome == "failed":
        # The agent reads this. The cause would tell it about the signer's host, and how to wear a reviewer out.
        return Finding("ask", "review.failed", f"The {voter.name} reviewer gave no vote; the journal says why.")
    message = f"On an earlier request for this purchase: {vote.reason}" if vote.remembered else vote.reason
    return Finding(voter.action if vote.outcome == "objects" else "ask", f"review.{voter.name}", message)


def _entry(voter: Voter, vote: Vote) -> dict[str, Any]:
    finding = _finding(voter, vote)
    return {
        "reviewer": voter.name,
        "vote": "failed" if vote.outcome == "failed" else finding.action if finding else "clear",
        "reason": vote.reason,
        "remembered": vote.remembered,
    }
