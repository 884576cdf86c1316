"""Events are what the engine reports besides readings. Every interface sends the same JSON for them."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

Record = dict[str, Any]
"""A JSON object: a sample as it was sent, or an event as it is sent."""

Severity = Literal["info", "warning", "urgent"]
Cause = Literal["repeat", "escalation", "snooze_ended"]
"""This list cannot grow, because the released client drops an alert whose `cause` it does not know."""
Reason = Literal["worse", "reminder", "still_firing", "unanswered"]
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "urgent")


class Reject(Struct, frozen=True, omit_defaults=True, tag="reject"):
    """Says why some input was refused. `reason` is for programs, and `message` for people."""

    subject: str | None
    reason: str
    message: str
    where: str | None = None
    """The place in a file or a batch, or the id that an acknowledgement named."""
    device: str = ""
    boot: str = ""
    seq: int | None = None
    signal: str = ""
    """The refused sample's signal, where it named a known one."""


class Revised(Struct, frozen=True, tag="revised", rename={"since": "from"}):
    """Says that late data replaced this subject's readings of this name, from this time on."""

    subject: str
    name: str
    since: datetime


class Alert(Struct, frozen=True, omit_defaults=True, tag="alert"):
    """Reports one change of an alert. `id` names the change, and `episode` stays the same from firing to resolved."""

    id: str
    episode: str
    subject: str
    rule: str
    state: Literal["firing", "resolved"]
    severity: Severity
    time: datetime
    message: str
    summary: str
    """The message without any measured value."""
    since: datetime
    """When the episode began."""
    source: str
    """The signal or reading that the rule watches."""
    value: float | None = None
    cause: Cause | None = None
    """Why a firing alert was sent again."""
    withdrawn: bool = False
    """Later data showed that this alert should not have fired."""
    past: bool = False
    """An urgent episode was over before the engine learned of it. This says nothing about the present."""
    reason: Reason | None = None
    """Why a firing alert was sent again, where that is none of the causes."""

    @property
    def why(self) -> Cause | Reason | None:
        """Its `cause` or its `reason`, which never come together."""
        return self.cause or self.reason

    @property
    def is_urgent_news(self) -> bool:
        """Whether it tells of an urgent episode, firing or past, and not merely that one has ended."""
        return self.past or (self.severity == "urgent" and self.state == "firing")


class Acknowledgement(Struct, frozen=True):
    """Names the change of an alert that a subscriber saw. Other fields are ignored, so the alert itself will do."""

    id: Annotated[str, Meta(pattern="^[!-~]+$", max_length=256)]


class Notice(Struct, frozen=True, tag="notice"):
    """Reports something that whoever runs the engine should know. One about the engine itself has no subject."""

    subject: str | None
    reason: Literal["unknown_subject", "quarantined", "uncertain_times", "wrong_clock"]
    message: str


Ranges = list[tuple[int, int]]
"""Sorted, separate ranges, with both ends included."""


class Receipt(Struct, frozen=True, tag="receipt"):
    """Says what became of each `seq` of one boot of one device."""

    subject: str
    device: str
    boot: str
    stored: Ranges
    refused: Ranges
    missing: Ranges


Event = Alert | Notice | Receipt | Reject | Revised
