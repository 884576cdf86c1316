"""Send a test alert through every subscription, whatever its filters and quiet hours."""

import asyncio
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
from physiostream.adapters.notify.notifier import check
from physiostream.adapters.notify.senders import attempt, sender_for
from physiostream.adapters.store.broker_queues import TOPIC
from physiostream.adapters.store.location import StoreLocation, open_shared
from physiostream.adapters.store.outbox import MQTT, Outbox
from physiostream.monitor.errors import SettingsError
from physiostream.monitor.events import Alert, Record
from physiostream.monitor.times import END, SECOND, to_datetime

TEST = "_test"
"""This is the test alert's subject. No person can have this id."""
_ENGINE_TIMEOUT_S = 5


async def try_all(config: Config, names: list[str], location: StoreLocation) -> list[Record]:
    """Send a test alert to each named subscription, and return a record of how each attempt went."""

    async def result(name: str) -> Record:
        error = await _try(config, name, location)
        channel = config.subscriptions[name].channel
        return {"subscription": name, "channel": channel, "result": "failed" if error else "sent", "error": error}

    return await asyncio.gather(*map(result, names))


async def _try(config: Config, name: str, location: StoreLocation) -> str | None:
    """Send one test alert, and return what went wrong, or None."""
    subscription, now = config.subscriptions[name], to_datetime(clock.now())
    text, number = f"This is a test of the subscription {name}", secrets.token_hex(8)
    alert = Alert(number, number, TEST, "test", "firing", "info", now, text, text, now, "test")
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
            ask(database, [PublishTest(TEST, topic, body)], _ENGINE_TIMEOUT_S)
            deadline = clock.now() + subscription.timeout
            while waiting := [cause for channel, cause in channels.items() if outbox.has(channel, TEST, topic)]:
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
