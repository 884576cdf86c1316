"""Read the files that people have: tables, device exports, JSON Lines and the standard formats."""

from physiostream.adapters.files.ordering import in_time_order
from physiostream.adapters.files.read import read_samples
from physiostream.adapters.files.source import ReadOptions
from physiostream.adapters.files.training_tables import read_table

__all__ = ["ReadOptions", "in_time_order", "read_samples", "read_table"]
