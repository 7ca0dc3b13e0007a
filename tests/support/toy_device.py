"""A whole kind of device in one file: keys are files in a folder."""

from dataclasses import dataclass
from pathlib import Path

from coincurve import PrivateKey

from hardware.backend import Backend, DeviceState, Key
from hardware.signature import address_of
from hardware.specs import Option, Spec


@dataclass(frozen=True, kw_only=True)
class ToySpec(Spec):
    KIND = FIRST_NAME = "toy"
    OPTIONS = (Option("toy", "PATH", "A folder of keys."),)
    BACKEND = "tests.support.toy_device:Toy"

    toy: Path


class Toy(Backend):
    def __init__(self, spec, abandoned):
        self._folder = spec.toy

    def check(self):
        return DeviceState(True, f"a toy with {len(list(self._folder.iterdir()))} keys")

    def sign(self, key, message):
        return self._private(key).sign_recoverable(message.digest(), hasher=None)[:64]

    def create_key(self, label, taken):
        (self._folder / label).write_bytes(PrivateKey().secret)
        return label

    def find_key(self, selector):
        return selector

    def examine(self, key):
        return Key(key, address_of(self._private(key).public_key.format(compressed=False)), "is a file")

    def discard_key(self, key):
        (self._folder / key).unlink()

    def _private(self, key):
        return PrivateKey((self._folder / key).read_bytes())
