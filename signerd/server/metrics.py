"""Prometheus metrics."""

from signerd.gate.gate import Gate
from signerd.gate.request import Answer, Request
from signerd.home import Home
from signerd.server.throttle import Throttle


class Metrics:
    def __init__(self, home: Home, gate: Gate, throttle: Throttle) -> None:
        pass

    def count(self, request: Request, answer: Answer) -> None:
        pass

    def close(self) -> None:
        pass
