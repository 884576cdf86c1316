"""The config's `[subscriptions.NAME]` and `[heartbeat]` tables."""

from physiostream.monitor.track import Options


class NotifySettings(Options):
    pass
