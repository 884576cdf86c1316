"""Send signed Standard Webhooks, and the plain HTTP requests of the heartbeat."""

import base64
import logging
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
import msgspec
from standardwebhooks import Webhook

from physiostream.adapters.config.subscriptions import Heartbeat, Subscription
from physiostream.adapters.notify.senders import DeliveryError
from physiostream.monitor.errors import SettingsError
from physiostream.monitor.events import Alert

logging.getLogger("httpx").setLevel(logging.WARNING)  # below that it logs each URL

SECRET_BYTES = 24  # the least that the standard allows
_NO_LIMIT = httpx.Limits(max_connections=None)  # in a full pool, an urgent alert would wait for attempts that hang


class Endpoint:
    """An endpoint makes HTTP requests to one secret URL, and keeps that URL out of its errors."""

    def __init__(self, settings: Subscription | Heartbeat, key: str) -> None:
        self._url = _checked_url(settings.reveal(key), key)
        self._client = httpx.AsyncClient(timeout=None, limits=_NO_LIMIT, headers={"user-agent": "physiostream"})

    async def request(self, method: str, **options: Any) -> None:
        """Make one request, which the caller must time out. A redirect is a failure, and the body is never read."""
        try:
            async with self._client.stream(method, self._url, **options) as response:
                if not response.is_success:
                    status = response.status_code
                    raise DeliveryError(f"HTTP {status}", status, retry_after_s(response.headers))
        except httpx.ConnectError as error:
            is_untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
            raise DeliveryError("its certificate is not trusted" if is_untrusted else "could not connect") from None
        except httpx.HTTPError as error:
            raise DeliveryError(f"the connection failed ({type(error).__name__})") from None

    async def close(self) -> None:
        """Close the HTTP connections."""
        await self._client.aclose()


class WebhookSender(Endpoint):
    """This sender posts alerts as JSON, signed as the Standard Webhooks specification describes."""

    at_once = 8

    def __init__(self, subscription: Subscription) -> None:
        self._signer = Webhook(_key(subscription.reveal("secret")))
        super().__init__(subscription, "webhook")

    async def send(self, alert: Alert) -> None:
        """Post one alert. Each attempt is signed afresh, and keeps the alert's id."""
        body, now = msgspec.json.encode(alert), datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": alert.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(alert.id, now, body.decode()),
        }
        await self.request("POST", content=body, headers=headers)

    def is_stuck_before(self, alert: Alert) -> bool:
        """Return False, since a request ends with its attempt."""
        return False


def retry_after_s(headers: httpx.Headers) -> float:
    """Return the seconds that Retry-After asks for, or 0. A date counts from the answer's own Date, if it has one."""
    text = headers.get("retry-after", "").strip()
    if text.isascii() and text.isdigit():
        return float(text)
    until, now = _date(text), _date(headers.get("date", "")) or datetime.now(UTC)
    return max((until - now).total_seconds(), 0.0) if until else 0.0


def _date(text: str) -> datetime | None:
    with suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(text)
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None


def _checked_url(text: str, key: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, ValueError):  # their messages quote it
        if (url := httpx.URL(text)).scheme in ("http", "https") and url.host:
            return url
    raise SettingsError(f"{key}: is not an https:// or http:// URL")


def _key(secret: str) -> bytes:
    with suppress(ValueError):
        digits = secret.removeprefix("whsec_").rstrip("=")
        if len(key := base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)) >= SECRET_BYTES:
            return key
    raise SettingsError(f"secret: is not {SECRET_BYTES} or more bytes in base64; try `openssl rand -base64 32`")
