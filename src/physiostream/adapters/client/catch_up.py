"""Fill the gaps in a live view of events with the alerts that it missed."""

import msgspec
from msgspec.structs import replace

from physiostream.adapters.client.decoding import decode_alert, decode_recent
from physiostream.adapters.client.live_changes import LiveChanges
from physiostream.adapters.client.spool import Spool
from physiostream.monitor.events import Alert, Record


class CatchUp:
    """This passes each alert on once: those firing at the start, the live ones, and any sent during a disconnection."""

    def __init__(self) -> None:
        self.has_been_away = False
        """Until this is set, the changes in a subject's first `recent` message are from before the start."""
        self._seen, self._subjects, self._live = Spool(None), set[str](), LiveChanges()

    def news(self, event: Record) -> list[Record]:
        """Return the events to show for one that has arrived."""
        if event.get("type") not in ("alert", "recent"):
            return [event]
        try:
            if event["type"] == "alert":
                self._live.add(alert := decode_alert(msgspec.json.encode(event))[0])
                return [event] if self._unseen([alert]) else []
            recent = decode_recent(msgspec.json.encode(event))
        except msgspec.ValidationError:
            return [event]
        is_history = not self.has_been_away and recent.subject not in self._subjects
        outdated = self._live.outdated(history := recent.alerts())
        missed = [alert for alert in self._unseen(history) if alert.id not in outdated]
        return [
            msgspec.to_builtins(alert) for alert in ([one.plain() for one in recent.firing] if is_history else missed)
        ]

    def _unseen(self, alerts: list[Alert]) -> list[Alert]:
        """Return the alerts that are new, and remember them."""
        # A change that is marked as withdrawn afterwards is not shown again, since it would read as the present state.
        unseen = [alert for alert in alerts if not self._seen.has_seen("", replace(alert, withdrawn=False))]
        for alert in unseen:
            self._seen.mark_seen("", replace(alert, withdrawn=False))
            self._subjects.add(alert.subject)
        return unseen
