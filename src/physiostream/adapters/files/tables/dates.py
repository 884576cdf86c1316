"""Parse dates and times as they are written, before any zone is applied."""

import re
import reprlib
import unicodedata
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo

from physiostream.monitor.samples.sample import RefusedError

_MONTH_NAMES = (
    "jan jän ene gen|feb fév fev|mar mär mrz mrt|apr avr abr|may mai mei mag maj|jun juin giu|jul juil lug"
    "|aug aoû ago|sep set|oct okt ott out|nov|dec dez déc dic"
)
_MONTHS = {name: month for month, names in enumerate(_MONTH_NAMES.split("|"), 1) for name in names.split()}
_CLOCK = r"""
    (?P<before>午前|午後|上午|下午|오전|오후)?\ ?
    (?P<hour>\d\d?)[:.h](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?
    (?:\ ?(?P<half>[ap])\.?\ ?m\.?)?
    \ ?(?P<zone>z|utc|gmt|(?:utc|gmt)?[-+]\d\d?(?::?\d\d)?)?
"""
CLOCK = re.compile(_CLOCK, re.VERBOSE | re.IGNORECASE)
_MOMENT = re.compile(
    rf"""
    (?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?
    (?P<a>\d{{4}}|\d\d?|[^\W\d]{{3,10}})[-/.\ 年]{{1,2}}
    (?P<b>\d\d?|[^\W\d]{{3,10}})[-/.,\ 月]{{1,2}}
    (?P<c>\d{{4}}|\d\d?)[.日]?
    (?:[t,_\ ]{{1,3}}{_CLOCK})?
    """,
    re.VERBOSE,
)
_OFFSET = re.compile(r"(?:z|utc|gmt)|(?:utc|gmt)?([-+])(\d\d?)(?::?(\d\d))?", re.IGNORECASE)
_NUMBER = re.compile(r"\d{1,16}(?:[.,]\d{1,20})?")
_COMPACT = re.compile(r"(20\d{6})(?:t?(\d{6}(?:z|[-+]\d{4})?))?")
_ROUNDED = re.compile(r"\d[.,](\d{1,20})e\+?(\d\d?)")
_SERIAL_BEFORE_CLOCK = re.compile(r"\d{5}(?= )")
_SERIAL_ZERO = date(1899, 12, 30)
_SERIALS = range(36_526, 73_051)  # a spreadsheet's day numbers for 2000 to 2099


def parse(text: str, order: str | None) -> datetime | date | float:
    """Parse a date and time, a date, or a Unix time. `order` is used only where `day_and_month` finds a pair.

    >>> str(parse("1/2/27 9:05 PM", "mdy")), str(parse("46389.5", None))
    ('2027-01-02 21:05:00', '2027-01-02 12:00:00')
    """
    if len(text) > 15 and text[4] == "-" == text[7] and text[13] == ":":
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    plain = _plain(text)
    if (serial := _SERIAL_BEFORE_CLOCK.match(plain)) and int(serial[0]) in _SERIALS:
        plain = f"{_SERIAL_ZERO + timedelta(days=int(serial[0]))}{plain[serial.end() :]}"
    try:
        found = _MOMENT.fullmatch(plain)
        return _moment(found, order) if found else _number(plain)
    except (ValueError, KeyError):
        raise RefusedError("bad_time", _error_message(text)) from None


def looks_like_date(text: str) -> bool:
    """Return whether `text` has the form of a date, with or without a time of day."""
    return _MOMENT.fullmatch(_plain(text)) is not None


def day_and_month(text: str) -> tuple[int, int] | None:
    """Return the first two numbers of a date that ends in its year, or None for any other text."""
    found = _MOMENT.fullmatch(_plain(text))
    return (int(found["a"]), int(found["b"])) if found and _needs_order(found) else None


def offset(text: str) -> tzinfo | None:
    """Parse an offset such as "Z", "+01:00" or "UTC-5". Return None for any other text."""
    found = _OFFSET.fullmatch(text)
    if found is None or found[1] is None:
        return UTC if found else None
    return timezone(timedelta(hours=int(found[2]), minutes=int(found[3] or 0)) * int(f"{found[1]}1"))


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text[:80]).lower().split())


def _needs_order(found: re.Match[str]) -> bool:
    return len(found["a"]) < 3 and found["b"].isdigit()


def _moment(found: re.Match[str], order: str | None) -> datetime | date:
    a, b, c = found.group("a", "b", "c")
    if a.isdigit() and len(a) == 4:
        year, month, day = a, b, c
    elif not a.isdigit() or (_needs_order(found) and order == "mdy"):
        month, day, year = a, b, c
    else:
        day, month, year = a, b, c
    if len(year) == 1:
        raise ValueError
    full_year = int(year) if len(year) == 4 else int(year) + (2000 if int(year) < 69 else 1900)
    number = int(month) if month.isdigit() else _MONTHS.get(month[:4]) or _MONTHS[month[:3]]
    if found["hour"] is None:
        return date(full_year, number, int(day))
    hour = int(found["hour"])
    if half := found["half"] or found["before"]:
        afternoon = half in ("p", "午後", "下午", "오후")
        if hour > 23 or (hour > 12 and not afternoon):
            raise ValueError
        hour = hour % 12 + 12 * afternoon
    clock = hour, int(found["minute"]), int(found["second"] or 0), int((found["fraction"] or "").ljust(6, "0")[:6])
    return datetime(full_year, number, int(day), *clock, tzinfo=offset(found["zone"] or ""))


def _number(text: str) -> datetime | date | float:
    if compact := _COMPACT.fullmatch(text):
        day, clock = compact.groups()
        return datetime.fromisoformat(f"{day}T{clock.upper()}") if clock else date.fromisoformat(day)
    if not _NUMBER.fullmatch(text) and not (_ROUNDED.fullmatch(text) and not _lost_digits(text)):
        raise ValueError
    number = float(text.replace(",", "."))
    if int(number) not in _SERIALS:
        return number
    if text.isdigit():
        return _SERIAL_ZERO + timedelta(days=number)
    return datetime.combine(_SERIAL_ZERO, datetime.min.time()) + timedelta(seconds=round(number * 86_400))


def _lost_digits(text: str) -> bool:
    found = _ROUNDED.fullmatch(text.lower())
    return found is not None and len(found[1]) < 9


def _error_message(text: str) -> str:
    if not text:
        return "the time is missing"
    if _lost_digits(text):
        return f"time {text} lost its last digits in a spreadsheet; read the original file"
    # Digits only: text in the wrong column may be somebody's name.
    shown = (
        f"time {reprlib.repr(text)}" if not re.search(r"[^\W\d]{4}", text) and re.search(r"\d", text) else "the time"
    )
    return f"{shown} is not a date and time; write it like 2027-01-31 09:00, with an offset if it has a zone"
