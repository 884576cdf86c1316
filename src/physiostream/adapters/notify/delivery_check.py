"""Send a test alert through every subscription, whatever its filters and quiet hours."""

import asyncio
import logging
import secrets
import time
from contextlib import closing

import msgspec

from physiostream.adapters import clock
from physiostream.adapters.config.load import Config
from physiostream.adapters.config.subscriptions import Subscription
from physiostream.adapters.errors import UserError
from physiostream.adapters.live.requests import PublishTest
from physiostream.adapters.live.rpc import ask
from physiostream.adapters.live.transport import TEST_SUBJECT
from physiostream.adapters.notify.notifier import check
from physiostream.adapters.notify.senders import attempt, sender_for
from physiostream.adapters.notify.status import statuses
from physiostream.adapters.store import listings
from physiostream.adapters.store.broker_queues import TOPIC
from physiostream.adapters.store.location import StoreLocation, open_shared
from physiostream.adapters.store.outbox import MQTT, Outbox
from physiostream.monitor.errors import SettingsError
from physiostream.monitor.events import Alert, Record
from physiostream.monitor.times import END, SECOND, to_datetime

log = logging.getLogger(__name__)

_ENGINE_TIMEOUT_S = 5


async def try_all(config: Config, names: list[str], location: StoreLocation) -> list[Record]:
    """Send a test alert to each named subscription, and return a record of how each attempt went."""

    async def result(name: str) -> Record:
        subscription, started = config.subscriptions[name], clock.now()
        error = await _try(config, name, location)
        word = "failed" if error else "sent"
        if not error and subscription.topic and not _confirmed_since(started, subscription.topic, location):
            word = "unverified"
            log.warning(
                "%s: only the broker's PUBACK was checked, and a broker may give one for a message that its access"
                " list denies. See that the test alert has reached a subscriber of %s",
                *(name, subscription.topic),
            )
        return {"subscription": name, "channel": subscription.channel, "result": word, "error": error}

    return await asyncio.gather(*map(result, names))


async def _try(config: Config, name: str, location: StoreLocation) -> str | None:
    """Send one test alert, and return what went wrong, or None."""
    subscription, now = config.subscriptions[name], to_datetime(clock.now())
    text, number = f"This is a test of the subscription {name}", secrets.token_hex(8)
    alert = Alert(number, number, TEST_SUBJECT, "test", "firing", "info", now, text, text, now, "test")
    try:
        check(config, name)
        if subscription.topic:
            return await asyncio.to_thread(_publish, subscription, alert, location)
        sender = sender_for(name, subscription)
    except (SettingsError, UserError) as error:
        return str(error)
    try:
        failure = await attempt(sender, subscription, alert)
        return failure.reason if failure else None
    finally:
        await sender.close()


def _publish(subscription: Subscription, alert: Alert, location: StoreLocation) -> str | None:
    """Publish through the engine's outbox, since only the engine may write to its topics. Return any error."""
    with closing(open_shared(location)) as database:
        outbox, topic, body = Outbox(database), str(subscription.topic), msgspec.json.encode(alert)
        channels = {MQTT: "the broker did not take it", TOPIC + topic: "no subscriber confirmed it"}
        try:
            ask(database, [PublishTest(TEST_SUBJECT, topic, body)], _ENGINE_TIMEOUT_S)
            deadline = clock.now() + subscription.timeout
            while waiting := [why for channel, why in channels.items() if outbox.has(channel, TEST_SUBJECT, topic)]:
                if clock.now() > deadline:
                    return f"{waiting[0]} in {subscription.timeout / SECOND:g} s"
                time.sleep(0.02)
        except UserError:
            return "a topic is tested through the engine, which is not running or does not answer"
        finally:
            for channel in channels:
                outbox.delivered([one.number for one in outbox.each_due(channel, END) if one.body == body])
            database.commit()
    return None


def _confirmed_since(start: int, topic: str, location: StoreLocation) -> bool:
    """Return whether a subscriber has confirmed an alert on this topic, which only the embedded broker can tell.

    Listening on an outside broker would not be safe. Where the username is the client id, it ends the engine's session.
    """
    with listings.snapshot(location) as reader:
        status = statuses(reader).get(TOPIC + topic)
    return bool(status and (status.delivered_at or 0) >= start)
