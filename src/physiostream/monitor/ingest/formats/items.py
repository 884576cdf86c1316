"""These types and checks are shared by the formats."""

import re
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec

from physiostream.monitor.events import Record
from physiostream.monitor.samples.sample import RefusedError

Item = Record | RefusedError | None
"""One measurement: its record, why it is refused, or None for one that we do not use."""

Owned = tuple[str | None, Item]
"""An item, after the person that its document names."""

Shape = TypeVar("Shape")

_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class Untimed(dict[str, Any]):
    """This is a record whose time counts from its message's arrival, so it does not tell one sample from another."""


def shaped(document: object, shape: type[Shape], what: str) -> Shape:
    """Convert a document to `shape`, or raise a `RefusedError` that says that it is not `what`."""
    try:
        return msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        raise RefusedError("malformed", f"this is not {what}: {str(error)[:200]}") from None


def with_clock(time: str) -> str:
    """Return an RFC 3339 time, taking a date alone as the start of that day in UTC."""
    return f"{time}T00:00:00Z" if _DATE.fullmatch(time) else time


def of_one_person(owned: Iterable[Owned]) -> list[Item]:
    """Return the items, or refuse them all if they are about several people: a topic names only one."""
    owned = list(owned)
    people = {person for person, item in owned if person and isinstance(item, dict)}
    if len(people) > 1:
        raise RefusedError("bad_subject", f"the payload is about {len(people)} people; send each to their own topic")
    return [item for _, item in owned]
