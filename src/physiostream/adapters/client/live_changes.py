"""Tell which of a subject's recent alerts a live change has already made out of date."""

from physiostream.monitor.events import Alert


class LiveChanges:
    """This remembers each rule's last live change, since a broker may deliver older history after it."""

    def __init__(self) -> None:
        self._last: dict[tuple[str, str, str], Alert] = {}

    def add(self, alert: Alert) -> None:
        """Remember a change that came on its own topic. A past episode says nothing about the present."""
        if not alert.past:
            self._last[alert.subject, alert.rule, alert.source] = alert

    def outdated(self, history: list[Alert]) -> set[str]:
        """Return the ids in a history that came before their rule's last live change, and would read as newer.

        Their order decides where it can, since a clock may have stepped.
        """
        places, found = {alert.id: place for place, alert in enumerate(history)}, set()
        for place, alert in enumerate(history):
            live = self._last.get((alert.subject, alert.rule, alert.source))
            if live and not alert.past and (place < places[live.id] if live.id in places else alert.time < live.time):
                found.add(alert.id)
        return found
