"""What a daemon records of itself, of its devices and jobs, and of calls that it turned away."""

from signerd.core.store.entries import Entry


class DaemonStarted(Entry, kind="daemon.started"):
    daemon: str


class DaemonStopped(Entry, kind="daemon.stopped"):
    daemon: str


class _DeviceChange(Entry):
    device: str
    daemon: str
    message: str


class DeviceUp(_DeviceChange, kind="device.up"):
    pass


class DeviceDown(_DeviceChange, kind="device.down"):
    pass


class JobDown(Entry, kind="job.down"):
    job: str
    daemon: str
    message: str


class JobUp(Entry, kind="job.up"):
    job: str
    daemon: str


class CallsRefused(Entry, kind="calls.refused"):
    agent: str | None
    status: str
    count: int
