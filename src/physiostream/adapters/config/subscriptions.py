"""This module declares the config's `[subscriptions.NAME]` and `[heartbeat]` tables."""

import os
import re
from datetime import time
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, SecretStr, field_validator, model_validator

from physiostream.monitor.alerts.rules import Duration
from physiostream.monitor.alerts.transitions import COHORT
from physiostream.monitor.errors import SettingsError
from physiostream.monitor.events import SEVERITIES, Alert, Severity
from physiostream.monitor.samples.details.profile import time_zone
from physiostream.monitor.settings import Name
from physiostream.monitor.times import MINUTE, SECOND, to_datetime
from physiostream.monitor.track import Options

_HOURS = re.compile(r"([01]?\d|2[0-3]):([0-5]\d) ?[-–] ?([01]?\d|2[0-4]):([0-5]\d)")


def _hours(text: Any) -> tuple[time, time]:
    if found := _HOURS.fullmatch(str(text).strip()):
        start, end = time(int(found[1]), int(found[2])), time(int(found[3]) % 24, int(found[4]))
        if start != end:
            return start, end
    raise ValueError('is two different times on the 24-hour clock, such as "22:00-07:00"')


class _WithSecrets(Options):
    """Each secret KEY may instead come from the environment variable that KEY_env names."""

    model_config = ConfigDict(hide_input_in_errors=True)

    def is_set(self, key: str) -> bool:
        """Return whether the table sets `key`, either directly or through the environment."""
        given = [name for name in (key, f"{key}_env") if getattr(self, name, None) is not None]
        if len(given) == 2:
            raise ValueError(f"has both {key} and {key}_env; keep one")
        return bool(given)

    def reveal(self, key: str) -> str:
        """Return a secret. The environment is read now and not on loading, since only commands that send need it."""
        if (variable := getattr(self, f"{key}_env")) is None:
            return str(getattr(self, key).get_secret_value()).strip()
        if not (secret := os.environ.get(variable, "").strip()):
            # Its name is left out, since a secret is easily put there by mistake.
            raise SettingsError(f"{key}_env: the environment variable that it names is not set")
        return secret


class Subscription(_WithSecrets):
    """A subscription says which alerts to deliver, and whether to a webhook, to mail or chat, or to an MQTT topic."""

    webhook: SecretStr | None = None
    webhook_env: str | None = None
    secret: SecretStr | None = None
    secret_env: str | None = None
    apprise: SecretStr | None = None
    apprise_env: str | None = None
    topic: str | None = None

    subjects: tuple[Name, ...] | None = Field(default=None, min_length=1)
    groups: tuple[str, ...] | None = Field(default=None, min_length=1)
    rules: tuple[Name, ...] | None = Field(default=None, min_length=1)
    severity: Severity = "warning"
    """The subscriber is notified only of alerts that are at least this severe."""
    unanswered: Duration | None = Field(default=None, gt=0)
    """The subscriber gets only alerts that nobody has answered for this long, and by default only urgent ones."""
    quiet_hours: Annotated[tuple[time, time], BeforeValidator(_hours)] | None = None
    timezone: str | None = None
    values: bool | None = None
    """This says whether measured values are sent. By default they go to programs, but not to mail and chat."""
    timeout: Duration = Field(default=20 * SECOND, gt=0)

    @model_validator(mode="before")
    @classmethod
    def _urgent_if_unanswered(cls, table: Any) -> Any:
        return {"severity": "urgent"} | table if isinstance(table, dict) and table.get("unanswered") else table

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        return time_zone(name).key

    @field_validator("topic")
    @classmethod
    def _plain_topic(cls, topic: str) -> str:
        if not re.fullmatch(r"[^$+#][^+#]{0,999}", topic) or not topic.isprintable():
            raise ValueError("must be a topic such as physio/notify/ward, with no wildcard")
        return topic

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if sum(map(self.is_set, ("webhook", "apprise", "topic"))) != 1:
            raise ValueError("needs exactly one of webhook, apprise and topic")
        if self.is_set("webhook") != self.is_set("secret"):
            raise ValueError("a webhook goes with a secret; make one with `openssl rand -base64 32`")
        if self.quiet_hours and not self.timezone:
            raise ValueError('quiet_hours needs the subscriber\'s timezone, such as "Europe/Paris"')
        return self

    @property
    def channel(self) -> str:
        """Return the kind of destination: "webhook", "apprise" or "topic"."""
        return next(filter(self.is_set, ("webhook", "apprise", "topic")))

    def wants(self, alert: Alert, group: str | None) -> bool:
        """Return whether the alert passes this subscription's filters. `group` is its subject's roster group."""
        is_for_everybody = alert.subject == COHORT or not (self.subjects or self.groups)
        return (
            (is_for_everybody or alert.subject in (self.subjects or ()) or group in (self.groups or ()))
            and (self.rules is None or alert.rule in self.rules)
            and SEVERITIES.index(alert.severity) >= SEVERITIES.index(self.severity)
        )

    def is_quiet(self, now: int) -> bool:
        """Return whether `now` is in the quiet hours. They are in local time, so they follow daylight saving."""
        if not (self.quiet_hours and self.timezone):
            return False
        (start, end), local = self.quiet_hours, to_datetime(now).astimezone(time_zone(self.timezone)).time()
        return start <= local < end if start < end else not end <= local < start


class Heartbeat(_WithSecrets):
    """These settings say which watchdog URL the engine requests while it is healthy, and how often."""

    url: SecretStr | None = None
    url_env: str | None = None
    every: Duration = Field(default=MINUTE, gt=0)

    @model_validator(mode="after")
    def _has_url(self) -> Self:
        if not self.is_set("url"):
            raise ValueError("needs url or url_env")
        return self


class NotifySettings(Options):
    """This part of the config holds the tables that the notifier uses."""

    subscriptions: dict[Name, Subscription] = Field(default_factory=dict)
    heartbeat: Heartbeat | None = None
