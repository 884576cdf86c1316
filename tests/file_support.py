"""Helpers for the tests of the file readers."""

import csv
import io

from support import ROOT

from physiostream.adapters.files import ReadOptions, read_samples
from physiostream.monitor.events import Reject
from physiostream.monitor.times import stamp

EXAMPLES = ROOT / "examples" / "data"


def read(path, **options):
    return list(read_samples([path], ReadOptions(**options)))


def brief(items):
    """Samples as (time, value), and rejects as their reason."""
    return [item.reason if isinstance(item, Reject) else (stamp(item.time), item.value) for item in items]


def saved(folder, text, name="data.csv", encoding="utf-8"):
    path = folder / name
    path.write_bytes(text.encode(encoding))
    return path


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def example_rows(name):
    return list(csv.reader(io.StringIO((EXAMPLES / name).read_text("utf-8"))))
