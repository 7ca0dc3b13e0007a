"""Journal entries about devices."""

from signerd.core.store.entries import Entry


class DeviceAdded(Entry, kind="device.added"):
    device: str


class PinRetried(Entry, kind="device.pin_retried"):
    device: str
