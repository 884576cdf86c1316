"""Choose a subscription's sender, and make attempts with it. A library is imported only if the config uses it."""

import asyncio
from collections.abc import Awaitable
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from physiostream.adapters.config.subscriptions import Subscription
from physiostream.monitor.errors import SettingsError
from physiostream.monitor.events import Alert

NO_DATA = "(no recent data)"


_REFUSALS = (400, 409, 410, 413, 415, 422)
"""These HTTP statuses find fault with the message. Any other may well be the endpoint's own passing trouble."""


class Failure(NamedTuple):
    """An attempt failed. Its reason is logged and stored, so it quotes neither the URL nor the endpoint's answer."""

    reason: str
    status: int | None = None
    """This is the HTTP status, if there was one."""
    retry_after_s: float = 0.0
    is_timeout: bool = False

    @property
    def is_refusal(self) -> bool:
        """Return whether the endpoint refused the message itself, so that sending it again is unlikely to help."""
        return self.status in _REFUSALS


class DeliveryError(Exception):
    """A sender raises this with the details of a `Failure`."""

    def __init__(self, reason: str, status: int | None = None, retry_after_s: float = 0.0) -> None:
        super().__init__(reason)
        self.failure = Failure(reason, status, 0.0 if status in _REFUSALS else retry_after_s)


class Sender(Protocol):
    """A sender carries alerts to one outside endpoint."""

    at_once: int
    """This many routine alerts may be on their way together."""

    async def send(self, alert: Alert) -> None:
        """Return once the endpoint has accepted the alert, or raise a `DeliveryError`."""

    def is_stuck_before(self, alert: Alert) -> bool:
        """Return whether another alert of this one's thread may still be sent by a call that could not be ended."""

    async def close(self) -> None:
        """Release the sender's connections or threads."""


def sender_for(name: str, subscription: Subscription) -> Sender:
    """Return the sender for a webhook or Apprise subscription."""
    try:
        if subscription.channel == "webhook":
            from physiostream.adapters.notify.webhooks import WebhookSender

            return WebhookSender(subscription)
        from physiostream.adapters.notify.apprise_sender import AppriseSender

        return AppriseSender(subscription)
    except SettingsError as error:
        raise SettingsError(f"subscriptions.{name}.{error}") from None


async def attempt(sender: Sender, subscription: Subscription, alert: Alert) -> Failure | None:
    """Try once to send an alert, and return what went wrong, or None if it was delivered."""
    return await failure_of(sender.send(redacted(subscription, alert)), subscription.timeout)


async def failure_of(sending: Awaitable[None], timeout_ms: int) -> Failure | None:
    """Await `sending` for at most `timeout_ms`, and return what went wrong, or None."""
    try:
        async with asyncio.timeout(timeout_ms / 1000):
            await sending
    except DeliveryError as error:
        return error.failure
    except TimeoutError:
        return Failure(f"no answer in {timeout_ms / 1000:g} s", is_timeout=True)
    except Exception as error:  # a library's fault must not stop the engine
        return Failure(type(error).__name__)
    return None


def redacted(subscription: Subscription, alert: Alert) -> Alert:
    """Return the alert as this subscription may see it, which may be without its measured value."""
    shows_values = subscription.channel != "apprise" if subscription.values is None else subscription.values
    if shows_values or alert.message.endswith(NO_DATA):
        return alert
    return replace(alert, message=alert.summary, value=None)
