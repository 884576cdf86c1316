"""One table gives the life of an alert. A trigger that is not listed for a phase changes nothing."""

from enum import StrEnum, auto


class Phase(StrEnum):
    """Says where an alert is in its life."""

    RESOLVED = auto()
    PENDING = auto()
    FIRING = auto()
    ACKNOWLEDGED = auto()
    SNOOZED = auto()
    SNOOZED_RESOLVED = auto()  # it cleared, and the snooze still runs
    SNOOZED_AGAIN = auto()  # it breached again during the snooze, and nobody was notified


class Trigger(StrEnum):
    """Names what can happen to an alert."""

    BREACH = auto()
    FIRE = auto()  # the breach has lasted for the rule's hold time
    WORSEN = auto()  # its severity rose, or it is urgent and either new or markedly worse
    CLEAR = auto()
    ACKNOWLEDGE = auto()
    SNOOZE = auto()
    SNOOZE_ENDED = auto()
    REPEAT = auto()
    ESCALATION = auto()
    REMINDER = auto()  # it has lasted since it was acknowledged


NOTIFY, QUIET = True, False

LIFECYCLE: dict[tuple[Phase, Trigger], tuple[Phase, bool]] = {
    (Phase.RESOLVED, Trigger.BREACH): (Phase.PENDING, QUIET),
    (Phase.RESOLVED, Trigger.FIRE): (Phase.FIRING, NOTIFY),
    (Phase.PENDING, Trigger.FIRE): (Phase.FIRING, NOTIFY),
    (Phase.PENDING, Trigger.CLEAR): (Phase.RESOLVED, QUIET),
    (Phase.FIRING, Trigger.WORSEN): (Phase.FIRING, NOTIFY),
    (Phase.FIRING, Trigger.REPEAT): (Phase.FIRING, NOTIFY),
    (Phase.FIRING, Trigger.ESCALATION): (Phase.FIRING, NOTIFY),
    (Phase.FIRING, Trigger.ACKNOWLEDGE): (Phase.ACKNOWLEDGED, QUIET),
    (Phase.FIRING, Trigger.SNOOZE): (Phase.SNOOZED, QUIET),
    (Phase.FIRING, Trigger.CLEAR): (Phase.RESOLVED, NOTIFY),
    (Phase.ACKNOWLEDGED, Trigger.WORSEN): (Phase.FIRING, NOTIFY),
    (Phase.ACKNOWLEDGED, Trigger.REMINDER): (Phase.FIRING, NOTIFY),
    (Phase.ACKNOWLEDGED, Trigger.SNOOZE): (Phase.SNOOZED, QUIET),
    (Phase.ACKNOWLEDGED, Trigger.CLEAR): (Phase.RESOLVED, NOTIFY),
    (Phase.SNOOZED, Trigger.WORSEN): (Phase.FIRING, NOTIFY),
    (Phase.SNOOZED, Trigger.ACKNOWLEDGE): (Phase.ACKNOWLEDGED, QUIET),
    (Phase.SNOOZED, Trigger.SNOOZE): (Phase.SNOOZED, QUIET),
    (Phase.SNOOZED, Trigger.SNOOZE_ENDED): (Phase.FIRING, NOTIFY),
    (Phase.SNOOZED, Trigger.CLEAR): (Phase.SNOOZED_RESOLVED, NOTIFY),
    (Phase.SNOOZED_RESOLVED, Trigger.FIRE): (Phase.SNOOZED_AGAIN, QUIET),
    (Phase.SNOOZED_RESOLVED, Trigger.WORSEN): (Phase.FIRING, NOTIFY),
    (Phase.SNOOZED_RESOLVED, Trigger.SNOOZE_ENDED): (Phase.RESOLVED, QUIET),
    (Phase.SNOOZED_AGAIN, Trigger.WORSEN): (Phase.FIRING, NOTIFY),
    (Phase.SNOOZED_AGAIN, Trigger.ACKNOWLEDGE): (Phase.ACKNOWLEDGED, QUIET),
    (Phase.SNOOZED_AGAIN, Trigger.SNOOZE): (Phase.SNOOZED_AGAIN, QUIET),
    (Phase.SNOOZED_AGAIN, Trigger.SNOOZE_ENDED): (Phase.FIRING, NOTIFY),
    (Phase.SNOOZED_AGAIN, Trigger.CLEAR): (Phase.SNOOZED_RESOLVED, QUIET),
}
