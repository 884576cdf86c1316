"""One file that is being read, and what the user said about it."""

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
    subject: str | None = None
    """The subject, where a file names none."""
    timezone: str | None = None
    """The IANA zone of times that have no offset."""
    date_order: str | None = None
    """Either "dmy" or "mdy", for dates that fit both."""
    stand_in: str | None = None
    """For a file that is only being checked: the subject where neither it nor `subject` names one."""

    def unnamed_subject(self, file: str) -> str:
        if subject := self.subject or self.stand_in:
            return subject
        raise UserError(f'{file} names no subject id; give --subject ID, or add a "subject" to each sample')


@dataclass
class Source:
    path: Path
    name: str
    """What messages call it."""
    skipped: Counter[str] = field(default_factory=Counter)
    """How many measurements were left out, by kind."""
    position: int = 0
    """About how many of its bytes have been read."""

    @cached_property
    def head(self) -> bytes:
        with self.path.open("rb") as file:
            head = file.read(_SNIFFED_BYTES)
            while _SNIFFED_BYTES <= len(head) < 2 * _SNIFFED_BYTES and head[-1] >= 0x80 and (more := file.read(4)):
                head += more  # do not stop inside a character
        return head

    @property
    def is_workbook(self) -> bool:
        return self.head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))

    @cached_property
    def encoding(self) -> str:
        from charset_normalizer import from_bytes

        matches = from_bytes(self.head, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False)
        fitting = [match.encoding for match in matches] or ["utf_8"]
        return "utf_8_sig" if "utf_8" in fitting else fitting[0]

    @property
    def opening(self) -> str:
        return self.head.decode(self.encoding, "replace")

    def text(self) -> TextIO:
        return self.path.open(encoding=self.encoding, errors="replace", newline="")

    def lines(self) -> Iterator[list[str]]:
        """The text's lines, many at a time."""
        with self.text() as file:
            while some := file.readlines(_SNIFFED_BYTES):
                self.position = file.buffer.tell()
                yield some


@contextmanager
def opened(path: Path | str) -> Iterator[Source]:
    """Some files are read twice, so a pipe, or standard input as "-", is first copied to a private folder."""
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
