"""The database from below: faults at any statement, and a connection of the simulation's own to see what is durable."""

import json
import re
import sqlite3
from collections import namedtuple
from contextlib import suppress

import psycopg

from tests.simulation.world import INJECTED

_PAYMENT = "id state agent request_id origin path payee cost at valid_before nonce allowance approval signature outside"
PaymentRow = namedtuple("PaymentRow", f"{_PAYMENT} task chain_id asset purchase_spent wallet")
ApprovalRow = namedtuple("ApprovalRow", "id state agent request_id origin path payee cost task chain_id asset holds")

_OF_A_JOB = re.compile(
    r"\b(payments|purchases|unfinished|job_links|nodes|balances|approvals|journal|totals|tasks|denial_runs|daemons)\b"
)


class Crash(BaseException):
    """The process is gone."""


class Faults:
    """Counts the statements that signerd runs, and strikes at one."""

    def __init__(self, errors):
        self._errors = errors
        self.statements = 0
        self.struck_the_frame = False
        self.words = INJECTED  # of the latest error, and of no other
        self.arm()

    def arm(self, kind=None, statement=0):
        """A `statement` of "commit" strikes just after the next COMMIT, which has then taken effect."""
        self._kind, self._left, self.struck = kind, statement, None

    def cursor_class(self, base):
        def guarded(run):
            def execute(cursor, sql, *arguments, **options):
                try:
                    self._before(sql)
                    result = run(cursor, sql, *arguments, **options)
                    if sql == "COMMIT" and self._left == "commit":
                        self._strike(sql)
                except Crash:
                    # As the database does when a process dies.
                    with suppress(sqlite3.Error, psycopg.Error):
                        cursor.connection.rollback()
                    raise
                return result

            return execute

        return type("Faulty", (base,), {"execute": guarded(base.execute), "executemany": guarded(base.executemany)})

    def _before(self, sql):
        self.statements += 1
        if sql == "ROLLBACK" and self._kind != "disk":
            return
        if self.struck == "crash":
            raise Crash
        if self._kind and self._left != "commit":
            self._left -= 1
            # A refusal while reading a policy would be taken for a verdict on that policy.
            if self._left < 0 and (self._kind != "refusal" or sql.startswith(("INSERT", "UPDATE", "DELETE"))):
                self._strike(sql)

    def _strike(self, sql):
        self.struck_the_frame = not _OF_A_JOB.search(sql)
        self.struck, self._kind, self._left = self._kind, None, 0
        self.words = f"{INJECTED} (statement {self.statements})"
        raise Crash if self.struck == "crash" else self._errors[self.struck](self.words)


class Disk:
    def __init__(self, location, tables):
        """`tables` are in an order in which they can be filled."""
        self._tables = tables
        if location.startswith("postgresql://"):
            self._connection, self._mark = psycopg.connect(location, autocommit=True), "%s"
        else:
            self._connection, self._mark = sqlite3.connect(location, isolation_level=None), "?"

    def close(self):
        self._connection.close()

    def payments(self, agent_of):
        """Spending found on the chain is filed under a wallet, whose agent `agent_of` gives."""
        columns = (f"{'b' if name in ('request_id', 'nonce', 'wallet') else 'a'}.{name}" for name in PaymentRow._fields)
        columns = map(_with_customer, columns)
        both = "payments a JOIN purchases b ON b.id = a.purchase"
        rows = self._read(f"SELECT {', '.join(columns)} FROM {both} ORDER BY a.id")
        return [PaymentRow(row[0], row[1], agent_of.get(row[2], row[2]), *row[3:]) for row in rows]

    def approvals(self):
        rows = self._read(f"SELECT {', '.join(map(_with_customer, ApprovalRow._fields))} FROM approvals a ORDER BY seq")
        return [ApprovalRow(*row[:-1], json.loads(row[-1])) for row in rows]

    def tasks(self):
        return {row[0] for row in self._read("SELECT id FROM tasks")}

    def journal(self, after):
        return [json.loads(row[0]) for row in self._read(f"SELECT entry FROM journal WHERE seq > {after} ORDER BY seq")]

    def take_entry(self, payment):
        """Takes the entry that says it was signed out of the journal, and returns it for `put`."""
        where = f"FROM journal WHERE payment = {payment} AND kind = 'payment.signed'"
        rows = self._read(f"SELECT * {where}")
        self._connection.execute(f"DELETE {where}")
        return rows

    def put(self, table, rows):
        if rows:
            marks = ", ".join([self._mark] * len(rows[0]))
            self._connection.cursor().executemany(f"INSERT INTO {table} VALUES ({marks})", rows)

    def save(self):
        return {table: self._read(f"SELECT * FROM {table}") for table in self._tables}

    def load(self, saved):
        self._connection.execute("BEGIN")
        for table in reversed(self._tables):
            self._connection.execute(f"DELETE FROM {table}")
        for table, rows in saved.items():
            self.put(table, rows)
        self._connection.execute("COMMIT")

    def _read(self, sql):
        return self._connection.execute(sql).fetchall()


def _with_customer(column):
    return f"coalesce(a.customer || '/', '') || {column}" if column.endswith("request_id") else column
