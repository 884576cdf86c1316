"""The ways out of the engine. Each library is imported only by a config that uses it."""

import asyncio
from collections.abc import Awaitable
from typing import Protocol

from msgspec.structs import replace

from physiostream.adapters.config.subscriptions import Subscription
from physiostream.monitor.errors import SettingsError
from physiostream.monitor.events import Alert

NO_DATA = "(no recent data)"


class DeliveryError(Exception):
    """Its message is logged and stored, so it quotes neither the URL nor the endpoint's answer."""


class Sender(Protocol):
    at_once: int
    """How many alerts may be on their way together."""

    async def send(self, alert: Alert) -> None: ...

    async def close(self) -> None: ...


def sender_for(name: str, subscription: Subscription) -> Sender:
    try:
        if subscription.channel == "webhook":
            from physiostream.adapters.notify.webhooks import WebhookSender

            return WebhookSender(subscription)
        from physiostream.adapters.notify.apprise_sender import AppriseSender

        return AppriseSender(subscription)
    except SettingsError as error:
        raise SettingsError(f"subscriptions.{name}.{error}") from None


async def attempt(sender: Sender, subscription: Subscription, alert: Alert) -> str | None:
    return await failure_of(sender.send(redacted(subscription, alert)), subscription.timeout)


async def failure_of(sending: Awaitable[None], timeout_ms: int) -> str | None:
    """What went wrong, if anything did."""
    try:
        async with asyncio.timeout(timeout_ms / 1000):
            await sending
    except DeliveryError as error:
        return str(error)
    except TimeoutError:
        return f"no answer in {timeout_ms / 1000:g} s"
    except Exception as error:  # a library's fault must not stop the engine
        return type(error).__name__
    return None


def redacted(subscription: Subscription, alert: Alert) -> Alert:
    shows_values = subscription.channel != "apprise" if subscription.values is None else subscription.values
    if shows_values or alert.message.endswith(NO_DATA):
        return alert
    return replace(alert, message=alert.summary, value=None)
