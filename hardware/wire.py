"""Frames between a device and its worker.

They are pickles: both ends are this package, run by one user, on a socket pair that nothing else can open.
"""

import pickle
from typing import Any

READY = 0  # the number on a worker's first frame; requests count from 1
CANCEL = "cancel"


def frame(content: object) -> bytes:
    body = pickle.dumps(content, pickle.HIGHEST_PROTOCOL)
    return len(body).to_bytes(4) + body


def take_frames(buffer: bytearray) -> list[Any]:
    """Removes every whole frame from the buffer, and returns their contents."""
    contents = []
    while len(buffer) >= 4 and len(buffer) >= (end := 4 + int.from_bytes(buffer[:4])):
        contents.append(pickle.loads(buffer[4:end]))
        del buffer[:end]
    return contents
