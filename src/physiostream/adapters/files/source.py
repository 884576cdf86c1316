"""Open a file for reading, and hold the options that the user gave for it."""

import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TextIO

from physiostream.adapters.errors import UserError

_SNIFFED_BYTES = 2**16
# Exports are read by their structure, so a wrong guess among the 8-bit code pages spoils no number.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "cp1251", "latin_1"]


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """These options supply what a file does not say itself."""

    subject: str | None = None
    """This is the subject of a file that names none."""
    timezone: str | None = None
    """This is the IANA zone of times that have no offset."""
    date_order: str | None = None
    """This is "dmy" or "mdy", and decides dates that fit both."""
    placeholder_subject: str | None = None
    """A file that is only being checked gets this subject, if neither it nor `subject` names one."""

    def unnamed_subject(self, file: str) -> str:
        """Return the subject for a file that names none, or raise `UserError` if none was given."""
        if subject := self.subject or self.placeholder_subject:
            return subject
        raise UserError(f'{file} names no subject id; give --subject ID, or add a "subject" to each sample')


@dataclass
class Source:
    """A source is one input file, which can be read any number of times."""

    path: Path
    name: str
    """Messages call the file by this name."""
    skipped: Counter[str] = field(default_factory=Counter)
    """This counts the measurements that were left out, by kind."""
    position: int = 0
    """About this many of the file's bytes have been read."""

    @cached_property
    def head(self) -> bytes:
        """Return the file's first bytes, from which its format and encoding are guessed."""
        with self.path.open("rb") as file:
            head = file.read(_SNIFFED_BYTES)
            while _SNIFFED_BYTES <= len(head) < 2 * _SNIFFED_BYTES and head[-1] >= 0x80 and (more := file.read(4)):
                head += more  # do not stop inside a character
        return head

    @property
    def is_workbook(self) -> bool:
        """Return whether the file starts as a zip archive or an old Excel workbook does."""
        return self.head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))

    @cached_property
    def encoding(self) -> str:
        """Guess the encoding of the file's text."""
        from charset_normalizer import from_bytes

        matches = from_bytes(self.head, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False)
        fitting = [match.encoding for match in matches] or ["utf_8"]
        return "utf_8_sig" if "utf_8" in fitting else fitting[0]

    @property
    def opening(self) -> str:
        """Return the file's first bytes as text."""
        return self.head.decode(self.encoding, "replace")

    def text(self) -> TextIO:
        """Open the file as text. Bytes that cannot be decoded are replaced."""
        return self.path.open(encoding=self.encoding, errors="replace", newline="")

    def lines(self) -> Iterator[list[str]]:
        """Yield the file's lines, many at a time, and keep `position` up to date."""
        with self.text() as file:
            while some := file.readlines(_SNIFFED_BYTES):
                self.position = file.buffer.tell()
                yield some


@contextmanager
def opened(path: Path | str) -> Iterator[Source]:
    """Yield the file as a `Source`.

    Some files are read twice, so a pipe, or standard input as "-", is first copied to a private folder.
    """
    path = Path(path)
    name = "standard input" if str(path) == "-" else str(path)
    try:
        if str(path) != "-" and path.is_file():
            yield Source(path, name)
            return
        with TemporaryDirectory() as folder, sys.stdin.buffer if str(path) == "-" else path.open("rb") as pipe:
            copy = Path(folder, "input")
            with copy.open("wb") as file:
                shutil.copyfileobj(pipe, file)
            yield Source(copy, name)
    except OSError as error:
        raise UserError(f"cannot read {name}: {error.strerror or error}") from None
