"""gRPC's health and reflection services, on the agents' port and within each caller's share."""

from collections.abc import AsyncIterator
from typing import Any

from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from signerd.api.service import SERVICE
from signerd.daemon.health import Health
from signerd.errors import NotFound
from signerd.port.calls import Call, Method, Port

_HEALTH = health_pb2.DESCRIPTOR.services_by_name["Health"].full_name
_Asked = health_pb2.HealthCheckRequest
_Status = health_pb2.HealthCheckResponse


def add(port: Port, health: Health) -> None:
    reflector: Any = reflection.aio.ReflectionServicer([SERVICE, _HEALTH, reflection.SERVICE_NAME])

    def status(asked: _Asked) -> _Status:
        if asked.service not in ("", SERVICE):
            return _Status(status=_Status.SERVICE_UNKNOWN)
        return _Status(status=_Status.NOT_SERVING if health.faults() else _Status.SERVING)

    async def check(asked: _Asked, _: Call) -> _Status:
        if (answer := status(asked)).status == _Status.SERVICE_UNKNOWN:
            raise NotFound(f"The one service here is {SERVICE}.")
        return answer

    async def watch(asked: _Asked, call: Call) -> None:
        sent = None
        while True:
            change = health.next_change()
            if (now := status(asked)) != sent:
                await call.send(sent := now)
            if "stopping" in health.faults():
                return  # or the daemon would wait for this call to end
            await change.wait()

    async def reflect(asked: reflection_pb2.ServerReflectionRequest, call: Call) -> None:
        async def alone() -> AsyncIterator[reflection_pb2.ServerReflectionRequest]:
            yield asked

        async for answer in reflector.ServerReflectionInfo(alone(), None):
            await call.send(answer)

    port.add(_HEALTH, {"Check": Method(_Asked, check), "Watch": Method(_Asked, watch)})
    conversation = Method(reflection_pb2.ServerReflectionRequest, reflect, converses=True)
    port.add(reflection.SERVICE_NAME, {"ServerReflectionInfo": conversation})
