"""Carry out the acknowledgements that subscribers publish.

An acknowledgement names the change of an alert that its sender saw. It may come late, twice, or from a broker that
retained it, so it counts only while nothing but repeats of that change has been sent since.
"""

import re

import msgspec

from physiostream.adapters.live.processor import Processor
from physiostream.adapters.live.requests import Respond
from physiostream.monitor.alerts.lifecycle import Phase
from physiostream.monitor.alerts.manager import is_markedly_worse
from physiostream.monitor.alerts.rules import Rule
from physiostream.monitor.alerts.transitions import COHORT
from physiostream.monitor.events import Acknowledgement, Alert, Reject
from physiostream.monitor.ingest.decode import parse_payload
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.samples.sample import RefusedError, checked_subject

COPY_MARK = "~"
"""A copy of a change for one subscription has the change's id, this mark, and the subscription's name."""
_BOUND = re.compile(r"\([<>]")
"""This finds a value past a sensor's range in an alert's message, as in "Glucose is low (<40 mg/dL)"."""


def acknowledge(processor: Processor, named: str, payload: bytes, now: int) -> tuple[Outcome, bool]:
    """Carry out a message for the subject that its topic `named`. Return any reject, and whether an alert changed."""
    subject = alert_id = None
    try:
        if "/" in named:
            raise RefusedError("unknown_topic", "an acknowledgement's topic ends with the subject")
        subject = named if named == COHORT else checked_subject(named)
        alert_id = _alert_id(payload)
        episode = _episode_to_acknowledge(processor, subject, alert_id)
    except RefusedError as error:
        return Outcome(events=[Reject(subject, error.reason, str(error), alert_id)]), False
    if episode is None:
        return Outcome(), False
    return Respond(subject, episode=episode).apply(processor, now)[0], True


def _alert_id(payload: bytes) -> str:
    try:
        return msgspec.convert(parse_payload(payload), Acknowledgement).id
    except msgspec.ValidationError:
        advice = "an acknowledgement is the alert's own JSON, or {\"id\": ...} with the alert's id"
        raise RefusedError("malformed", advice) from None


def _episode_to_acknowledge(processor: Processor, subject: str, alert_id: str) -> str | None:
    """Return the episode of a change, or None if it needs no answer. Refuse a change that is unknown or outdated."""
    if (seen := processor.store.notified_alert(subject, alert_id.partition(COPY_MARK)[0])) is None:
        raise RefusedError("unknown_alert", f"no alert with this id was sent for {subject}")
    alerts = processor.engine.alerts
    found = next((one for one in alerts.open.get(subject, {}).values() if one.alert.episode == seen.episode), None)
    if found is None or found.phase is not Phase.FIRING:  # a redelivery must not replace a snooze, or delay a reminder
        return None
    since = [*processor.store.notified_after(seen), found.alert]
    rule = alerts.key_of(found).rule
    if not all(_only_repeats(later, seen, rule) for later in since if later.episode == seen.episode):
        advice = f"the alert has got worse or needs a new answer since; acknowledge its change {found.alert.id}"
        raise RefusedError("outdated_alert", advice)
    return seen.episode


def _only_repeats(later: Alert, seen: Alert, rule: Rule | None) -> bool:
    """Return whether a change is no news to somebody who saw an earlier one. A repeat may carry a worse value."""
    if later.id == seen.id:
        return True
    if later.why not in ("repeat", "still_firing") or later.severity != seen.severity:
        return False
    return not is_markedly_worse(rule, later.value, seen.value, bool(_BOUND.search(later.message)))
