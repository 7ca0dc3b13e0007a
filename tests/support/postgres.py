"""A real PostgreSQL server of the test's own, in a temporary folder."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psycopg

from tests.support.tools import free_port, tool, wait_for


class Postgres:
    """Use as a context manager. `settings` are the server's: `Postgres(max_connections=200)`."""

    def __init__(self, **settings):
        self.port = free_port()
        self._settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": "", **settings}
        self._numbers = itertools.count(1)
        self._process = None

    def __enter__(self):
        # PostgreSQL refuses to run as root, and pytest's own folders are closed to other users.
        self._folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        self._as_owner = []
        if os.geteuid() == 0:
            shutil.chown(self._folder, "nobody")
            # Popen's own `user` needs a full fork, which gRPC's fork handlers abort while calls are under way.
            self._as_owner = [tool("setpriv"), "--reuid=nobody"]
        try:
            self._make_data()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    @property
    def pid(self):
        return self._process.pid

    def new_database(self, copy_of=None):
        """The URL of a new database, which is empty unless it is a copy of the one at that URL."""
        name = f"test_{next(self._numbers)}"
        self._execute(f"CREATE DATABASE {name} TEMPLATE {(copy_of or 'template1').rpartition('/')[2]}")
        return self.url(name)

    def drop_database(self, url):
        """Removing hundreds of them from the disk at the end would take most of a minute."""
        self._execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def _execute(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def start(self):
        """Returns once it takes connections, on the same port as before."""
        if self._process is None:
            settings = [f"--{name}={value}" for name, value in self._settings.items()]
            with (self._folder / "log").open("w") as log:
                self._process = subprocess.Popen(
                    [*self._as_owner, tool("postgres"), "-D", "data", *settings],
                    stdout=log,
                    stderr=log,
                    cwd=self._folder,
                )
        wait_for(self._ready, "PostgreSQL")

    def stop(self):
        """Stops as in a crash: connections are cut, and the next start recovers from the log."""
        if self._process is not None:
            self.resume()
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()
            self._process = None

    def restart(self):
        self.stop()
        self.start()

    def pause(self):
        """Hangs the server: connections stay open and nothing answers."""
        self._signal_all(signal.SIGSTOP)

    def resume(self):
        self._signal_all(signal.SIGCONT)

    def _make_data(self):
        options = "-D", "data", "-U", "signerd", "-A", "trust", "-E", "UTF8", "--no-locale", "-N"
        self._run_as_owner(tool("initdb"), *options)

    def _run_as_owner(self, *command):
        subprocess.run([*self._as_owner, *command], check=True, stdout=subprocess.DEVNULL, cwd=self._folder)

    def _signal_all(self, number):
        # Each backend has a process group of its own. The parent goes first, so that a pause misses no new child.
        self._process.send_signal(number)
        children = subprocess.run([tool("pgrep"), "-P", str(self._process.pid)], capture_output=True).stdout
        for pid in children.split():
            with suppress(ProcessLookupError):
                os.kill(int(pid), number)

    def url(self, database):
        return f"postgresql://signerd@127.0.0.1:{self.port}/{database}"

    def _ready(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        try:
            psycopg.connect(self.url("postgres"), connect_timeout=10).close()
        except psycopg.OperationalError:
            return False
        return True
