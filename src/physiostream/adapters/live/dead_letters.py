"""Messages on which the engine's own code failed. They are acknowledged, so the store keeps them for the next start."""

import hashlib
import json
from collections import defaultdict
from typing import Any

from msgspec import Struct

from physiostream.adapters.live.processor import Processor
from physiostream.adapters.live.transport import Incoming
from physiostream.monitor.events import Reject
from physiostream.monitor.ingest.formats.mapping import mapped_items
from physiostream.monitor.ingest.roster import erasures
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.samples.sample import checked_subject
from physiostream.monitor.state.notes import Notes

MOST_KEPT, MOST_KEPT_BYTES = 1000, 64 * 2**20
NOTE, _ANYBODY = "failed", ""


class _Kept(Struct):
    arrived: int
    topic: str
    payload: bytes
    retained: bool


class Failures:
    """Each is a note of its subject, and so is exported and erased with them."""

    def __init__(self, processor: Processor) -> None:
        self._processor, self._notes = processor, Notes(processor.store, NOTE, _Kept)

    def keep(self, message: Incoming, now: int) -> Outcome:
        processor, kept = self._processor, False
        for subject, (topic, payload) in self._by_subject(message).items():
            is_barred = erasures(processor.store).get(subject) and subject not in processor.engine.roster
            sql = "SELECT count(*), coalesce(sum(length(data)), 0) FROM notes WHERE kind = ?"
            count, size = processor.store.database.read(sql, NOTE)[0]
            if count < MOST_KEPT and size < MOST_KEPT_BYTES and not is_barred:
                key = hashlib.sha256(topic.encode() + payload).hexdigest()  # so a redelivery takes no more room
                self._notes.put(subject, key, _Kept(now, topic, payload, message.retained))
                kept = True
        fate = "it is kept for the next start" if kept else "it could not be kept"
        problem = f"the engine failed on a message to {message.topic[:200]}; {fate}"
        return Outcome(events=[Reject(None, "internal_error", problem)])

    def waiting(self) -> list[tuple[str, str]]:
        """Their subjects and keys, in order of arrival."""
        return [(subject, key) for subject, key, _ in sorted(self._notes, key=lambda note: note[2].arrived)]

    def retry(self, subject: str, key: str, now: int) -> Outcome:
        if (kept := self._notes.get(subject, key)) is None:  # it has been erased meanwhile
            return Outcome()
        self._notes.put(subject, key, None)
        return self._processor.intake.take([Incoming(kept.topic, kept.payload, kept.retained)], now, kept.arrived)

    def has(self, subject: str) -> bool:
        sql = "SELECT 1 FROM notes WHERE subject = ? AND kind = ? LIMIT 1"
        return bool(self._processor.store.database.read(sql, subject, NOTE))

    def drop_unowned(self) -> None:
        """For an erasure: a message whose subjects could not be read may be anybody's."""
        self._processor.store.drop_notes(NOTE, _ANYBODY)

    def _by_subject(self, message: Incoming) -> dict[str, tuple[str, bytes]]:
        """A mapped device's message may hold several people's samples. Each one's become a message of their own."""
        inbox, topic = f"{self._processor.config.mqtt.prefix}/in/", message.topic
        records: dict[str, list[Any]] = defaultdict(list)
        try:
            if (items := mapped_items(self._processor.config.devices, topic, message.payload)) is None:
                return {checked_subject(topic.partition(inbox)[2].partition("/")[0]): (topic, message.payload)}
            for item in items:
                if isinstance(item, dict):
                    records[checked_subject(item["subject"])].append(item)
        except Exception:  # this may be the very code that failed
            return {_ANYBODY: (topic, message.payload)}
        return {subject: (inbox + subject, json.dumps(own).encode()) for subject, own in records.items()}
