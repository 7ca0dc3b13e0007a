"""An event loop that runs only when told to, has no threads, and keeps its own time."""

import asyncio
from collections import deque


class SteppedLoop(asyncio.AbstractEventLoop):
    def __init__(self):
        self.tasks = []
        self._ready, self._timers, self._now = deque(), [], 0.0

    def run(self, first=None):
        """Calls `first` inside the loop, then runs until every task waits for something."""
        asyncio._set_running_loop(self)
        try:
            result = first() if first else None
            while self._ready:
                if not (handle := self._ready.popleft()).cancelled():
                    handle._run()
            return result
        finally:
            asyncio._set_running_loop(None)

    @property
    def is_busy(self):
        self.tasks = [task for task in self.tasks if not task.done()]
        return bool(self.tasks)

    def fire_timers(self):
        self._now = max((timer.when() for timer in self._timers), default=self._now)
        self._ready += sorted(self._timers, key=asyncio.TimerHandle.when)
        self._timers = []
        self.run()

    def abandon(self):
        while self.is_busy:
            for task in self.tasks:
                task.cancel()
            self.run()

    def time(self):
        return self._now

    def call_soon(self, callback, *arguments, context=None):
        self._ready.append(asyncio.Handle(callback, arguments, self, context))
        return self._ready[-1]

    call_soon_threadsafe = call_soon

    def call_at(self, when, callback, *arguments, context=None):
        self._timers.append(asyncio.TimerHandle(when, callback, arguments, self, context))
        return self._timers[-1]

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self._now + delay, callback, *arguments, context=context)

    def run_in_executor(self, executor, work, *arguments):
        future = self.create_future()
        try:
            future.set_result(work(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options):
        self.tasks.append(asyncio.Task(coroutine, loop=self, **options))
        return self.tasks[-1]

    def call_exception_handler(self, context):
        if "handle" in context:
            raise context["exception"]

    def get_debug(self):
        return False

    def is_closed(self):
        return False

    def _timer_handle_cancelled(self, handle):
        pass
