"""Draw the demo's view in a terminal: each person's newest readings, and the last alerts."""

from collections import defaultdict, deque

from rich.console import Group
from rich.table import Table
from rich.text import Text

from physiostream.monitor.events import Record

_BARS = "▁▂▃▄▅▆▇█"
_COLOURS = {"info": "cyan", "warning": "yellow", "urgent": "bold red"}
_HEADLINES = {
    "hsi": "HSI {value:.2f}",
    "glucose_forecast": "glucose {value:.0f} mg/dL",
    "meal_gi": "last meal's GI {value:.0f}",
    "tap_stage": "taps {value:.1f} ({stage})",
    "gait_variability": "gait variability {value:.3f}",
    "nutrition_risk": "PG-SGA points {value:.0f} ({category})",
}


class Board:
    """A board collects the demo's events, and Rich draws it as two tables."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._newest: dict[str, dict[str, Record]] = defaultdict(dict)
        self._hsi: dict[str, dict[str, float]] = defaultdict(dict)
        self._alerts: deque[Record] = deque(maxlen=8)

    def take(self, event: Record) -> None:
        """Update the board with one event."""
        if event["type"] == "alert":
            self._alerts.append(event)
        elif event["type"] == "reading" and event["name"] in _HEADLINES and event["value"] is not None:
            self._newest[event["subject"]][event["name"]] = event
            if event["name"] == "hsi":
                by_hour = self._hsi[event["subject"]]
                by_hour[event["time"][:13]] = event["value"]
                if len(by_hour) > 24:
                    del by_hour[next(iter(by_hour))]

    def __rich__(self) -> Group:
        people = Table("Person", "Their time", "Newest readings", box=None, header_style="dim")
        for subject, readings in sorted(self._newest.items()):
            headlines = ", ".join(
                text.format(**readings[name]) for name, text in _HEADLINES.items() if name in readings
            )
            trend = "".join(_BARS[min(int(value * 8), 7)] for value in self._hsi[subject].values())
            is_warm = any(reading["quality"] == "ok" for reading in readings.values())
            time = max(reading["time"] for reading in readings.values())
            people.add_row(subject, _short(time), Text(f"{headlines}  {trend}", "" if is_warm else "dim"))
        alerts = Table("Alerts", "", "", box=None, header_style="dim")
        for alert in self._alerts:
            colour = _COLOURS[alert["severity"]] if alert["state"] == "firing" else "dim"
            alerts.add_row(
                alert["subject"], _short(alert["time"]), Text(f"{alert['rule']}: {alert['message']}", colour)
            )
        return Group(Text(self._title, "bold"), "", people, "", alerts)


def _short(time: str) -> str:
    return time[5:16].replace("T", " ")
