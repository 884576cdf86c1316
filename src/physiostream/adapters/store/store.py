"""Write the engine's log to SQL. New rows wait in memory, so that a batch is a few statements and a short lock."""

import json
from collections.abc import Sequence
from operator import attrgetter, itemgetter

import numpy as np

from physiostream.adapters.store.alerts import AlertWriter
from physiostream.adapters.store.appender import ROWS_A_TAIL, Appender, Key
from physiostream.adapters.store.chunks import pack_samples, pieces, unpack_samples
from physiostream.adapters.store.packing import pack_rows, unpack_rows
from physiostream.adapters.store.reader import Reader
from physiostream.adapters.store.schema import PER_SUBJECT, Database
from physiostream.estimators.kernel import Floats
from physiostream.monitor.alerts.transitions import AlertFormat
from physiostream.monitor.events import Alert
from physiostream.monitor.readings import SAMPLE_TIME, ReadingKind, Readings
from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.state.log import Provenance
from physiostream.monitor.times import END

_sample_time, _row_time = attrgetter("time"), itemgetter(SAMPLE_TIME)


class Store(Reader):
    """A store implements the engine's `Log` on a database. Its reads see its own writes, even before `commit`."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._appender, self._alert_writer = Appender(database), AlertWriter(database)
        self._schema_ids: dict[tuple[Provenance, ReadingKind], int] = {}
        self._has_erased = False

    def warm_up(self) -> None:
        """Compile the packing kernels now, so that the first sample does not wait for them."""
        kind = ReadingKind("nothing", {})
        unpack_rows(pack_rows(np.zeros((1, kind.width)), kind), kind)

    def commit(self) -> None:
        """Write the waiting rows and commit. After an erasure, also clear the deleted rows out of the files."""
        self._flush()
        self.database.commit()
        if self._has_erased:
            self._has_erased = not self.database.scrub()

    def rollback(self) -> None:
        """Discard everything since the last commit, along with the caches that may refer to it."""
        self._appender.forget()
        self._alert_writer.forget()
        self._schema_ids.clear()
        self._schemas.clear()
        self.database.rollback()

    def append_samples(self, samples: Sequence[Sample]) -> None:
        """Add samples of one subject and signal, which must be in order and later than all its others."""
        key: Key = samples[0].subject, "samples", samples[0].signal
        for some in pieces(samples, _sample_time):
            self._appender.append(key, some[0].time, some[-1].time, len(some), pack_samples(some))

    def replace_samples(self, subject: str, signal: str, start: int, end: int, samples: Sequence[Sample]) -> None:
        """Replace a signal's samples from `start` to `end` inclusive, rewriting the chunks that hold them."""
        before: list[Sample] = []
        after: list[Sample] = []
        touched = []
        for chunk in self._chunks(subject, "samples", signal, start, end):
            held = unpack_samples(chunk.data, subject, signal, chunk.blocks)
            if held[0].time <= end or len(held) < ROWS_A_TAIL:  # or a feed sent newest first would be all tiny chunks
                before += [sample for sample in held if sample.time < start]
                after += [sample for sample in held if sample.time > end]
                touched.append(chunk.time)
        if touched:
            self._appender.delete((subject, "samples", signal), start, touched[-1])
        if merged := [*before, *samples, *after]:
            self.append_samples(merged)

    def append_readings(self, readings: Readings, provenance: Provenance) -> None:
        """Add a block of readings, with a record of what made them."""
        kind, rows = readings.kind, readings.rows
        schema = self._schema_ids.get((provenance, kind)) or self._register_schema(provenance, kind)
        for some in pieces(rows, _row_time):
            self._append_rows(readings.subject, kind, some, schema)

    def drop_readings(self, subject: str, name: str, since: int) -> int | None:
        """Delete the readings that samples from `since` on made. Return the earliest `time` among them, or None."""
        earliest, kept = None, []
        for chunk in self._chunks(subject, "readings", name, since, END):
            schema = self.schema(chunk.schema_id)
            rows = schema.rows(chunk)
            if cut := int(rows[:, SAMPLE_TIME].searchsorted(since)):
                kept.append((schema.kind, rows[:cut], chunk.schema_id or 0))
            times = schema.kind.readable(rows[cut:])[:, schema.kind.time_column]  # a plug-in's may be null
            earliest = min(earliest or END, int(np.nan_to_num(times, nan=since).min()) if len(times) else since)
        if earliest is not None:
            self._appender.delete((subject, "readings", name), since, END)
        for block in kept:
            self._append_rows(subject, *block)
        return earliest

    def save_checkpoint(self, subject: str, track: str, slot: int, time: int, data: bytes) -> None:
        """Save a track's state as of `time`, replacing whatever was in that slot."""
        self.database.write(
            "INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?)"
            " ON CONFLICT (subject, track, slot) DO UPDATE SET time = excluded.time, data = excluded.data",
            *(subject, track, slot, time, data),
        )

    def drop_checkpoints(self, subject: str, track: str, since: int) -> None:
        """Delete a track's checkpoints from `since` on."""
        self.database.write(
            "DELETE FROM checkpoints WHERE subject = ? AND track = ? AND time >= ?", subject, track, since
        )

    def record_alert(self, alert: Alert, *, notified: bool) -> None:
        """Add a transition to the history. A notified one replaces any with its id; an unnotified one never does."""
        self._alert_writer.record(alert, notified=notified)

    def record_history(self, subject: str, alert_format: AlertFormat, changes: Floats) -> None:
        """Add a block of transitions of which nobody was notified."""
        self._alert_writer.record_history(subject, alert_format, changes)

    def drop_unnotified_alerts(self, subject: str, rule: str, since: int) -> None:
        """Delete a rule's transitions from `since` on, except those of which people were notified."""
        self._alert_writer.drop_unnotified(subject, rule, since)

    def put_note(self, kind: str, subject: str, key: str, data: bytes | None) -> None:
        """Write a note, or delete it if `data` is None."""
        if data is None:
            self.database.write("DELETE FROM notes WHERE subject = ? AND kind = ? AND key = ?", subject, kind, key)
        else:
            self.database.write(
                "INSERT INTO notes VALUES (?, ?, ?, ?)"
                " ON CONFLICT (subject, kind, key) DO UPDATE SET data = excluded.data",
                *(subject, kind, key, data),
            )

    def drop_notes(self, kind: str, subject: str) -> None:
        """Delete all of a subject's notes of one kind."""
        self.database.write("DELETE FROM notes WHERE kind = ? AND subject = ?", kind, subject)

    def erase(self, subject: str) -> None:
        """Delete a subject's samples, readings, checkpoints, alerts, notes and undelivered messages."""
        self._flush()
        for table in ("chunks", "tails"):
            self.database.write(
                f"DELETE FROM {table} WHERE series IN (SELECT id FROM series WHERE subject = ?)", subject
            )
        for table in PER_SUBJECT:
            self.database.write(f"DELETE FROM {table} WHERE subject = ?", subject)
        self._appender.forget()
        self._has_erased = True

    def _flush(self) -> None:
        self._appender.flush()
        self._alert_writer.flush()

    def _append_rows(self, subject: str, kind: ReadingKind, rows: Floats, schema: int) -> None:
        first, last = int(rows.item(0, SAMPLE_TIME)), int(rows.item(-1, SAMPLE_TIME))
        key: Key = subject, "readings", kind.name
        self._appender.append(key, first, last, len(rows), pack_rows(rows, kind), schema)

    def _register_schema(self, provenance: Provenance, kind: ReadingKind) -> int:
        layout, version = json.dumps(kind.describe()), provenance.version
        if self.database.enforces_types and not (type(version) is int and abs(version) < 2**31):
            version = 0  # a plug-in's own kind of version would fail every commit; the fingerprint still covers it
        self.database.write(
            "INSERT INTO makers (fingerprint, name, track, version, settings, layout) VALUES (?, ?, ?, ?, ?, ?)"
            " ON CONFLICT (fingerprint, name) DO NOTHING",
            *(provenance.fingerprint, kind.name, provenance.track, version, provenance.settings, layout),
        )
        sql = "SELECT id FROM makers WHERE fingerprint = ? AND name = ?"
        return self._schema_ids.setdefault(
            (provenance, kind), self.database.read(sql, provenance.fingerprint, kind.name)[0][0]
        )
