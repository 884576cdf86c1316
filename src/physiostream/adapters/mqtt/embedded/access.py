"""Decide who may connect to the embedded broker, and what each may write and read."""

import hmac
import os
from collections.abc import Iterable, Sequence
from typing import Any

from paho.mqtt.matcher import MQTTMatcher

from physiostream.adapters.config.mqtt import Account, MqttSettings
from physiostream.adapters.errors import UserError
from physiostream.adapters.live.transport import TEST_SUBJECT
from physiostream.monitor.alerts.transitions import COHORT
from physiostream.monitor.topics import EVENT_LEVELS, Topics


def filter_tree() -> Any:
    """Return an empty paho mapping of topic filters. Its `iter_match(topic)` yields the matching filters' values."""
    return MQTTMatcher()  # type: ignore[no-untyped-call]


class Filters:
    """This is a set of topic filters. `topic in filters` says whether any of them matches the topic."""

    def __init__(self, filters: Iterable[str]) -> None:
        self._matcher = filter_tree()
        for topic_filter in filters:
            self._matcher[topic_filter] = True

    def __contains__(self, topic: str) -> bool:
        return any(self._matcher.iter_match(topic))


class Rights:
    """These rights say which topics one account may write and read."""

    def __init__(
        self, name: str, account: Account, topics: Topics, inputs: Sequence[str], shared: Sequence[str] = ()
    ) -> None:
        """`shared` has the subscriptions' topics, each of which may carry anybody's alerts."""
        self.name = name
        self._prefix = topics.root
        self._own_inputs = Filters(topic for topic in inputs if topic.startswith(self._prefix))
        subject = account.subject or name
        writes = {"device": [topics.samples(subject, "#")], "full": ["#"]}.get(account.role, [])
        acks = {"pager": [topics.ack(account.subject or "#")], "full": [topics.ack("#")]}.get(account.role, [])
        self._under_ack, self._acks = topics.under_ack, Filters(acks)
        self._writes = Filters([*writes, *account.topics])
        self.subjects: tuple[str, ...] = ()
        """If there are any, the account receives only these subjects' alerts, on whatever topic."""
        self._reads: set[str] | Filters | None = None
        if account.role == "device":
            self._reads = {topics.event("receipt", subject), topics.event("reject", subject), topics.status}
        elif account.subject and account.role != "full":
            self.subjects = subject, COHORT, TEST_SUBJECT
            own = [topics.samples(subject, "#"), topics.ack(subject)]
            own += [topics.event(kind, subject, "#") for kind in EVENT_LEVELS]
            cohort = topics.event("alert", COHORT, "#"), topics.event("recent", COHORT)
            self._reads = Filters([*own, *cohort, topics.status, *shared])

    def is_ack(self, topic: str) -> bool:
        """Return whether the topic is for acknowledgements, whoever may write it."""
        return topic.startswith(self._under_ack)

    def may_write(self, topic: str) -> bool:
        """Return whether the account may publish here. Under the prefix, only input and acknowledgements are open."""
        if self.is_ack(topic):  # only a role allows it, however wide the account's own filters are
            return topic in self._acks
        return topic in self._writes and (not topic.startswith(self._prefix) or topic in self._own_inputs)

    def may_read(self, topic: str) -> bool:
        """Return whether the account may receive this topic. Devices get only status, receipts and rejects."""
        return self._reads is None or topic in self._reads

    def covers(self, subject: str) -> bool:
        """Return whether the account may receive this subject's alerts, on a topic that it may read."""
        return not self.subjects or subject in self.subjects


class Accounts:
    """This class checks clients' credentials. If the config has no accounts, anybody may connect."""

    def __init__(self, settings: MqttSettings, inputs: Sequence[str], shared: Sequence[str] = ()) -> None:
        self._rights = {
            name: Rights(name, each, settings.topics, inputs, shared) for name, each in settings.accounts.items()
        }
        self._anyone = None if self._rights else Rights("", Account(role="full"), settings.topics, inputs)
        self._passwords = {name: _password(name, account) for name, account in settings.accounts.items()}
        self._certificates = bool(settings.listen_tls and settings.listen_tls.client_ca_file)
        if self._certificates and not self._rights:
            raise UserError("client_ca_file needs an [mqtt.accounts.NAME] for each certificate's common name")
        for name, password in self._passwords.items():
            if not password and not self._certificates:
                raise UserError(f"mqtt.accounts.{name} needs a password, a password_env or listen_tls.client_ca_file")

    def rights_of(self, name: str) -> Rights | None:
        """Return an account's rights, or None if there is no such account. Anonymous clients have an empty name."""
        return self._rights.get(name) if name else self._anyone

    def sign_in(self, username: str | None, password: str | None, certificate: dict[str, Any] | None) -> Rights | None:
        """Return the client's rights, or None to refuse it. TLS must already have verified `certificate`."""
        if self._anyone:
            return self._anyone
        if certificate:
            names = dict(pair for part in certificate["subject"] for pair in part)
            return self._rights.get(names.get("commonName", ""))
        expected = self._passwords.get(username or "")
        if username and password and expected and hmac.compare_digest(password.encode(), expected.encode()):
            return self._rights[username]
        return None


def _password(name: str, account: Account) -> str | None:
    if account.password_env is None:
        return account.password.get_secret_value() if account.password else None
    if not (password := os.environ.get(account.password_env)):
        raise UserError(f"{account.password_env} is not set; it holds the password of mqtt.accounts.{name}")
    return password
