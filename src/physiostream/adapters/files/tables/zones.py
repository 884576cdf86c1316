"""Turn a file's written times into instants, by deciding the order of day and month, the zone and the repeated hour."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, tzinfo
from functools import cached_property
from itertools import islice, pairwise
from typing import NamedTuple

from physiostream.adapters.files.source import ReadOptions
from physiostream.adapters.files.tables import dates
from physiostream.adapters.files.tables.cells import TypedCell
from physiostream.adapters.files.tables.numbers import AmbiguousError
from physiostream.monitor.samples.details.profile import time_zone
from physiostream.monitor.samples.sample import RefusedError

_ORDER_NAMES = {"dmy": "day-first", "mdy": "month-first"}


class WrittenTime(NamedTuple):
    """This is a time as one row writes it, with what is needed to interpret it."""

    row: int
    text: str
    zone: str = ""
    """This is the row's own zone or offset, where the table has such a column."""
    person: Hashable = None
    stream: Hashable = None
    """This says which of the person's series the row is in. Each series is in order, even if the file is not."""


class TimeReader:
    """This reads one table's times. `times` yields them all, and is called only if one cannot be read alone."""

    def __init__(self, times: Callable[[], Iterator[WrittenTime]], options: ReadOptions) -> None:
        self._times = times
        self._options = options

    def read(self, written: WrittenTime) -> datetime | float:
        """Return a row's time. Raise `RefusedError` if the row is at fault, or `AmbiguousError` if the table is."""
        moment = self._parse(written.text)
        if isinstance(moment, float) or (isinstance(moment, datetime) and moment.tzinfo):
            return moment
        zone = self._zone(written)
        if not isinstance(moment, datetime):
            return datetime.combine(moment, time(), zone or UTC)
        if zone is None:
            if self._has_offsets:  # then this row is at fault, and not the command
                return moment
            raise AmbiguousError("the times are local; give their zone, such as --timezone Europe/Paris")
        first, second = _passes(moment, zone)
        if first.utcoffset() == second.utcoffset():
            return first
        if first.timestamp() > second.timestamp():
            raise RefusedError(
                "bad_time", f"{moment} never happened in {zone}: the clocks went forward. Is that the zone?"
            )
        if written.row not in self._folds:
            message = f"{moment} happened twice in {zone}, and the order of the rows does not say which this is"
            raise RefusedError("ambiguous_time", f"{message}; add its offset")
        return second if self._folds[written.row] else first

    def _parse(self, text: str) -> datetime | date | float:
        ends_in_year = text[4:5] != "-" or not text[:4].isdigit()
        return dates.parse(text, self._order if ends_in_year and dates.day_and_month(text) else None)

    def _zone(self, written: WrittenTime) -> tzinfo | None:
        name = written.zone or self._options.timezone
        try:
            return (dates.offset(name) or time_zone(name)) if name else None
        except ValueError as error:
            raise RefusedError("bad_time", str(error)[:200]) from None

    @cached_property
    def _has_offsets(self) -> bool:
        """Return whether most of the first times have an offset or are Unix times."""
        moments = []
        for written in islice(self._times(), 1000):
            with suppress(RefusedError):
                moments.append(self._parse(written.text))
        return 2 * sum(isinstance(m, float) or bool(getattr(m, "tzinfo", None)) for m in moments) >= len(moments)

    @cached_property
    def _order(self) -> str:
        """Return "dmy" or "mdy", going by the dates that fit only one order and by the user's option."""
        proofs: dict[str, int] = {}
        converted_days, fits_both, previous = set(), False, None
        for written in self._times():
            if type(written.text) is TypedCell and dates.looks_like_date(written.text):
                converted_days.add(int(written.text[8:10]))
            elif written.text[:12] != previous and (pair := dates.day_and_month(written.text)):
                previous = written.text[:12]
                if min(pair) <= 12 < max(pair) <= 31:
                    proofs.setdefault("dmy" if pair[0] > 12 else "mdy", written.row)
                fits_both = fits_both or (max(pair) <= 12 and pair[0] != pair[1])
        if converted_days and max(converted_days) <= 12 and not fits_both:
            raise AmbiguousError(
                "a spreadsheet turned only some of the dates into date cells, and may have swapped their day and month;"
                " read the original file"
            )
        return _choose_order(proofs, fits_both, self._options.date_order)

    @cached_property
    def _folds(self) -> dict[int, bool]:
        """Return whether each row in a repeated hour is in its second pass, where the order of the rows shows it."""
        people: dict[Hashable, _Series] = defaultdict(_Series)
        streams: dict[Hashable, _Series] = defaultdict(_Series)
        for written in self._times():
            with suppress(RefusedError):
                moment, zone = self._parse(written.text), self._zone(written)
                if isinstance(moment, datetime) and moment.tzinfo is None and zone:
                    first, second = _passes(moment, zone)
                    repeated = first.timestamp() < second.timestamp()
                    people[written.person].add(written.row, moment, repeated)
                    streams[written.person, written.stream].add(written.row, moment, repeated)
        folds: dict[int, bool] = {}
        for series in people.values():  # a lone meal is placed by the glucose around it
            folds.update(series.folds(shares_times=True))
        for series in streams.values():
            folds.update(series.folds(shares_times=False))
        return folds


def _passes(moment: datetime, zone: tzinfo) -> tuple[datetime, datetime]:
    return moment.replace(tzinfo=zone), moment.replace(tzinfo=zone, fold=1)


def _choose_order(proofs: dict[str, int], fits_both: bool, given: str | None) -> str:
    shown = " and ".join(f"row {row} is {_ORDER_NAMES[order]}" for order, row in proofs.items())
    if given and proofs and given not in proofs:
        raise AmbiguousError(f"the date order is given as {given}, but {shown}")
    if given:
        return given
    if len(proofs) == 2:
        raise AmbiguousError(f"{shown}; mend the dates, or give --date-order dmy or mdy")
    if not proofs and fits_both:
        raise AmbiguousError("the dates fit both day-first and month-first; give --date-order dmy or mdy")
    return next(iter(proofs), "dmy")  # with no proof, every date reads the same both ways


@dataclass(slots=True)
class _Series:
    """This follows the local times of one series in file order, and keeps only those in a repeated hour."""

    last: datetime | None = None
    rises: int = 0
    falls: int = 0
    runs: list[list[tuple[int, datetime]]] = field(default_factory=list)
    in_run: bool = False

    def add(self, row: int, moment: datetime, repeated: bool) -> None:
        if self.last is not None:
            self.rises += moment > self.last
            self.falls += moment < self.last
        if repeated:
            if not self.in_run or self.last is None or abs(moment - self.last).days:
                self.runs.append([])
            self.runs[-1].append((row, moment))
        self.last, self.in_run = moment, repeated

    def folds(self, shares_times: bool) -> Iterator[tuple[int, bool]]:
        """Yield each kept row and whether it is in the second pass, which starts at the one step back in its times."""
        against, along = sorted((self.rises, self.falls))
        if against == along or against > max(len(self.runs), along // 5):  # the rows are in no order
            return
        for run in self.runs:
            rows = run if self.rises > self.falls else run[::-1]
            steps = list(enumerate(pairwise(moment for _, moment in rows), 1))
            turns = [index for index, (before, after) in steps if after < before]
            if not turns and not shares_times:
                turns = [index for index, (before, after) in steps if after == before]
            if len(turns) == 1:
                yield from ((row, index >= turns[0]) for index, (row, _) in enumerate(rows))
