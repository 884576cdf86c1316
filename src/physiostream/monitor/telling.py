"""Which changes of a rule are news, and which are only history.

`present` is the subject's now: the wall clock, its newest sample, or END when nothing may be told.
"""

from msgspec.structs import replace

from physiostream.monitor.desk import Case, Desk
from physiostream.monitor.events import Event
from physiostream.monitor.lane import Lane, Step
from physiostream.monitor.lifecycle import Phase
from physiostream.monitor.readings import SAMPLE_TIME
from physiostream.monitor.rebuilds import Mark
from physiostream.monitor.times import END


def tell_step(desk: Desk, lane: Lane, step: Step, present: int, now: int, events: list[Event]) -> None:
    """After samples that came in order."""
    is_open = lane.subject in desk.open
    for (index, watch), condition, changes in zip(lane.watches, lane.conditions, step.changes, strict=True):
        if not (changes or is_open or condition.phase is Phase.FIRING) or not len(rows := step.rows[index]):
            continue
        case, fresh_since = Case.on(lane.subject, watch), present - watch.fresh_ms
        for change in changes:
            if change is not changes[-1]:  # already overtaken: news only if it has just happened, not in a backlog
                is_news = change.time >= present - watch.fresh_ms // 3
            else:  # the end of an alert that people were told of is told however late it is learned
                is_news = change.time >= fresh_since or (not change.firing and present != END)
            if not (is_news and desk.report(case, change, now, events)):
                desk.file(case, change)
        # A breach that began in a backlog may still hold, and one that a rebuild ended may still be open.
        is_plain = condition.phase is Phase.RESOLVED or watch.is_breaching(condition)
        if is_plain and condition.time >= max(fresh_since, rows[0, SAMPLE_TIME]):
            desk.report(case, watch.standing(condition), now, events)


def tell_rebuild(desk: Desk, lane: Lane, mark: Mark, present: int, now: int, events: list[Event]) -> None:
    """An old sample alone neither fires nor clears: it takes a fresh value that breaches, or an edit."""
    for (_, watch), condition in zip(lane.watches, lane.conditions, strict=True):
        case, standing = Case.on(lane.subject, watch), watch.standing(condition)
        if watch.is_breaching(condition) and condition.time >= present - watch.fresh_ms:
            desk.report(case, standing, now, events)
        elif mark.edited and not standing.firing:
            desk.report(case, replace(standing, time=max(condition.time, mark.since)), now, events)
