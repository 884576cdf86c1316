"""A client for devices and subscribers."""

from physiostream.adapters.client.client import Client
from physiostream.adapters.client.decoding import Reading
from physiostream.adapters.client.spool import Refusal

__all__ = ["Client", "Reading", "Refusal"]
