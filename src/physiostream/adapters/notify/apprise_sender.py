"""Send alerts by mail and chat, through Apprise."""

import asyncio
import logging
import re
import threading
from concurrent.futures import Future
from datetime import tzinfo

from apprise import Apprise, NotifyFormat, NotifyType

from physiostream.adapters.config.subscriptions import Subscription
from physiostream.adapters.notify.delivery import thread_of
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
    "worse": "It has got worse since it was last sent.",
    "reminder": "It was acknowledged, but it is still going on.",
    "still_firing": "This is still going on. The message before it may have been about an earlier time.",
    "unanswered": "You are being told because nobody has acknowledged it in time.",
}
_PAST = "The data came late, so nobody was warned of this at the time. This message says nothing about the present."
_STATUS = re.compile(r"(error=|\()([45]\d\d)\b")  # of HTTP and of SMTP, as Apprise logs them
_STUCK, _STUCK_FOR_URGENT = 32, 128
"""A blocked call cannot be ended, so no new one starts while this many go on."""


class AppriseSender:
    """This sender delivers alerts to one Apprise URL. Apprise blocks, so each call has a thread of its own."""

    at_once = 2

    def __init__(self, subscription: Subscription) -> None:
        self._url, self._zone = subscription.reveal("apprise"), time_zone(subscription.timezone or "UTC")
        if len(Apprise(self._url)) != 1:  # with two, a retry for one would repeat the other
            raise SettingsError("apprise: is not one URL that Apprise knows, such as mailtos://user:password@host")
        self._calls: dict[Future[None], Alert] = {}

    async def send(self, alert: Alert) -> None:
        """Send one alert, or raise a `DeliveryError`."""
        self._calls = {call: sent for call, sent in self._calls.items() if not call.done()}
        if len(self._calls) >= (_STUCK_FOR_URGENT if alert.is_urgent_news else _STUCK):
            raise DeliveryError("earlier messages to the service are still stuck")
        call: Future[None] = Future()
        call.set_running_or_notify_cancel()
        self._calls[call] = alert
        threading.Thread(target=self._call, args=(call, alert), name="apprise", daemon=True).start()
        await asyncio.wrap_future(call)

    def is_stuck_before(self, alert: Alert) -> bool:
        """Return whether a call with another alert of this one's thread still goes on."""
        going_on = (sent for call, sent in self._calls.items() if not call.done())
        return any(sent.id != alert.id and _rule_of(sent) == _rule_of(alert) for sent in going_on)

    async def close(self) -> None:
        """Leave any call that has stalled. Its thread does not keep the process alive."""

    def _call(self, call: Future[None], alert: Alert) -> None:
        try:
            self._notify(alert)
        except Exception as error:
            call.set_exception(error)
        else:
            call.set_result(None)

    def _notify(self, alert: Alert) -> None:
        title, body = format_message(alert, self._zone)
        kind = NotifyType.SUCCESS if alert.state == "resolved" and not alert.past else _TYPES[alert.severity]
        service = Apprise(self._url)  # a used one sleeps for seconds between messages, even urgent ones
        if not (result := service.notify(body, title, kind, NotifyFormat.TEXT)):
            if found := _STATUS.search(" ".join(entry.message for entry in result.logs())):
                raise DeliveryError(f"the service answered {found[2]}", int(found[2]) if found[1] == "error=" else None)
            raise DeliveryError("the service did not take it")


def _rule_of(alert: Alert) -> tuple[str, str]:
    return alert.subject, thread_of(alert)


def format_message(alert: Alert, zone: tzinfo) -> tuple[str, str]:
    """Return an alert's title and body. The body states the times, since it may be read hours later."""
    who = "Many subjects" if alert.subject == COHORT else alert.subject
    time, since = (f"{moment.astimezone(zone):%Y-%m-%d %H:%M %Z}" for moment in (alert.time, alert.since))
    lines = [
        f"{who}: {alert.message}",
        _PAST if alert.past else _CAUSES.get(alert.why or ""),
        f"At {time}." if time == since else f"At {time}. It began at {since}.",
        f"Rule {alert.rule}, on {alert.source}. Episode {alert.episode}.",
    ]
    label = f"[{alert.severity}] " if alert.state == "firing" else f"[missed {alert.severity}] " if alert.past else ""
    return f"{label}{who}: {alert.summary}", "\n".join(filter(None, lines))
