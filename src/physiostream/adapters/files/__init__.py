"""This package reads the files that people have: tables, device exports, JSON Lines and the standard formats.

`read_files` is the way in. It opens each file as a `source`, and hands JSON to `json_files` (which `json_stream` feeds
one value at a time) and everything else to `tables`. Both end in the engine's own sample parser, and yield samples and
rejects in file order. A bad row becomes a reject, but a file that could mean two things raises `UserError`. `ordering`
then sorts the samples by time, and `validate` runs them through an engine to find what it would refuse.

`roster` and `training_tables` read the tables that do not hold samples.
"""

from physiostream.adapters.files.ordering import in_time_order
from physiostream.adapters.files.read_files import read_samples
from physiostream.adapters.files.source import ReadOptions
from physiostream.adapters.files.training_tables import read_table

__all__ = ["ReadOptions", "in_time_order", "read_samples", "read_table"]
