"""The MQTT topics. This is the only module that spells them."""

from typing import NamedTuple

EVENT_LEVELS = {
    "reading": "out",
    "alert": "alerts",
    "recent": "recent",
    "reject": "rejects",
    "receipt": "receipts",
    "revised": "revisions",
    "notice": "notices",
}
"""By an event's `type`, the level of its topic that follows the prefix."""


class InputTopic(NamedTuple):
    """What an input topic says about its message."""

    subject: str
    """It has not been checked yet."""
    standard: str
    """The name of a standard format such as "fhir", or nothing for our own JSON."""


class Topics:
    """Builds and reads the topics under one prefix. Any level that is passed in may be an MQTT wildcard.

    >>> topics = Topics("physio")
    >>> topics.event("alert", "p01", "glucose_low"), topics.samples("p01", "fhir")
    ('physio/alerts/p01/glucose_low', 'physio/in/p01/fhir')
    >>> topics.parse_input("physio/in/p01/fhir")
    InputTopic(subject='p01', standard='fhir')
    """

    def __init__(self, prefix: str) -> None:
        self.root = f"{prefix}/" if prefix else ""
        """What every topic starts with. Without a prefix, the topics are relative to it."""
        self.input = f"{self.root}in"
        self.status = f"{self.root}status"
        self.subscriptions = f"{self.root}notify"
        """A subscription's own topic may lie under this one."""
        self.under_ack = f"{self.root}ack/"
        """What an acknowledgement's topic starts with. It is not under `input`, where devices may write."""
        self._under_input = f"{self.input}/"

    def samples(self, subject: str, standard: str = "") -> str:
        """Return the topic on which a subject's samples arrive, in our own JSON or in a `standard` format."""
        return f"{self.input}/{subject}/{standard}" if standard else f"{self.input}/{subject}"

    def ack(self, subject: str) -> str:
        """Return the topic on which subscribers acknowledge a subject's alerts."""
        return f"{self.under_ack}{subject}"

    def event(self, kind: str, subject: str, name: str = "") -> str:
        """Return the topic for events of this `type`. Readings and alerts add the `name` of the reading or rule."""
        topic = f"{self.root}{EVENT_LEVELS[kind]}/{subject}"
        return f"{topic}/{name}" if name else topic

    def parse_input(self, topic: str) -> InputTopic | None:
        """Return what an input topic names, or None for any other topic."""
        if not topic.startswith(self._under_input):
            return None
        subject, _, standard = topic.removeprefix(self._under_input).partition("/")
        return InputTopic(subject, standard)

    def parse_ack(self, topic: str) -> str | None:
        """Return the unchecked subject that an acknowledgement's topic names, or None for any other topic."""
        return topic.removeprefix(self.under_ack) if topic.startswith(self.under_ack) else None


RELATIVE = Topics("")
"""Topics without their prefix, for whoever does not know it yet."""
