"""Read a store. Any number of readers may work beside its engine."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import msgspec

from physiostream.adapters.store.alerts import StoredAlert, decode_alert, stored_alerts
from physiostream.adapters.store.chunks import LAST_TIME, Chunk, Kind, last_chunk, scan, unpack_samples
from physiostream.adapters.store.packing import unpack_rows
from physiostream.adapters.store.schema import Database
from physiostream.estimators.kernel import Floats
from physiostream.monitor.events import Alert, Record
from physiostream.monitor.readings import SAMPLE_TIME, ReadingKind, Readings
from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.state.log import Provenance
from physiostream.monitor.times import BEGINNING, END

_WITH_SAMPLES = f"FROM series WHERE kind = 'samples' AND {LAST_TIME} IS NOT NULL"


@dataclass(frozen=True)
class ReadingSchema:
    """A schema says what made a chunk of readings, and how its rows were laid out at the time."""

    provenance: Provenance
    kind: ReadingKind

    def rows(self, chunk: Chunk) -> Floats:
        """Unpack the rows of a chunk that has this schema."""
        return unpack_rows(chunk.data, self.kind)


class Reader:
    """A reader looks up samples, readings, alerts, checkpoints and notes. Its times are Unix milliseconds."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._schemas: dict[int | None, ReadingSchema] = {}

    def subjects(self) -> list[str]:
        """Return the subjects that have samples, in order."""
        self._flush()
        return [subject for (subject,) in self.database.read(f"SELECT DISTINCT subject {_WITH_SAMPLES} ORDER BY 1")]

    def subject_count(self) -> int:
        """Return how many subjects have samples."""
        self._flush()
        return int(self.database.read(f"SELECT count(DISTINCT subject) {_WITH_SAMPLES}")[0][0])

    def series(self, subject: str, kind: Kind) -> dict[str, int]:
        """Return the id of each of a subject's series of samples or of readings, by its name."""
        sql = "SELECT name, id FROM series WHERE subject = ? AND kind = ? ORDER BY name"
        return dict(self.database.read(sql, subject, kind))

    def newest(self, subject: str) -> dict[str, int]:
        """Return the time of the subject's newest sample of each signal."""
        self._flush()
        sql = f"SELECT name, {LAST_TIME} FROM series WHERE subject = ? AND kind = 'samples'"
        return {signal: time for signal, time in self.database.read(sql, subject) if time is not None}

    def newest_of_all(self) -> dict[str, dict[str, int]]:
        """Return the time of the newest sample of each signal, for every subject that has samples."""
        self._flush()
        newest: dict[str, dict[str, int]] = {}
        sql = f"SELECT subject, name, {LAST_TIME} FROM series WHERE kind = 'samples'"
        for subject, signal, time in self.database.read(sql):
            if time is not None:
                newest.setdefault(subject, {})[signal] = time
        return newest

    def samples(self, subject: str, signal: str, start: int = BEGINNING, end: int = END) -> Iterator[Sample]:
        """Yield the samples from `start` to `end` inclusive, in order. A retracted sample appears as its retraction."""
        for chunk in self._chunks(subject, "samples", signal, start, end):
            held = unpack_samples(chunk.data, subject, signal, chunk.blocks)
            yield from [one for one in held if start <= one.time <= end]

    def readings(
        self, subject: str, name: str, start: int = BEGINNING, end: int = END
    ) -> Iterator[tuple[Readings, Provenance]]:
        """Yield blocks of the readings that samples from `start` to `end` made, in order. Small chunks are joined."""
        joined: list[Chunk] = []
        size = 0
        for chunk in self._chunks(subject, "readings", name, start, end):
            if joined and (chunk.schema_id != joined[0].schema_id or size > 2**18):
                yield self._block(subject, joined, start, end)
                joined, size = [], 0
            joined.append(chunk)
            size += len(chunk.data)
        if joined:
            yield self._block(subject, joined, start, end)

    def reading_events(self, subject: str, name: str, start: int = BEGINNING, end: int = END) -> Iterator[Record]:
        """Yield readings as events, each with its `model`. Of two with one time, only the later is kept."""
        held: dict[str, Record] = {}
        for readings, provenance in self.readings(subject, name, start, end):
            model = provenance.label
            for event in readings.events():
                event["model"] = model
                held[event["time"]] = event
            if readings.kind.time_column == SAMPLE_TIME and held:  # these come in time order, so all but one are final
                last = held.popitem()
                yield from held.values()
                held = dict([last])
        yield from held.values()

    def latest(self, subject: str, name: str) -> Readings | None:
        """Return the subject's newest reading of that name, or None."""
        series = self._series_id(subject, "readings", name)
        if series is None or (chunk := last_chunk(self.database, series)) is None:
            return None
        schema = self.schema(chunk.schema_id)
        return Readings(subject, schema.kind, schema.rows(chunk)[-1:])

    def schema(self, number: int | None) -> ReadingSchema:
        """Return the schema with this id, as a chunk of readings names it."""
        if number not in self._schemas:
            sql = "SELECT track, version, settings, fingerprint, layout FROM makers WHERE id = ?"
            *provenance, layout = self.database.read(sql, number)[0]
            self._schemas[number] = ReadingSchema(
                Provenance(*provenance), ReadingKind.from_description(json.loads(layout))
            )
        return self._schemas[number]

    def provenances(self) -> list[Provenance]:
        """Return every combination of track, version and settings that has made readings in this store."""
        rows = self.database.read("SELECT DISTINCT track, version, settings, fingerprint FROM makers")
        return [Provenance(*row) for row in rows]

    def alerts(
        self, subject: str | None = None, after: int = 0, before: int = END, *, newest: bool = False
    ) -> Iterator[StoredAlert]:
        """Yield the transitions between two numbers, in the order of storing or with the `newest` first."""
        self._flush()
        return stored_alerts(self.database, subject, after, before, newest=newest)

    def notified_alerts(self, subject: str, rule: str, since: int) -> list[Alert]:
        """Return a rule's transitions from `since` on of which people were notified, in the order of sending."""
        sql = "SELECT body FROM alerts WHERE subject = ? AND rule = ? AND time >= ? AND notified = 1 ORDER BY number"
        self._flush()
        return [decode_alert(body) for (body,) in self.database.read(sql, subject, rule, since)]

    def notified_alert(self, subject: str, alert_id: str) -> Alert | None:
        """Return the subject's notified transition with this id, if there is one."""
        sql = "SELECT body FROM alerts WHERE id = ? AND subject = ? AND notified = 1"
        self._flush()
        return next((decode_alert(body) for (body,) in self.database.read(sql, alert_id, subject)), None)

    def notified_after(self, alert: Alert) -> list[Alert]:
        """Return the transitions of the same subject and rule that were sent after this one, in order."""
        sql = (
            "SELECT body FROM alerts WHERE subject = ? AND rule = ? AND notified = 1"
            " AND number > (SELECT number FROM alerts WHERE id = ?) ORDER BY number"
        )
        self._flush()
        return [decode_alert(body) for (body,) in self.database.read(sql, alert.subject, alert.rule, alert.id)]

    def urgent_endings(self, subject: str, skip: int, count: int) -> list[Alert]:
        """Return the ends of urgent episodes among `count` notified transitions before the last `skip`, in order."""
        sql = (
            "SELECT body FROM (SELECT number, id, body FROM alerts WHERE subject = ? AND notified = 1"
            " ORDER BY number DESC LIMIT ? OFFSET ?) AS earlier WHERE id LIKE ? ORDER BY number"
        )
        self._flush()
        endings = (decode_alert(body) for (body,) in self.database.read(sql, subject, count, skip, "%-resolved"))
        return [alert for alert in endings if alert.severity == "urgent"]

    def recent_alerts(self, subject: str, count: int) -> list[msgspec.Raw]:
        """Return the last `count` notified transitions, oldest first, as the JSON that was sent."""
        sql = "SELECT body FROM alerts WHERE subject = ? AND notified = 1 ORDER BY number DESC LIMIT ?"
        self._flush()
        return [msgspec.Raw(body) for (body,) in reversed(self.database.read(sql, subject, count))]

    def checkpoint(self, subject: str, track: str, before: int) -> bytes | None:
        """Return the track's newest checkpoint from before that time, or None."""
        sql = "SELECT data FROM checkpoints WHERE subject = ? AND track = ? AND time < ? ORDER BY time DESC LIMIT 1"
        return next((data for (data,) in self.database.read(sql, subject, track, before)), None)

    def note(self, kind: str, subject: str, key: str) -> bytes | None:
        """Return the data of one note, or None."""
        sql = "SELECT data FROM notes WHERE subject = ? AND kind = ? AND key = ?"
        return next((data for (data,) in self.database.read(sql, subject, kind, key)), None)

    def notes(self, kind: str) -> Iterable[tuple[str, str, bytes]]:
        """Return the subject, key and data of every note of one kind."""
        return self.database.read("SELECT subject, key, data FROM notes WHERE kind = ?", kind)

    def _flush(self) -> None:
        """Do nothing. `Store` overrides this to write the rows that wait in memory, so that reads see them."""

    def _series_id(self, subject: str, kind: Kind, name: str) -> int | None:
        self._flush()
        sql = "SELECT id FROM series WHERE subject = ? AND kind = ? AND name = ?"
        return next((number for (number,) in self.database.read(sql, subject, kind, name)), None)

    def _chunks(self, subject: str, kind: Kind, name: str, start: int, end: int) -> Iterator[Chunk]:
        series = self._series_id(subject, kind, name)
        return iter(()) if series is None else scan(self.database, series, start, end)

    def _block(self, subject: str, chunks: list[Chunk], start: int, end: int) -> tuple[Readings, Provenance]:
        schema = self.schema(chunks[0].schema_id)
        rows = schema.rows(chunks[0]._replace(data=b"".join(chunk.data for chunk in chunks)))
        times = rows[:, SAMPLE_TIME]
        return Readings(subject, schema.kind, rows[(times >= start) & (times <= end)]), schema.provenance
