"""The engine's log, in SQL. New rows wait in memory, so that a batch is one statement and a short lock."""

import json
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from physiostream.adapters.store.chunks import ROWS_A_CHUNK, Chunk, Kind, pack_samples, pieces, unpack_samples
from physiostream.adapters.store.packing import pack_rows, unpack_rows
from physiostream.adapters.store.reader import Reader, StoredAlert
from physiostream.adapters.store.schema import PER_SUBJECT, Database, Row
from physiostream.monitor.events import Alert
from physiostream.monitor.log import Provenance
from physiostream.monitor.readings import SAMPLE_TIME, ReadingKind, Readings
from physiostream.monitor.samples import Sample
from physiostream.monitor.times import END, from_datetime

_CACHED_SERIES = 500_000
_PUT_CHUNK = (
    "INSERT INTO chunks VALUES (?, ?, ?, ?, ?)"
    " ON CONFLICT (series, time, serial) DO UPDATE SET maker = excluded.maker, data = excluded.data"
)
_PUT_ALERT = (
    "INSERT INTO alerts (id, subject, rule, time, notified, body) VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO NOTHING"
)


class Store(Reader):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._waiting: list[Row] = []
        self._waiting_alerts: list[Row] = []
        self._series: dict[tuple[str, Kind, str], int] = {}
        self._maker_ids: dict[tuple[Provenance, ReadingKind], int] = {}
        self._has_erased = False

    def warm_up(self) -> None:
        kind = ReadingKind("nothing", {})
        unpack_rows(pack_rows(np.zeros((1, kind.width)), kind), kind)

    def commit(self) -> None:
        self._flush()
        self.database.commit()
        if self._has_erased:
            self._has_erased = not self.database.scrub()

    def rollback(self) -> None:
        for cache in (self._waiting, self._waiting_alerts, self._series, self._maker_ids, self._makers):
            cache.clear()
        self.database.rollback()

    def newest(self, subject: str) -> dict[str, int]:
        self._flush()
        return super().newest(subject)

    def append_samples(self, samples: Sequence[Sample]) -> None:
        series = self._own_series(samples[0].subject, "samples", samples[0].signal)
        if len(samples) <= ROWS_A_CHUNK:
            self._waiting.append((series, samples[-1].time, 0, None, pack_samples(samples)))
            return
        for some in (samples[piece] for piece in pieces([sample.time for sample in samples])):
            self._waiting.append((series, some[-1].time, 0, None, pack_samples(some)))

    def replace_samples(self, subject: str, signal: str, start: int, end: int, samples: Sequence[Sample]) -> None:
        before: list[Sample] = []
        after: list[Sample] = []
        touched = []
        for chunk in self._chunks(subject, "samples", signal, start, end):
            held = unpack_samples(chunk.data, subject, signal)
            if held[0].time <= end:
                before += [sample for sample in held if sample.time < start]
                after += [sample for sample in held if sample.time > end]
                touched.append(chunk.time)
        if touched:
            series = self._own_series(subject, "samples", signal)
            self.database.write(
                "DELETE FROM chunks WHERE series = ? AND time BETWEEN ? AND ?", series, start, touched[-1]
            )
        if merged := [*before, *samples, *after]:
            self.append_samples(merged)

    def append_readings(self, readings: Readings, made_by: Provenance, serial: int) -> None:
        series, rows = self._own_series(readings.subject, "readings", readings.kind.name), readings.rows
        maker = self._maker_ids.get((made_by, readings.kind)) or self._own_maker(made_by, readings.kind)
        for some in (
            (rows,) if len(rows) <= ROWS_A_CHUNK else [rows[at] for at in pieces(rows[:, SAMPLE_TIME].tolist())]
        ):
            self._waiting.append(
                (series, int(some.item(-1, SAMPLE_TIME)), serial, maker, pack_rows(some, readings.kind))
            )

    def drop_readings(self, subject: str, name: str, since: int) -> int | None:
        series, earliest, kept = self._series_id(subject, "readings", name), None, []
        for chunk in self._chunks(subject, "readings", name, since, END):
            maker = self.maker(chunk.maker)
            rows = maker.rows(chunk)
            cut = int(rows[:, SAMPLE_TIME].searchsorted(since))
            if cut:
                kept.append(
                    (
                        series,
                        int(rows[cut - 1, SAMPLE_TIME]),
                        chunk.serial,
                        chunk.maker,
                        pack_rows(rows[:cut], maker.kind),
                    )
                )
            earliest = min(earliest or END, int(rows[cut:, maker.kind.time_column].min()))
        if earliest is not None:
            self.database.write("DELETE FROM chunks WHERE series = ? AND time >= ?", series, since)
            self._waiting += kept
        return earliest

    def save_checkpoint(self, subject: str, track: str, slot: int, time: int, data: bytes) -> None:
        self.database.write(
            "INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?)"
            " ON CONFLICT (subject, track, slot) DO UPDATE SET time = excluded.time, data = excluded.data",
            *(subject, track, slot, time, data),
        )

    def drop_checkpoints(self, subject: str, track: str, since: int) -> None:
        self.database.write(
            "DELETE FROM checkpoints WHERE subject = ? AND track = ? AND time >= ?", subject, track, since
        )

    def record_alert(self, alert: Alert, *, notified: bool) -> None:
        time, body = from_datetime(alert.time), msgspec.json.encode(alert)
        if notified:  # not an update, so that it gets a new number
            self._flush()
            self.database.write("DELETE FROM alerts WHERE id = ?", alert.id)
        self._waiting_alerts.append((alert.id, alert.subject, alert.rule, time, int(notified), body))
        if notified:
            self._flush()

    def alerts(self, subject: str | None = None, after: int = 0) -> Iterator[StoredAlert]:
        self._flush()
        return super().alerts(subject, after)

    def drop_unnotified_alerts(self, subject: str, rule: str, since: int) -> None:
        self._flush()
        sql = "DELETE FROM alerts WHERE subject = ? AND rule = ? AND time >= ? AND notified = 0"
        self.database.write(sql, subject, rule, since)

    def put_note(self, kind: str, subject: str, key: str, data: bytes | None) -> None:
        if data is None:
            self.database.write("DELETE FROM notes WHERE subject = ? AND kind = ? AND key = ?", subject, kind, key)
        else:
            self.database.write(
                "INSERT INTO notes VALUES (?, ?, ?, ?)"
                " ON CONFLICT (subject, kind, key) DO UPDATE SET data = excluded.data",
                *(subject, kind, key, data),
            )

    def erase(self, subject: str) -> None:
        self._flush()
        self.database.write("DELETE FROM chunks WHERE series IN (SELECT id FROM series WHERE subject = ?)", subject)
        for table in PER_SUBJECT:
            self.database.write(f"DELETE FROM {table} WHERE subject = ?", subject)
        self._series.clear()
        self._has_erased = True

    def _chunks(self, subject: str, kind: Kind, name: str, start: int, end: int) -> Iterator[Chunk]:
        self._flush()
        return super()._chunks(subject, kind, name, start, end)

    def _flush(self) -> None:
        for sql, rows in ((_PUT_CHUNK, self._waiting), (_PUT_ALERT, self._waiting_alerts)):
            if rows:
                self.database.write_many(sql, rows)
                rows.clear()

    def _own_series(self, subject: str, kind: Kind, name: str) -> int:
        key = subject, kind, name
        if (series := self._series.get(key)) is None:
            if len(self._series) >= _CACHED_SERIES:
                self._series.clear()
            sql = "INSERT INTO series (subject, kind, name) VALUES (?, ?, ?) RETURNING id"
            series = self._series[key] = self._series_id(*key) or self.database.write(sql, *key)[0][0]
        return series

    def _own_maker(self, made_by: Provenance, kind: ReadingKind) -> int:
        self.database.write(
            "INSERT INTO makers (fingerprint, name, track, version, settings, layout) VALUES (?, ?, ?, ?, ?, ?)"
            " ON CONFLICT (fingerprint, name) DO NOTHING",
            *(
                made_by.fingerprint,
                kind.name,
                made_by.track,
                made_by.version,
                made_by.settings,
                json.dumps(kind.describe()),
            ),
        )
        sql = "SELECT id FROM makers WHERE fingerprint = ? AND name = ?"
        return self._maker_ids.setdefault(
            (made_by, kind), self.database.read(sql, made_by.fingerprint, kind.name)[0][0]
        )
