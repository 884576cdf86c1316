"""Which changes of a rule are news, and which are only history.

`present` is the subject's now: the wall clock, its newest sample, or END when nothing may be told.
"""

from msgspec.structs import replace

from physiostream.estimators.kernel import Floats
from physiostream.monitor.alerts.evaluator import Watch
from physiostream.monitor.alerts.kernels import FIRING, RESOLVED
from physiostream.monitor.alerts.manager import Desk
from physiostream.monitor.alerts.transitions import Case
from physiostream.monitor.events import Event
from physiostream.monitor.readings import SAMPLE_TIME
from physiostream.monitor.state.rebuilds import Mark
from physiostream.monitor.state.track_runner import Lane, Step
from physiostream.monitor.times import END


def tell_step(desk: Desk, lane: Lane, step: Step, present: int, now: int, events: list[Event]) -> None:
    """After samples that came in order."""
    for index, watch, condition in lane.watched:
        if (changes := step.changes.get(watch)) is not None and len(changes):
            _tell_changes(desk, watch, watch.case(lane.subject), changes, present, now, events)
        # A breach that began in a backlog may still hold, and one that a rebuild ended may still be open.
        phase, severity, time, _ = condition.brief()
        is_plain = phase == RESOLVED or watch.is_breaching(condition)
        if is_plain and time >= present - watch.fresh_ms and len(rows := step.rows[index]):
            case = watch.case(lane.subject)
            if desk.is_news(case, phase == FIRING, severity) and time >= rows[0, SAMPLE_TIME]:
                desk.report(case, watch.standing(condition), now, events)


def tell_rebuild(desk: Desk, lane: Lane, mark: Mark, present: int, now: int, events: list[Event]) -> None:
    """An old sample alone neither fires nor clears: it takes a fresh value that breaches, or an edit."""
    for _, watch, condition in lane.watched:
        case, standing = watch.case(lane.subject), watch.standing(condition)
        if watch.is_breaching(condition) and standing.time >= present - watch.fresh_ms:
            desk.report(case, standing, now, events)
        elif mark.edited and not standing.firing:
            desk.report(case, replace(standing, time=max(standing.time, mark.since)), now, events)


def _tell_changes(
    desk: Desk, watch: Watch, case: Case, changes: Floats, present: int, now: int, events: list[Event]
) -> None:
    last = watch.wording.change(changes[-1].tolist())
    # The end of an alert that people were told of is told however late it is learned.
    if last.time >= present - watch.fresh_ms or (not last.firing and present != END and desk.find(case)):
        # One that is already overtaken is news only if it has just happened, and not in a backlog.
        old = int(changes[:-1, SAMPLE_TIME].searchsorted(present - watch.fresh_ms // 3))
    else:
        old = len(changes)
    desk.file(case.subject, watch.wording, changes[:old])
    for at, row in enumerate(changes[old:].tolist(), old):
        if not desk.report(case, watch.wording.change(row), now, events):
            desk.file(case.subject, watch.wording, changes[at : at + 1])
