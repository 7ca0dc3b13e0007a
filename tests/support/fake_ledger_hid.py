"""Stands in for hidapi's `hid` module: speaks Ledger's 64-byte USB packets, and relays them to a FakeLedger."""

import json
import select
import socket
from pathlib import Path

_HEADER = b"\x01\x01\x05"  # channel and tag


def enumerate(vendor_id=0, product_id=0):
    """Like the real device, each Ledger also has a FIDO interface that takes no commands."""
    assert vendor_id in (0, 0x2C97)
    return [
        {"vendor_id": 0x2C97, "path": path, "interface_number": number, "usage_page": page}
        for port in json.loads(Path(__file__).with_name("devices.json").read_text())
        for number, page, path in ((0, 0xFFA0, str(port).encode()), (1, 0xF1D0, b"fido"))
    ]


class device:
    def open_path(self, path):
        if not path.isdigit():
            raise OSError("open failed")
        self._socket = socket.create_connection(("127.0.0.1", int(path)))
        self._blocking = True
        self._written, self._packets = [], []

    def set_nonblocking(self, on):
        self._blocking = not on

    def close(self):
        self._socket.close()

    def write(self, report):
        report = bytes(report)
        assert len(report) == 65
        assert report[:6] == b"\0" + _HEADER + len(self._written).to_bytes(2)
        self._written.append(report[6:])
        data = b"".join(self._written)
        size = int.from_bytes(data[:2])
        if len(data) >= 2 + size:
            self._written = []
            try:
                self._socket.sendall(size.to_bytes(4) + data[2 : 2 + size])
            except OSError:
                return -1
        return len(report)

    def read(self, size):
        if not self._packets and (self._blocking or select.select([self._socket], [], [], 0)[0]):
            header = self._socket.recv(4, socket.MSG_WAITALL)
            if not header:
                raise OSError("read error")
            answer = self._socket.recv(int.from_bytes(header) + 2, socket.MSG_WAITALL)
            data = len(answer).to_bytes(2) + answer
            self._packets = [
                (_HEADER + (start // 59).to_bytes(2) + data[start : start + 59]).ljust(64, b"\0")
                for start in range(0, len(data), 59)
            ]
        return list(self._packets.pop(0)) if self._packets else []
