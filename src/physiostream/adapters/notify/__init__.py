"""Deliver alerts to subscribers."""

from physiostream.adapters.notify.notifier import Notifier

__all__ = ["Notifier"]
