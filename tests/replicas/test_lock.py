"""One write lock on PostgreSQL, whatever becomes of its holder, the network or the server."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager

import psycopg
import pytest
from sqlalchemy import text

from signerd.core.store.database import give_up_after
from signerd.core.store.postgres import STALL, Postgres
from signerd.errors import SignerdError, StoreError
from tests.support.proxy import Proxy
from tests.support.tools import free_port, wait_for

SYNC = b"S\0\0\0\4"


@pytest.fixture
def url(postgres_server):
    url = postgres_server.new_database()
    run(url, "CREATE TABLE notes (note text)")
    return url


@pytest.fixture
def database(url):
    with closing(Postgres(url)) as opened:
        yield opened


@pytest.fixture
def proxy(postgres_server):
    with Proxy(postgres_server.port) as running:
        yield running


def run(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql)
        return [row[0] for row in cursor] if cursor.description else None


def note(database, value):
    with database.transaction(write=True) as session:
        session.execute(text("INSERT INTO notes VALUES (:value)"), {"value": value})


def notes(url):
    return run(url, "SELECT note FROM notes")


@contextmanager
def setting(server, name, value):
    admin = server.new_database()
    before = run(admin, f"SHOW {name}")
    try:
        run(admin, f"ALTER SYSTEM SET {name} = {value}")
        run(admin, "SELECT pg_reload_conf()")
        wait_for(lambda: run(admin, f"SHOW {name}") == [value], "the reload")
        yield
    finally:
        run(admin, f"ALTER SYSTEM RESET {name}")
        run(admin, "SELECT pg_reload_conf()")
        wait_for(lambda: run(admin, f"SHOW {name}") == before, "the reload")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_killed_or_stopped_holder_does_not_keep_the_lock_and_commits_nothing(url, database, how):
    script = (
        "import sys; from signerd.core.store.postgres import Postgres\n"
        "with Postgres(sys.argv[1]).transaction(write=True) as session:\n"
        "    session.command(\"INSERT INTO notes VALUES ('holder')\"); print(flush=True); input()"
    )
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script, url], **pipes) as holder:
        try:
            holder.stdout.readline()
            with database.transaction(write=False):
                pass  # on a busy machine, connecting could use up the waiter's time
            holder.send_signal(how)
            note(database, "waiter")
        finally:
            holder.send_signal(signal.SIGCONT)
        holder.communicate(b"\n")
    assert holder.returncode != 0
    assert notes(url) == ["waiter"]


@pytest.mark.parametrize(
    ("sql", "keep"),
    [
        ("INSERT INTO notes VALUES (:value)", lambda data: data),
        ("INSERT INTO notes VALUES (:value)", lambda data: data[: len(data) // 2]),
        ("INSERT INTO notes VALUES (:value)", lambda data: data.removesuffix(SYNC)),
        ("SELECT repeat(:value, 200) FROM generate_series(1, 100000)", lambda data: data),
    ],
    ids=["between statements", "half way through a message", "before the end of a batch", "while reading a result"],
)
def test_a_holder_that_is_cut_off_does_not_keep_the_lock_or_wait_for_ever(url, database, proxy, sql, keep):
    cut_off, failures = Postgres(proxy.url(url)), []
    cut_off.patience = 1
    proxy.cut_at(b"holder", keep)

    def hold():
        try:
            with cut_off.transaction(write=True) as session:
                session.execute(text(sql), {"value": "holder"})
        except StoreError as error:
            failures.append(str(error))

    holder = threading.Thread(target=hold)
    holder.start()
    assert proxy.tripped.wait(60)
    note(database, "waiter")
    holder.join()
    assert notes(url) == ["waiter"]
    assert "did not answer in time" in failures[0]


def test_a_holder_that_is_at_work_is_not_thrown_out(url, database):
    holding, done = threading.Event(), threading.Event()

    def work():
        with database.transaction(write=True) as session:
            holding.set()
            while not done.is_set():
                session.command("SELECT pg_sleep(0.1)")
            session.command("INSERT INTO notes VALUES ('holder')")

    holder = threading.Thread(target=work)
    holder.start()
    assert holding.wait(60)
    try:
        with pytest.raises(StoreError, match=r"holds the lock|did not answer"):
            note(database, "waiter")
    finally:
        done.set()
        holder.join()
    assert notes(url) == ["holder"]


def test_a_slow_holder_that_keeps_nobody_waiting_is_left_alone(url, database):
    with database.transaction(write=True) as session:
        time.sleep(STALL + 0.5)
        session.command("INSERT INTO notes VALUES ('slow')")
    assert notes(url) == ["slow"]


def test_connections_that_the_server_dropped_cost_no_transaction(url, database):
    with database.transaction(write=False), database.transaction(write=False), database.transaction(write=False):
        pass
    others = "FROM pg_stat_activity WHERE application_name = 'signerd' AND datname = current_database()"
    assert run(url, f"SELECT pg_terminate_backend(pid, 60000) {others}") == [True] * 3
    note(database, "after")
    assert notes(url) == ["after"]


@pytest.mark.parametrize("write", [True, False])
def test_spare_connections_that_the_network_forgot_cost_no_transaction(url, proxy, write):
    with closing(Postgres(proxy.url(url))) as database:
        with database.transaction(write=False), database.transaction(write=False), database.transaction(write=False):
            pass
        proxy.cut()
        proxy.mend()
        time.sleep(0.6)
        with database.transaction(write=write) as session:
            assert session.execute(text("SELECT count(*) FROM notes")).scalar() == 0


def test_connections_that_went_silent_in_use_cost_at_most_one_transaction_between_them(url, proxy):
    with closing(Postgres(proxy.url(url))) as database:
        with database.transaction(write=False), database.transaction(write=False):
            pass
        with pytest.raises(StoreError, match="did not answer in time"), give_up_after(2):
            proxy.cut_at(b"lost", lambda data: b"")
            note(database, "lost")
        proxy.mend()
        note(database, "after")
    assert notes(url) == ["after"]


def test_both_ends_probe_an_idle_connection_long_before_a_cloud_forgets_it(database):
    with database.transaction(write=False) as session:
        assert session.execute(text("SHOW tcp_keepalives_idle")).scalar() == "30"
        with socket.socket(fileno=os.dup(session.connection.connection.driver_connection.fileno())) as ours:
            assert ours.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
            assert ours.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 30


def test_one_deadline_covers_connecting_and_every_statement(url, proxy):
    with closing(Postgres(proxy.url(url))) as database:
        proxy.cut_at(b"marker", lambda data: data)
        with pytest.raises(StoreError, match="did not answer in time"), give_up_after(2):
            note(database, "marker")
        with pytest.raises(StoreError, match="did not answer in time"), give_up_after(0.2):
            note(database, "never connected")


def test_a_commit_whose_answer_is_lost_is_not_called_a_rollback_or_repeated(url, proxy):
    proxy.lose_commit_after(b"doubtful")
    with closing(Postgres(proxy.url(url))) as database, pytest.raises(StoreError, match="may or may not be recorded"):
        note(database, "doubtful")
    assert notes(url) == ["doubtful"]


def test_nothing_is_written_while_fsync_is_off_even_on_an_open_connection(postgres_server, url, database):
    note(database, "before")

    def refused():
        try:
            with database.transaction(write=True):
                return False
        except StoreError as error:
            return "fsync off" in str(error) and "Neon" in str(error)

    with setting(postgres_server, "fsync", "off"):
        wait_for(refused, "the connection to see the reload", 30)
    wait_for(lambda: not refused(), "the connection to see the reload", 30)


@pytest.mark.parametrize(("given", "used"), [("off", "on"), ("local", "on"), ("remote_apply", "remote_apply")])
def test_synchronous_commit_cannot_be_weakened_by_the_database_or_the_url(url, given, used):
    run(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET synchronous_commit = {given}")
    for each in (url, f"{url}?options=-c%20synchronous_commit%3D{given}"):
        with closing(Postgres(each)) as database, database.transaction(write=True) as session:
            assert session.execute(text("SHOW synchronous_commit")).scalar() == used


def test_a_read_only_server_is_refused_and_a_list_of_hosts_passes_over_a_dead_one(url):
    with closing(Postgres(url.replace("@", f"@127.0.0.1:{free_port()},"))) as database:
        note(database, "second host")
    run(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_read_only = on")
    with pytest.raises(StoreError, match="a primary that takes writes"), Postgres(url).transaction(write=False):
        pass


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://u:{}@HOST/none",
        "postgresql://u@HOST/none?password={}",
        "postgresql://u:p@{}@HOST/none",
        "postgresql://u:p/{}@HOST/none",
        "postgresql://u:{}/p@HOST/none",
        "postgresql://u:%zz{}@HOST/none",
        "postgresql://u:p#?{}@HOST/none",
        "postgresql://u:{}@HOST/none?sslmode=wrong",
        "postgresql://u:{}@[::1/none",
    ],
)
def test_no_error_shows_the_password(postgres_server, form):
    url = form.format("hunter2").replace("HOST", f"127.0.0.1:{postgres_server.port}")
    with pytest.raises(SignerdError) as caught, Postgres(url).transaction(write=False):
        pass
    error = caught.value
    while error:
        assert "hunter2" not in str(error)
        error = error.__cause__ or error.__context__
