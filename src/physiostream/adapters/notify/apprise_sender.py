"""Send alerts by mail and chat, through Apprise."""

import asyncio
import logging
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import tzinfo

from apprise import Apprise, NotifyFormat, NotifyType

from physiostream.adapters.config.subscriptions import Subscription
from physiostream.adapters.notify.senders import DeliveryError
from physiostream.monitor.alerts.transitions import COHORT
from physiostream.monitor.errors import SettingsError
from physiostream.monitor.events import Alert
from physiostream.monitor.samples.details.profile import time_zone

for _library in ("apprise", "urllib3"):  # their warnings quote URLs, which hold tokens
    logging.getLogger(_library).propagate = False

_TYPES = {"info": NotifyType.INFO, "warning": NotifyType.WARNING, "urgent": NotifyType.FAILURE}
_CAUSES = {
    "repeat": "This is a reminder: nobody has acknowledged it.",
    "escalation": "Its severity has risen because nobody has acknowledged it.",
    "snooze_ended": "Its snooze has ended.",
}
_STATUS = re.compile(r"(?:error=|\()([45]\d\d)\b")  # of HTTP and of SMTP, as Apprise logs them


class AppriseSender:
    """This sender delivers alerts to one Apprise URL, one at a time."""

    at_once = 1

    def __init__(self, subscription: Subscription) -> None:
        self._url, self._zone = subscription.reveal("apprise"), time_zone(subscription.timezone or "UTC")
        if len(Apprise(self._url)) != 1:  # with two, a retry for one would repeat the other
            raise SettingsError("apprise: is not one URL that Apprise knows, such as mailtos://user:password@host")
        # Apprise blocks. On the loop's own threads, a few stalled servers would hold up every name lookup.
        self._thread = ThreadPoolExecutor(1, "apprise")

    async def send(self, alert: Alert) -> None:
        """Send one alert from the sender's own thread, or raise a `DeliveryError`."""
        await asyncio.wrap_future(self._thread.submit(self._send, alert))

    async def close(self) -> None:
        """Release the thread, without waiting for a send that has stalled."""
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _send(self, alert: Alert) -> None:
        title, body = format_message(alert, self._zone)
        kind = NotifyType.SUCCESS if alert.state == "resolved" else _TYPES[alert.severity]
        service = Apprise(self._url)  # a used one sleeps for seconds between messages, even urgent ones
        if not (result := service.notify(body, title, kind, NotifyFormat.TEXT)):
            status = _STATUS.search(" ".join(entry.message for entry in result.logs()))
            raise DeliveryError(f"the service answered {status[1]}" if status else "the service did not take it")


def format_message(alert: Alert, zone: tzinfo) -> tuple[str, str]:
    """Return an alert's title and body. The body states the times, since it may be read hours later."""
    who = "Many subjects" if alert.subject == COHORT else alert.subject
    time, since = (f"{moment.astimezone(zone):%Y-%m-%d %H:%M %Z}" for moment in (alert.time, alert.since))
    lines = [
        f"{who}: {alert.message}",
        _CAUSES.get(alert.cause or ""),
        f"At {time}." if time == since else f"At {time}. It began at {since}.",
        f"Rule {alert.rule}, on {alert.source}. Episode {alert.episode}.",
    ]
    label = f"[{alert.severity}] " if alert.state == "firing" else ""
    return f"{label}{who}: {alert.summary}", "\n".join(filter(None, lines))
