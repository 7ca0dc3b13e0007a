"""An archive's file: JSON Lines, compressed with gzip, and perhaps encrypted with age."""

import gzip
import hashlib
import json
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

import pyrage

from signerd.backup import encryption
from signerd.errors import SignerdError

FORMAT = 1
SUFFIXES = ".jsonl.gz", ".jsonl.gz.age", ".jsonl"  # the last as gunzip leaves it
ENTRY = "hash"  # the first key of a line that is an entry of the chain
_LONGEST_LINE = 2**29  # a purchase has a payment for each try while its device was down
_GZIP = b"\x1f\x8b"


class Unreadable(SignerdError):
    pass


def line(kind: str, record: object) -> str:
    return json.dumps({kind: record}, separators=(",", ":")) + "\n"


def kind_of(text: str) -> str:
    return text[2 : text.find('"', 2)]


def record_in(text: str) -> Any:
    return json.loads(text)[kind_of(text)]


def find(folders: Iterable[Path], name: str) -> Path | None:
    paths = (folder / f"{name}{suffix}" for folder in folders for suffix in SUFFIXES)
    return next((path for path in paths if path.is_file()), None)


def workfile(draft: Path, is_encrypted: bool, scratch: Path) -> BinaryIO:
    """What `write` leaves the plain file in. If that is not the draft, it is in `scratch` and never has a name."""
    return cast(BinaryIO, tempfile.TemporaryFile(dir=scratch) if is_encrypted else draft.open("r+b"))


def write(file: BinaryIO, draft: Path, lines: Iterable[str], recipients: Sequence[Any]) -> str:
    """Returns the digest of the text.

    This host has no recipient's key. So the draft is also encrypted to one that is forgotten once it has decrypted it.
    """
    digest = hashlib.sha256()
    with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as packed:
        for text in lines:
            digest.update(data := text.encode())
            packed.write(data)
    file.flush()
    if recipients:
        own = pyrage.x25519.Identity.generate()
        encryption.encrypt(file, draft, [*recipients, own.to_public()])
        file.seek(0)
        file.truncate()
        encryption.decrypt_with(draft, file, [own], "its own key")
    return digest.hexdigest()


@contextmanager
def opened(path: Path, identity: Path | None) -> Iterator[IO[bytes]]:
    try:
        if not encryption.is_encrypted(path):
            with path.open("rb") as plain:
                yield plain
            return
        with tempfile.TemporaryFile() as file:
            encryption.decrypt(path, cast(BinaryIO, file), identity)
            yield file
    except OSError as error:
        raise SignerdError(f"{path} cannot be read: {error.strerror}.") from error


def read(file: IO[bytes]) -> Iterator[str]:
    """Each line as it was written."""
    file.seek(0)
    is_packed = file.read(len(_GZIP)) == _GZIP
    file.seek(0)
    source = gzip.GzipFile(fileobj=file, mode="rb") if is_packed else file
    try:
        while data := source.readline(_LONGEST_LINE):
            if len(data) == _LONGEST_LINE:
                raise Unreadable(f"a line is longer than {_LONGEST_LINE // 2**20} MB")
            yield data.decode()
    except (gzip.BadGzipFile, EOFError, zlib.error, UnicodeDecodeError) as error:
        raise Unreadable("it is damaged or cut short") from error
