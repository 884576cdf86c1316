"""Offer `replay` and `analyze` on pandas frames. They need no broker, and start no event loop.

A frame has the columns `subject`, `time`, `signal`, `value` and `unit`, and any other field of a sample.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from physiostream.adapters import clock
from physiostream.adapters.config.load import load_config
from physiostream.adapters.errors import UserError
from physiostream.adapters.offline.analysis import Analysis, Plan, analyze_samples
from physiostream.adapters.offline.analysis.windows import checked_zone
from physiostream.monitor.events import Record, Reject
from physiostream.monitor.replay import replay as run
from physiostream.monitor.samples.sample import RefusedError, Sample, parse_sample
from physiostream.monitor.tracks.pulsatile import INDEX_NAMES

log = logging.getLogger(__name__)


def replay(
    frame: pd.DataFrame, *, timezone: str | None = None, config: Path | str | None = None
) -> dict[str, pd.DataFrame]:
    """Run the live engine over a frame. Return a table for each reading's name, and the tables `alerts` and `rejects`.

    Every reading is causal, so the HSI's column is `hsi_causal`. `timezone` is that of times without an offset.
    """
    settings = load_config(None if config is None else Path(config))
    samples, rejects = _parse(frame, timezone)
    tables: dict[str, list[Record]] = defaultdict(list, alerts=[], rejects=msgspec.to_builtins(rejects))
    for outcome in run(sorted(samples, key=attrgetter("time")), clock.now(), settings):
        for record in outcome.records():
            kind = record.pop("type")
            tables[record.pop("name") if kind == "reading" else f"{kind}s"].append(record)
    return {name: _table(name, records) for name, records in tables.items()}


def analyze(
    frame: pd.DataFrame,
    *,
    sleep: str | None = None,
    meals: Iterable[str] | str = (),
    signal: str | None = None,
    timezone: str | None = None,
    config: Path | str | None = None,
) -> Analysis:
    """Run the published offline analysis on a frame. The result's `save(folder)` writes the report.

    A `visit` column divides the samples into visits. `timezone` is that of `sleep` and `meals`, and of times without an
    offset. It defaults to the time column's own.
    """
    zone = getattr(getattr(frame["time"].dtype, "tz", None), "key", None) if "time" in frame else None
    settings = load_config(None if config is None else Path(config))
    plan = Plan.of(settings, sleep, [meals] if isinstance(meals, str) else meals, timezone or zone)
    visits = frame.groupby("visit", sort=False, dropna=False) if "visit" in frame else [("", frame)]
    return analyze_samples({str(name): _parse(rows, timezone)[0] for name, rows in visits}, plan, signal)


def _parse(frame: pd.DataFrame, timezone: str | None) -> tuple[list[Sample], list[Reject]]:
    if missing := [name for name in ("subject", "time", "signal") if name not in frame]:
        raise UserError(f"the frame has no {missing[0]} column; it needs subject, time, signal, value and unit")
    samples, rejects = [], []
    for label, row in zip(frame.index, frame.to_dict("records"), strict=True):
        record = {str(key): cell for key, cell in row.items() if pd.isna(cell) is not True}
        if "unit" in record and "value" in row and "value" not in record and "action" not in record:
            continue  # a sample that was not taken
        record |= {key: _text(record[key]) for key in ("subject", "device") if key in record}
        try:
            samples.append(parse_sample(record | {"time": _moment(record.get("time"), timezone)}))
        except RefusedError as error:
            rejects.append(Reject(record.get("subject"), error.reason, str(error), f"row {label}"))
    if not samples:
        raise UserError(f"{rejects[0].where}: {rejects[0].message}" if rejects else "the frame holds no samples")
    if rejects:
        log.warning("rows left out: %d; the first is %s (%s)", len(rejects), rejects[0].where, rejects[0].reason)
    return samples, rejects


def _text(cell: Any) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)  # a gap makes ids floats


def _moment(cell: Any, timezone: str | None) -> Any:
    """Apply `timezone` to a local time. Anything else is left for `parse_sample` to accept or explain."""
    if timezone and isinstance(cell, str):
        try:
            cell = datetime.fromisoformat(cell)
        except ValueError:
            return cell
    if not isinstance(cell, datetime):
        return cell
    moment: Any = pd.Timestamp(cell)
    if timezone and moment.tzinfo is None:
        moment = moment.tz_localize(checked_zone(timezone), ambiguous="NaT", nonexistent="NaT")
        if pd.isna(moment):
            raise RefusedError("bad_time", f"{cell} falls in a clock change in {timezone}; give it an offset")
    return moment.to_pydatetime(warn=False)


def _table(name: str, records: list[Record]) -> pd.DataFrame:
    table = pd.json_normalize(records)
    for column in {"time", "detected_at", "since"} & set(table):
        table[column] = pd.to_datetime(table[column], utc=True, format="ISO8601")
    return table.rename(columns={"value": f"{name}_causal"}) if name in INDEX_NAMES.values() else table
