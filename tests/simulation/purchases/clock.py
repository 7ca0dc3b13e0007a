"""Virtual time: one event loop that leaps to its next timer, for every process of a run."""

import asyncio
import contextvars
import sys
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

from tests.simulation.world import START

_HOST = contextvars.ContextVar("host", default=None)
this_host = _HOST.get


class Host:
    """A process, which can die in the middle of anything."""

    def __init__(self, name):
        self.name, self.alive, self.tasks = name, True, {}

    def start(self, coroutine):
        context = contextvars.Context()
        context.run(_HOST.set, self)
        return asyncio.get_running_loop().create_task(coroutine, context=context)

    def kill(self):
        """Its tasks unwind, but whatever carries their words elsewhere must first ask `check_alive`."""
        self.alive = False
        for task in self.tasks:
            task.cancel()

    def check_alive(self):
        if not self.alive:
            raise asyncio.CancelledError


class VirtualLoop(asyncio.BaseEventLoop):
    def __init__(self, on_time):
        """`on_time` hears each new time, in Unix milliseconds."""
        super().__init__()
        self._elapsed, self._on_time, self._selector = 0.0, on_time, self
        self._clock_resolution = 1e-6
        self.errors = []

    @property
    def now(self):
        return START + round(self._elapsed * 1000)

    def time(self):
        return self._elapsed

    def select(self, timeout):
        assert timeout is not None, "Every task waits for another."
        self._elapsed += timeout
        self._on_time(self.now)

    def create_task(self, coroutine, *, context=None, **options):
        task = super().create_task(coroutine, context=context, **options)
        if host := context.get(_HOST) if context else _HOST.get():
            host.tasks[task] = None
            task.add_done_callback(host.tasks.pop)
            if not host.alive:
                self.call_soon(task.cancel)
        return task

    def call_at(self, when, callback, *arguments, context=None):
        host = _HOST.get()

        def unless_dead():
            if not host or host.alive:
                callback(*arguments)

        return super().call_at(when, unless_dead, context=context)

    def run_in_executor(self, executor, work, *arguments):
        future = self.create_future()
        try:
            future.set_result(work(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future

    def call_exception_handler(self, context):
        if "handle" in context:
            self.errors.append(context["exception"])

    def finish(self):
        while tasks := asyncio.all_tasks(self):
            for task in tasks:
                task.cancel()
            self.run_until_complete(asyncio.sleep(0))
        self.close()

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass


@contextmanager
def in_virtual_time(loop):
    """Gives the daemon's and the client's modules the loop's clocks, and leaves everybody else's alone."""
    steady = dict.fromkeys(("monotonic", "perf_counter", "thread_time"), loop.time)
    wall = {"time": lambda: loop.now / 1000, "time_ns": lambda: loop.now * 10**6}
    virtual = SimpleNamespace(**vars(time) | steady | wall)
    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name.startswith("signerd") and vars(module).get("time") is time:
                stack.enter_context(mock.patch.object(module, "time", virtual))
        yield
