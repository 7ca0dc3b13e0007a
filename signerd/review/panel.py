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
from signerd.errors import StoreError
from signerd.gate.gate import Gate, Reviewer
from signerd.gate.request import Request, Review
from signerd.gate.steps import Unreviewed
from signerd.gate.writer import Writer
from signerd.home.folder import Home
from signerd.review import votes
from signerd.review.intent import NoAnswer
from signerd.review.reviewers import InjectionReviewer, IntentReviewer, Member
from signerd.review.votes import Vote
from signerd.store.transaction import Transaction

log = structlog.get_logger()


def reviewer_for(home: Home, gate: Gate) -> Reviewer | None:
    settings = home.settings().review
    members: list[Member] = []
    if settings.injection != "off":
        members.append(InjectionReviewer(settings.injection))
    if settings.intent:
        members.append(IntentReviewer(settings.intent, home.path, gate.writer, settings.remember))
    return Panel(members, gate.writer, settings.remember).review if members else None


class Panel:
    def __init__(self, members: Sequence[Member], writer: Writer, remember: int) -> None:
        self._members = members
        self._writer = writer
        self._remember = remember
        self._trouble: dict[str, str] = {}

    async def review(self, request: Request, case: Unreviewed) -> Review:
        offer = case.verdict.offer
        approval = await self._writer.run(partial(votes.answered, request=request, offer=offer))
        cast = await asyncio.gather(*(self._vote(m, request, case, approval is not None) for m in self._members))

        def count(tx: Transaction) -> list[tuple[Member, Vote]]:
            """Reads the store again, for what other requests drew while the slowest reviewer thought."""
            return [
                (member, votes.cast(tx, request, member.ballot(request, case), vote, self._remember))
                for member, vote in zip(self._members, cast, strict=True)
            ]

        counted = await self._writer.run(count)
        # The holds that a person answered stay, or a reviewer's recovery would undo that person's no.
        shown = approval.holds if approval else {}
        findings = {tag: Finding("ask", tag, message) for tag, message in shown.items() if tag.startswith("review.")}
        findings |= {finding.tag: finding for member, vote in counted if (finding := _finding(member, vote))}
        record = {
            "votes": [_entry(member, vote) for member, vote in counted],
            "context_sha256": votes.digest(request.context),
            "context_length": len(request.context),
        }
        return Review(offer, list(findings.values()), record)

    async def _vote(self, member: Member, request: Request, case: Unreviewed, answered: bool) -> Vote:
        try:
            async with asyncio.timeout(member.timeout / 1000):
                vote = await member.vote(request, case, answered)
        except TimeoutError:
            return self._failed(member, f"It gave no vote within {format_duration(member.timeout)}.")
        except NoAnswer as error:
            return self._failed(member, str(error))
        except StoreError:
            raise
        except Exception as error:
            log.exception("reviewer failed", reviewer=member.name)
            return self._failed(member, f"It failed with {type(error).__name__}.")
        self._trouble.pop(member.name, None)
        if vote.outcome == "objects" and not vote.stored:
            # At once, so that a rewording cannot slip past while another reviewer is still thinking.
            ballot = member.ballot(request, case)
            return await self._writer.run(
                partial(votes.cast, request=request, ballot=ballot, vote=vote, remember=self._remember)
            )
        return vote

    def _failed(self, member: Member, why: str) -> Vote:
        if self._trouble.get(member.name) != why:
            self._trouble[member.name] = why
            log.warning(why, part=f"{member.name} reviewer")
        return Vote("failed", why)


def _finding(member: Member, vote: Vote) -> Finding | None:
    if vote.outcome == "clear":
        return None
    if vote.outcome == "failed":
        # The agent reads this. The cause would tell it about the signer's host, and how to wear a reviewer out.
        return Finding("ask", "review.failed", f"The {member.name} reviewer gave no vote; the journal says why.")
    message = f"On an earlier request for this purchase: {vote.reason}" if vote.remembered else vote.reason
    return Finding(member.action if vote.outcome == "objects" else "ask", f"review.{member.name}", message)


def _entry(member: Member, vote: Vote) -> dict[str, Any]:
    finding = _finding(member, vote)
    return {
        "reviewer": member.name,
        "vote": "failed" if vote.outcome == "failed" else finding.action if finding else "clear",
        "reason": vote.reason,
        "remembered": vote.remembered,
    }
