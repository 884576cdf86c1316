"""This module puts samples into the log. A duplicate changes nothing, and only a correction replaces a value."""

from collections.abc import Sequence

from msgspec.structs import replace

from physiostream.monitor.outcome import Outcome
from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.state.log import Log
from physiostream.monitor.state.wrong_clocks import are_on_one_clock
from physiostream.monitor.times import stamp

# Whichever arrives first, a correction beats the original and a retraction beats both. Of two originals the first to
# arrive stands, and of two corrections the last.
_PRECEDENCE = {None: 0, "correct": 1, "retract": 2}
_MOST_CLOCKS = 4
"""This many samples of one device can give one time, if its clock was changed between each two."""


def store_new(log: Log, samples: Sequence[Sample], newest: int, outcome: Outcome) -> Sequence[Sample]:
    """Log ordered samples of one subject and signal, and return those that changed the log.

    `newest` is the time of the newest one that was logged before.
    """
    first, last = samples[0], samples[-1]
    if first.time > newest and (first is last or len({one.time for one in samples}) == len(samples)):
        log.append_samples(samples)
        return samples
    end = last.time + _MOST_CLOCKS
    logged = {(one.time, one.device): one for one in log.samples(first.subject, first.signal, first.time, end)}
    changed: dict[tuple[int, str], Sample] = {}
    for sample in samples:
        if (sample.time, sample.device) in logged:
            sample = _moved_past_other_clocks(sample, logged)
        known = logged.get(identity := (sample.time, sample.device))
        if known is None:
            logged[identity] = changed[identity] = sample
        elif _supersedes(sample, known):
            logged[identity] = changed[identity] = replace(sample, alert_time=known.alert_time)
        elif sample.action is None and known.action is None and not _agree(sample, known):
            advice = 'send it with "action": "correct" to replace that'
            message = f"{sample.signal} at {stamp(sample.time)} is already stored with another value; {advice}"
            outcome.events.append(sample.reject("conflict", message))
        else:
            outcome.duplicates += 1
    if changed:
        log.replace_samples(first.subject, first.signal, first.time, end, [logged[key] for key in sorted(logged)])
    return [changed[identity] for identity in sorted(changed)]


def remove(log: Log, samples: Sequence[Sample]) -> list[Sample]:
    """Take ordered `samples` of one subject and signal out of the log, unless they have been changed since."""
    first, last = samples[0], samples[-1]
    unwanted = {(sample.time, sample.device): sample for sample in samples}
    kept: list[Sample] = []
    removed: list[Sample] = []
    for known in log.samples(first.subject, first.signal, first.time, last.time):
        sample = unwanted.get((known.time, known.device))
        (removed if sample and sample.action == known.action and _agree(sample, known) else kept).append(known)
    log.replace_samples(first.subject, first.signal, first.time, last.time, kept)
    return removed


def is_corrected_otherwise(log: Log, sample: Sample) -> bool:
    """Return whether `sample` would replace a correction."""
    logged = log.samples(sample.subject, sample.signal, sample.time, sample.time) if sample.action else ()
    return any(known.device == sample.device and _corrects_again(sample, known) for known in logged)


def _moved_past_other_clocks(sample: Sample, logged: dict[tuple[int, str], Sample]) -> Sample:
    """Return a sample whose time is taken, moved on by a millisecond if that is only because a clock was wrong."""
    sharing = [logged[sample.time, sample.device]]
    while len(sharing) < _MOST_CLOCKS and (known := logged.get((sample.time + len(sharing), sample.device))):
        if are_on_one_clock(known, sharing[-1]):
            break
        sharing.append(known)
    if sample.action:  # an edit means the one that came last
        return replace(sample, time=sharing[-1].time)
    same = [known for known in sharing if known.action or _agree(sample, known)]
    same += [known for known in sharing if are_on_one_clock(sample, known)]
    return replace(sample, time=same[0].time if same else sample.time + len(sharing))


def _supersedes(sample: Sample, known: Sample) -> bool:
    return _corrects_again(sample, known) or _PRECEDENCE[sample.action] > _PRECEDENCE[known.action]


def _corrects_again(sample: Sample, known: Sample) -> bool:
    return sample.action == known.action == "correct" and not _agree(sample, known)


def _agree(one: Sample, other: Sample) -> bool:
    return (one.value, one.censored, one.details) == (other.value, other.censored, other.details)
