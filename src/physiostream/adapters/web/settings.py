"""The config's `[http]` table."""

from physiostream.monitor.track import Options


class HttpSettings(Options):
    listen: str = "127.0.0.1:8080"
