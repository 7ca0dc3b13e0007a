"""SetCustomer, ListCustomers and Spending."""

from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any

from signerd.api import reading
from signerd.api.status_answers import customer_message
from signerd.api.work import Work
from signerd.core import customers
from signerd.core.gate import own_customers
from signerd.core.gate.writer import Writer
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError
from signerd.port.calls import Call
from signerd.queries import agent_view
from signerd.queries.customers import customer_status
from signerd.queries.statement import COSTS, SOURCE
from signerd_client.gen import signer_pb2 as pb

MAX_KEYS = 8
# A line can have 25 KB of its caller's text, and a client takes 4 MB in one message.
_LINES_AT_ONCE, _BYTES_AT_ONCE = 2000, 512 * 1024
_HEADING = ("month", "timezone", "currency", "by")


class CustomerCalls:
    def __init__(self, writer: Writer, work: Work) -> None:
        self._writer, self._work = writer, work

    async def set_terms(self, message: pb.SetCustomerRequest, call: Call) -> pb.SetCustomerResponse:
        change = own_customers.Change(
            message.budgets.entries if message.HasField("budgets") else None,
            message.active if message.HasField("active") else None,
            message.labels.entries if message.HasField("labels") else None,
        )

        def answer(tx: Transaction) -> tuple[pb.SetCustomerResponse, bool]:
            before = customers.named(tx, call.agent, call.caller.customer)
            after = own_customers.set_customer(tx, call.caller, call.agent, change)
            customer = customer_message(customer_status(tx, after))
            # New customers have a limit of their own.
            is_edit = bool(before and before.number and before != after)
            return pb.SetCustomerResponse(customer=customer, currency=tx.policy.currency), is_edit

        async def changed() -> pb.SetCustomerResponse:
            response, is_edit = await self._writer.run(answer)
            # All of its terms go into the journal, however few of them this call has.
            call.share.take_unpaid(extra := response.ByteSize() // 512)
            if is_edit:
                call.share.take_entries(1 + extra)
            return response

        return await self._work.write(call, changed)

    async def list_page(self, message: pb.ListCustomersRequest, call: Call) -> pb.ListCustomersResponse:
        size, before = reading.page(message)
        if message.min_used_percent > 100:
            raise SignerdError("min_used_percent must be from 0 to 100.")

        def answer(tx: Transaction) -> pb.ListCustomersResponse:
            page = agent_view.list_customers(tx, call.caller, call.agent, before, size, message.min_used_percent)
            return pb.ListCustomersResponse(
                customers=map(customer_message, page.found),
                next_page_token=str(page.ends_at or ""),
                currency=tx.policy.currency,
            )

        return await self._work.report(call, answer)

    async def spending(self, message: pb.SpendingRequest, call: Call) -> None:
        if len(message.by) > MAX_KEYS:
            raise SignerdError(f"by may hold up to {MAX_KEYS} keys.")
        by = [reading.text("A key in by", key, 100) for key in message.by]
        asked = partial(agent_view.spending, caller=call.caller, agent=call.agent, month=message.month, by=by)
        report = await self._work.report(call, asked)
        keys, lines, heading = report["by"], iter(report["lines"]), {key: report[key] for key in _HEADING}
        if before := report["archived_before"]:
            heading["archived_before"] = int(datetime.fromisoformat(before).timestamp())

        def next_message() -> pb.SpendingResponse:
            response, size = pb.SpendingResponse(**heading), 0
            for line in islice(lines, _LINES_AT_ONCE):
                response.lines.append(made := _line(line, keys))
                if (size := size + made.ByteSize()) > _BYTES_AT_ONCE:
                    return response
            if len(response.lines) < _LINES_AT_ONCE:
                response.total.CopyFrom(_line(report["total"], []))
            return response

        while True:
            await call.send(response := await self._work.aside(call, next_message))
            if response.HasField("total"):
                return


def _line(line: dict[str, Any], keys: list[str]) -> pb.SpendingLine:
    return pb.SpendingLine(
        keys={key: line[key] for key in keys if line[key] is not None},
        sources={key: source for key in (*keys, "purpose") if (source := line.get(SOURCE + key))},
        purpose=line.get("purpose"),
        **{key: line[key] for key in ("payments", *COSTS, "spent")},
    )
