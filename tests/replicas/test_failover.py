"""A synchronous standby is promoted while two replicas race for one budget."""

import json

import psycopg
import pytest

from tests.support.postgres import Postgres
from tests.support.replicas import Replica
from tests.support.signer import RunningSigner, eventually, policy_text, unused_port
from tests.support.tools import tool
from tests.support.traffic import PRICE, Traffic, check_books, wait_until_nothing_is_reserved

pytestmark = pytest.mark.slow

PAYMENTS = 150


class Standby(Postgres):
    def __init__(self, primary):
        super().__init__()
        self._primary = primary

    def _make_data(self):
        source = ["-h", "127.0.0.1", "-p", str(self._primary.port), "-U", "signerd"]
        self._run_as_owner(tool("pg_basebackup"), *source, "-D", "data", "-R", "-N", "-c", "fast")


def ask(server, sql):
    with psycopg.connect(server.url("postgres"), autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.description and cursor.fetchall()


def test_promoting_a_synchronous_standby_under_load_overspends_loses_and_repeats_nothing(tmp_path):
    with Postgres() as primary, Standby(primary) as standby:
        ask(primary, "ALTER SYSTEM SET synchronous_standby_names = '*'")
        ask(primary, "SELECT pg_reload_conf()")
        eventually(lambda: ask(primary, "SELECT sync_state FROM pg_stat_replication") == [("sync",)])
        url = primary.new_database().replace(f":{primary.port}", f":{primary.port},127.0.0.1:{standby.port}")
        with RunningSigner(tmp_path / "first", "--softhsm", "--store", url) as first:
            first.add_agent()
            first.apply(policy_text(budgets=f'{{ "24h" = "{PAYMENTS * PRICE / 1e6:.2f}" }}'))
            with Replica(first, tmp_path / "second", unused_port()) as second:
                held, files = json.loads(first.credential().read_text()), [tmp_path / "one", tmp_path / "two"]
                for file, each in zip(files, (first.start(), second.start()), strict=True):
                    file.write_text(json.dumps({**held, "endpoints": [f"127.0.0.1:{each.port}"]}))
                with Traffic(files * 3) as traffic:
                    traffic.wait_for_more(20)
                    # The worst order: the primary runs on alone, so it has commits that the standby will never get.
                    standby.stop()
                    eventually(lambda: traffic.seen["retried"] or traffic.seen["denied"])
                    primary.stop()
                    before = len({each.signature for each in traffic.received})
                    standby.start()
                    assert ask(standby, "SELECT pg_promote()") == [(True,)]
                    denied = traffic.seen["denied"]
                    eventually(lambda: len({each.signature for each in traffic.received}) >= PAYMENTS, 120)
                    eventually(lambda: traffic.seen["denied"] > denied + 20)
                assert before < PAYMENTS == len({each.signature for each in traffic.received})
                wait_until_nothing_is_reserved(first)
                check_books(first, traffic.received)
