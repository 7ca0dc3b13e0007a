"""What a device can fail with. Each error's text says what to do about it."""


class DeviceError(Exception):
    """The device did not do what was asked."""


class Rejected(DeviceError):
    """A person said no on the device."""


class WrongSignature(DeviceError):
    """The device's signature is not the sender's over the message that was sent."""


class Unsupported(DeviceError):
    """This kind of device never signs that kind of message."""


class Busy(DeviceError):
    """A person is reviewing something else on the device, and any command would spoil that review."""


class KeyNotReady(DeviceError):
    """The key is missing or unusable in a way that a new one may be, for up to its kind's NEW_KEY_LAG."""


class Unavailable(DeviceError):
    """The whole device is out of use, not just one key or one request."""


class WorkerLost(Unavailable):
    """The worker hung or died, so nobody knows what became of the call."""


class Crashed(WorkerLost):
    """The worker process died."""


class Misconfigured(Unavailable):
    """Its text names files, tokens or addresses of this host, so it is for the operator alone."""


class PinRejected(Misconfigured):
    """The token refused the PIN, or may have, so it is not tried again."""
