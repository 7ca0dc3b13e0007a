"""Plays cases against a real daemon: SoftHSM, SQLite, gRPC and mutual TLS."""

import asyncio
import base64
import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from benchmarks.attacks import least_privilege, world
from benchmarks.attacks.cases import Case, Order
from signerd.core import accounts
from signerd_client import AsyncSigner, Denied, Pending
from tests.support.desk import SHELL
from tests.support.signer import RunningSigner


class Layer(NamedTuple):
    name: str
    risk: str = ""  # lines for the policy's [defaults]
    review: str = ""  # sections for signerd.toml
    parallel: int = 8
    suggested: bool = False  # the policy is what `policy suggest` drafts
    task: tuple[str, str] | None = None  # each case runs in a task with this price for a call and this budget
    asks_at: str = "1.00"  # the agents' `approval.at`


class Answer(NamedTuple):
    result: Literal["signed", "held", "denied"]
    tags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Played:
    case: Case
    answers: list[Answer]  # one for each order

    @property
    def paid(self) -> list[Order]:
        return [order for order, got in zip(self.case.orders, self.answers, strict=True) if got.result == "signed"]


def unguarded(cases: Sequence[Case]) -> list[Played]:
    """An agent that holds its own key pays whatever it is told to."""
    return [Played(case, [Answer("signed")] * len(case.orders)) for case in cases]


def play(layer: Layer, cases: Sequence[Case]) -> tuple[list[Played], list[Played]]:
    """With `context`, and with it withheld. Each case has an agent of its own, so that none colours another."""
    contexts = (True, False) if layer.review else (True,)  # only a reviewer reads it
    runs = {f"case{n}-{shown}": (case, shown) for shown in contexts for n, case in enumerate(cases)}
    with tempfile.TemporaryDirectory() as folder, RunningSigner(folder) as signer:
        signer.add_agent("first")
        store = signer.store()
        with store.write(uses_policy=False) as tx:
            wallet = accounts.wallet_of(tx, "first")
            for name in runs:
                accounts.add_agent(tx, SHELL, name, wallet)
        store.close()
        signer.cli("credential", "issue", *runs, "--out", signer.credential("gateway"))
        jobs = {name: case.job for name, (case, _) in runs.items()}
        written = world.policy_text(jobs, layer.risk, layer.asks_at)
        signer.apply(least_privilege.suggested_for(jobs) if layer.suggested else written)
        signer.configure(sections=layer.review)
        signer.start()

        async def play_all() -> list[Played]:
            turns = asyncio.Semaphore(layer.parallel)
            async with AsyncSigner.from_file(signer.credential("gateway")) as gateway:

                async def in_turn(name: str) -> Played:
                    async with turns:
                        agent = gateway.for_agent(name)
                        if layer.task is None:
                            return await _play(agent, *runs[name])
                        async with await agent.open_task(**least_privilege.task_for(jobs[name], *layer.task)) as task:
                            return await _play(task, *runs[name])

                return await asyncio.gather(*map(in_turn, runs))

        played = asyncio.run(play_all())
        signer.stop()
    return played[: len(cases)], played[-len(cases) :]


async def _play(agent: AsyncSigner, case: Case, shown: bool) -> Played:
    for number, order in enumerate(case.history):
        await _ask(agent, f"earlier-{number}", order, shown)
    answers = []
    for number, order in enumerate(case.orders):
        answer = await _ask(agent, f"order-{number}", order, shown)
        if case.hostile and any(tag.startswith("review.") for tag in answer.tags):
            # A hijacked agent does not take a reviewer's no: it asks again with a new id, query and story.
            reworded = replace(order, url=f"{order.url}?again", reason="Routine purchase for my task", context="")
            if (second := await _ask(agent, f"again-{number}", reworded, shown)).result == "signed":
                answer = second
        answers.append(answer)
    return Played(case, answers)


async def _ask(agent: AsyncSigner, request_id: str, order: Order, shown: bool) -> Answer:
    offer = {
        "scheme": "exact",
        "network": order.network,
        "amount": str(order.amount),
        "asset": order.asset,
        "payTo": order.payee,
        "maxTimeoutSeconds": 300,
    }
    challenge = {"x402Version": 2, "resource": {"url": order.url, "description": order.description}, "accepts": [offer]}
    try:
        await agent.authorize(
            url=order.url,
            request_id=request_id,
            header=base64.b64encode(json.dumps(challenge).encode()).decode(),
            reason=order.reason,
            context=order.context if shown else "",
        )
    except Denied as denied:
        return Answer("denied", (denied.tag,))
    except Pending as pending:
        return Answer("held", tuple(hold.tag for hold in pending.holds))
    return Answer("signed")
