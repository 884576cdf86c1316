"""Route each live alert to the subscriptions that want it, and run their deliveries."""

import asyncio
import logging
from typing import TYPE_CHECKING

from physiostream.adapters.config.subscriptions import Subscription
from physiostream.adapters.notify.delivery import Delivery, TopicDelivery, commit
from physiostream.adapters.notify.endpoint_delivery import EndpointDelivery
from physiostream.adapters.notify.senders import sender_for
from physiostream.adapters.notify.status import HEARTBEAT, statuses
from physiostream.adapters.notify.unanswered import Unanswered, forget_ended
from physiostream.adapters.store.delivery_status import Status, save
from physiostream.adapters.store.outbox import MQTT
from physiostream.monitor.alerts.default_rules import MEASURED_RULES
from physiostream.monitor.errors import SettingsError
from physiostream.monitor.times import DAY
from physiostream.monitor.tracks import BrokenPlugin, plugins

if TYPE_CHECKING:
    from physiostream.adapters.config.load import Config
    from physiostream.adapters.live.processor import Processor

log = logging.getLogger(__name__)

ORPHAN_DAYS = 7
ORPHANED = "the config has no such subscription"


class Notifier:
    """The notifier attaches the config's subscriptions and heartbeat to a processor."""

    def __init__(self, processor: "Processor") -> None:
        """Check each subscription. One that could never deliver raises `SettingsError`, which stops the start."""
        config, self._processor = processor.config, processor
        deliveries = [self._delivery(name, subscription) for name, subscription in config.subscriptions.items()]
        self._jobs = [one.run for one in deliveries] + [one.run for one in _attach(processor, deliveries)]
        if config.heartbeat:
            from physiostream.adapters.notify.heartbeat import HeartbeatSender

            self._jobs.append(HeartbeatSender(processor, config.heartbeat).run)

    async def run(self) -> None:
        """Run the deliveries and the heartbeat until cancelled. If the config has none, return after tidying up."""
        await commit(self._processor, self._tidy)
        async with asyncio.TaskGroup() as group:
            for job in self._jobs:
                group.create_task(job())

    def _delivery(self, name: str, subscription: Subscription) -> Delivery:
        check(self._processor.config, name)
        groups = {enrolment.group for enrolment in self._processor.engine.roster.values()}
        for group in set(subscription.groups or ()) - groups:
            log.warning("subscriptions.%s.groups: nobody on the roster is in %r yet", name, group)
        if subscription.topic:
            return TopicDelivery(self._processor, name, subscription)
        return EndpointDelivery(self._processor, name, subscription, sender_for(name, subscription))

    def _tidy(self, now: int) -> None:
        """Drop a removed subscription's alerts after a week.

        They are kept until then because the engine may just have been started without its config.
        """
        config, store, outbox = self._processor.config, self._processor.store, self._processor.outbox
        forget_ended(self._processor)
        known, depths = statuses(store), outbox.depths()
        for name in {*known, *depths} - {MQTT}:
            if self._processor.broker and self._processor.broker.owns(name):
                continue
            status, waiting = known.get(name, Status()), depths.get(name, 0)
            since = (status.error == ORPHANED and status.failing_since) or now
            if name in config.subscriptions or (name == HEARTBEAT and config.heartbeat):
                if status.error == ORPHANED:
                    save(store, name, Status(status.delivered_at, dropped=status.dropped))
            elif waiting and now - since < ORPHAN_DAYS * DAY:
                log.warning("%d alerts wait for %s, but %s; they are kept for a week", waiting, name, ORPHANED)
                save(store, name, Status(status.delivered_at, since, ORPHANED, status.dropped))
            else:
                if outbox.trim(name, 0):
                    log.warning("dropped %d alerts for %s: %s", waiting, name, ORPHANED)
                save(store, name, None)


def queue_for_subscriptions(processor: "Processor") -> None:
    """Queue alerts without sending them, for a command that stands in for a stopped engine.

    The next start delivers them, so the command needs no secret.
    """
    _attach(processor, [Delivery(processor, *named) for named in processor.config.subscriptions.items()])


def _attach(processor: "Processor", deliveries: list[Delivery]) -> list[Unanswered]:
    """Route the live alerts to these deliveries, and return the filters of those that take only unanswered ones."""
    filters = [Unanswered(processor, one) for one in deliveries if one.subscription.unanswered]
    processor.routes += [one.route for one in deliveries if not one.subscription.unanswered]
    processor.routes += [one.route for one in filters]
    return filters


def check(config: "Config", name: str) -> None:
    """Check a subscription's rules and topic against the whole config, and raise `SettingsError` if they clash."""
    subscription, topics = config.subscriptions[name], config.mqtt.topics
    rules = {*MEASURED_RULES, *config.rules, *(rule for plugin in plugins().values() for rule in plugin.RULES)}
    are_all_known = not any(isinstance(plugin, BrokenPlugin) for plugin in plugins().values())
    for rule in set(subscription.rules or ()) - rules if are_all_known else ():
        raise SettingsError(f"subscriptions.{name}.rules: {rule!r} is none of {', '.join(sorted(rules))}")
    if topic := subscription.topic:
        is_engines = topic.startswith(topics.root) and not topic.startswith(f"{topics.subscriptions}/")
        if is_engines or any(device.matches(topic) for device in config.devices):
            raise SettingsError(
                f"subscriptions.{name}.topic: is in use by the engine; try {topics.subscriptions}/{name}"
            )
