"""Read and sort all files before any is used, so that a fault in the last one leaves nothing half done."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Self

import msgspec

from physiostream.adapters.cli.options import DateOrder
from physiostream.adapters.cli.progress import Report
from physiostream.adapters.files import ReadOptions, in_time_order, read_samples
from physiostream.monitor.events import Reject
from physiostream.monitor.samples.sample import Sample


class SortedFiles:
    """Entering this context reads every file to its end. `samples` then yields their samples in time order."""

    def __init__(
        self,
        files: Iterable[Path],
        subject: str | None,
        timezone: str | None,
        date_order: DateOrder | None,
        report: Report,
    ) -> None:
        self._items = read_samples(files, ReadOptions(subject, timezone, date_order), report)
        self.sample_count = self.reject_count = 0
        self.subjects: set[str] = set()

    def __enter__(self) -> Self:
        self._rejects = SpooledTemporaryFile(2**24)
        ordered = in_time_order(self._accepted())
        self.samples: Iterator[Sample] = chain(list(islice(ordered, 1)), ordered)
        return self

    def __exit__(self, *_: object) -> None:
        self._rejects.close()

    def rejects(self) -> Iterator[Reject]:
        """Return the rejects that reading found, in file order."""
        self._rejects.seek(0)
        return (msgspec.json.decode(line, type=Reject) for line in self._rejects)

    def _accepted(self) -> Iterator[Sample]:
        for item in self._items:
            if isinstance(item, Sample):
                self.sample_count += 1
                self.subjects.add(item.subject)
                yield item
            else:
                self.reject_count += 1
                self._rejects.write(msgspec.json.encode(item) + b"\n")
