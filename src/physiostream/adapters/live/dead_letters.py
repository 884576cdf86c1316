"""Keep the messages on which the engine's own code failed, and try them again at the next start.

They are acknowledged so that they block no other input, which leaves the store with the only copy.
"""

import hashlib
import json
from collections import defaultdict
from typing import Any

from physiostream.adapters.live.processor import Processor
from physiostream.adapters.live.transport import Incoming
from physiostream.adapters.store.dead_letters import DEAD_LETTERS, DeadLetter, count_and_size, has_dead_letter
from physiostream.monitor.events import Reject
from physiostream.monitor.ingest.formats.mapping import mapped_items
from physiostream.monitor.ingest.roster import ERASURES
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.samples.sample import checked_subject

MOST_KEPT, MOST_KEPT_BYTES = 1000, 64 * 2**20
_UNKNOWN_SUBJECT = ""
"""A message is kept under this subject if its own subjects cannot be read."""


class DeadLetters:
    """This class keeps and retries failed messages.

    Each is a note of its subject, and so is exported and erased with them.
    """

    def __init__(self, processor: Processor) -> None:
        self._processor, self._store = processor, processor.store

    def keep(self, message: Incoming, now: int) -> Outcome:
        """Store a failed message if there is room, and return a reject that says whether it was kept."""
        processor, kept = self._processor, False
        for subject, (topic, payload) in self._by_subject(message).items():
            is_barred = ERASURES.get(processor.store, subject) and subject not in processor.engine.roster
            count, size = count_and_size(self._store.database)
            if count < MOST_KEPT and size < MOST_KEPT_BYTES and not is_barred:
                key = hashlib.sha256(topic.encode() + payload).hexdigest()  # so a redelivery takes no more room
                DEAD_LETTERS.put(self._store, subject, key, DeadLetter(now, topic, payload, message.retained))
                kept = True
        fate = "it is kept for the next start" if kept else "it could not be kept"
        problem = f"the engine failed on a message to {message.topic[:200]}; {fate}"
        return Outcome(events=[Reject(None, "internal_error", problem)])

    def waiting(self) -> list[tuple[str, str]]:
        """Return the subject and key of each kept message, in order of arrival."""
        in_order = sorted(DEAD_LETTERS.all(self._store), key=lambda note: note[2].arrived)
        return [(subject, key) for subject, key, _ in in_order]

    def retry(self, subject: str, key: str, now: int) -> Outcome:
        """Take one kept message out of the store, and give it to the engine with its original time of arrival."""
        if (kept := DEAD_LETTERS.get(self._store, subject, key)) is None:  # it has been erased meanwhile
            return Outcome()
        DEAD_LETTERS.put(self._store, subject, key, None)
        return self._processor.intake.take([Incoming(kept.topic, kept.payload, kept.retained)], now, kept.arrived)

    def has(self, subject: str) -> bool:
        """Return whether any of this subject's messages is kept."""
        return has_dead_letter(self._store.database, subject)

    def drop_unowned(self) -> None:
        """Delete the messages whose subjects could not be read. An erasure must, since they may be anybody's."""
        self._store.drop_notes(DEAD_LETTERS.name, _UNKNOWN_SUBJECT)

    def _by_subject(self, message: Incoming) -> dict[str, tuple[str, bytes]]:
        """Return a topic and payload for each subject, since a mapped device's message may hold several."""
        topics, topic = self._processor.config.mqtt.topics, message.topic
        records: dict[str, list[Any]] = defaultdict(list)
        try:
            if (items := mapped_items(self._processor.config.devices, topic, message.payload)) is None:
                named = topics.parse_input(topic)
                return {checked_subject(named.subject if named else None): (topic, message.payload)}
            for item in items:
                if isinstance(item, dict):
                    records[checked_subject(item["subject"])].append(item)
        except Exception:  # this may be the very code that failed
            return {_UNKNOWN_SUBJECT: (topic, message.payload)}
        return {subject: (topics.samples(subject), json.dumps(own).encode()) for subject, own in records.items()}
