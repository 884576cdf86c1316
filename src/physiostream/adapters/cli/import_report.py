"""Report what an import did, but only at its end, so that a reader such as `head` cannot cut the import short."""

import logging
from itertools import chain
from tempfile import SpooledTemporaryFile
from typing import Self

import msgspec

from physiostream.adapters.cli.options import Format
from physiostream.adapters.cli.output import show
from physiostream.adapters.cli.progress import Report
from physiostream.adapters.cli.sorted_files import SortedFiles
from physiostream.adapters.live.requests import Answer
from physiostream.adapters.offline.imports.batching import Answers, Tally

log = logging.getLogger(__name__)

_TALLY_COLUMNS = ("type", "subject", "new", "duplicate", "conflicting", "refused")
_REJECT_COLUMNS = ("type", "subject", "reason", "where", "message")


class ImportReport:
    """An import report collects each subject's counts and every reject. Use it in a `with` block."""

    def __enter__(self) -> Self:
        self.total = Tally(None)
        self._tallies: dict[str | None, Tally] = {}
        self._rejects = SpooledTemporaryFile(2**24)
        return self

    def __exit__(self, *_: object) -> None:
        self._rejects.close()

    def gather(self, read: SortedFiles, answers: Answers, report: Report) -> None:
        """Run the import by consuming `answers`, and count them together with the files' own rejects."""
        for reject in read.rejects():
            self._add(reject.subject, Answer(rejects=[reject]))
        done = 0
        for subject, answer in answers:
            self._add(subject, answer)
            report(done := done + answer.count + answer.duplicates + len(answer.rejects), read.sample_count)

    def show(self, style: Format, *, dry_run: bool) -> None:
        """Print the rejects and each subject's counts, and log the totals."""
        self._rejects.seek(0)
        rejects = map(msgspec.json.decode, self._rejects)
        tallies = sorted(self._tallies.values(), key=lambda tally: tally.subject or "")
        if style is Format.table:
            show(rejects, style, _REJECT_COLUMNS)
            show(tallies, style, _TALLY_COLUMNS)
        else:
            show(chain(rejects, tallies), style, _TALLY_COLUMNS + _REJECT_COLUMNS[2:])
        counts = ", ".join(f"{getattr(self.total, name)} {name}" for name in _TALLY_COLUMNS[2:])
        log.info("%s%s", counts, "; a dry run, so nothing was changed" if dry_run else "")

    def _add(self, subject: str | None, answer: Answer) -> None:
        self.total.add(answer)
        self._tallies.setdefault(subject, Tally(subject)).add(answer)
        self._rejects.writelines(msgspec.json.encode(reject) + b"\n" for reject in answer.rejects)
