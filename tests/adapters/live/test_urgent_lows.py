"""Whatever happens to devices, clocks, the engine and its receivers, every subscriber hears of an urgent low.

No two samples have the same value, so an alert's value says which sample it is about, whatever any clock said.
"""

import logging
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count, pairwise
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test
from stand_ins import WEBHOOK_FAULTS, Site
from subscribers import NO_TRACKS, SECRET
from support import START

from physiostream.adapters.live.requests import Respond
from physiostream.adapters.store.sqlite import open_exclusive

SECOND, MINUTE, HOUR = 1000, 60_000, 3_600_000
URGENT_BELOW, CLEAR_AT, FRESH_FOR = 54, 75, 30 * MINUTE  # as the manual gives them
LONGEST_GAP = 2 * HOUR

CONFIG = f"""{NO_TRACKS}
subscriptions.ward = {{ webhook = "http://hooks.invalid/ward", secret = "{SECRET}" }}
subscriptions.doctor = {{ webhook = "http://hooks.invalid/doctor", secret = "{SECRET}", severity = "urgent" }}
subscriptions.pager = {{ topic = "physio/notify/pager", severity = "urgent" }}
"""


@dataclass
class Glucose:
    subject: str
    device: str
    value: float | None
    """It is None once the sample is retracted."""
    taken: int
    """This is the true time."""
    stamp: int
    """This is the time that the device gave."""
    clocks: tuple[int, int] = (0, 0)
    """These are the errors of the device's clock when it was taken, and of the engine's when it arrived."""
    arrived: int = 0

    @property
    def source(self):
        return self.device, self.clocks

    @property
    def is_dated(self):
        """Nobody can tell when a sample was taken if it was delayed and a clock is wrong too."""
        return self.arrived == self.taken or self.clocks == (0, 0)

    @property
    def seems_taken(self):
        """Nothing can have been taken after it arrived, whatever its stamp says."""
        return min(self.stamp, self.arrived + self.clocks[1]), self.stamp


# The model. Each function takes one person's samples that have reached the engine, in the order of their true times.


def can_be_placed(sample, samples):
    """One sample from a clock that was set back looks like a late one. Two live ones in a row do not."""
    earlier = [one for one in samples if one.taken < sample.taken]
    if all(one.seems_taken < sample.seems_taken for one in earlier):
        return True
    pair = [*(one for one in earlier if one.device == sample.device), sample][-2:]
    return len(pair) == 2 and all(one.arrived == one.taken and one.source == sample.source for one in pair)


def is_urgent_now(samples, now):
    newest = samples[-1]
    return newest.value < URGENT_BELOW and now - newest.taken < FRESH_FOR and can_be_placed(newest, samples)


def episode_start(samples):
    """Return the end of the last recovery or long gap. No alert about a sample before it is about this episode."""
    start, lows = 0, []
    for before, sample in pairwise(samples[:1] + samples):
        if sample.taken - before.taken > LONGEST_GAP and sample.clocks == before.clocks == (0, 0):
            start, lows = sample.taken, []
        if sample.value < CLEAR_AT:
            lows.append(sample)
        elif lows and sample.is_dated and can_be_placed(sample, samples):
            recent = [low for low in lows if sample.taken - low.taken <= FRESH_FOR]
            # The manual lets the last low of another device, or from before a clock changed, count for a while.
            if all(low.source == sample.source and low.is_dated for low in recent):
                start, lows = sample.taken, []
    return start


def check_told(heard, start, taken_by_value, is_rewritten):
    """Check one subscriber's alerts on one person's `glucose_low`, while that person is urgently low.

    The alert must not be filed under an earlier episode, unless the two may have been told apart only afterwards.
    """
    news = [alert for at, alert in enumerate(heard) if alert["id"] not in {seen["id"] for seen in heard[:at]}]
    firing = [
        (alert, taken_by_value[alert["value"]]) for alert in news if alert["state"] == "firing" and "value" in alert
    ]
    told = {alert["episode"] for alert, taken in firing if taken >= start and alert["severity"] == "urgent"}
    earlier = {alert["episode"] for alert, taken in firing if taken < start and not is_rewritten}
    assert told - earlier, "not told of this episode"
    assert news[-1]["state"] == heard[-1]["state"] == "firing", "the last word is an all-clear"


# The world. Hypothesis prefers the first of each choice when it shortens a failure.

subjects = st.sampled_from(["ann", "ann", "ann", "ann", "bob", "cy"])
devices = st.sampled_from(["arm", "arm", "arm", "belly"])
levels = st.sampled_from([45, 110, 52, 110, 30, 65, 72])
courses = st.lists(levels, min_size=1, max_size=8)
clock_errors = st.sampled_from([0, -HOUR, HOUR, -7 * MINUTE, 7 * MINUTE, -5 * HOUR, 5 * HOUR])
orders = st.sampled_from(["oldest first", "newest first"]) | st.randoms(use_true_random=False)
packings = st.sampled_from(["one message", "one batch", "singly", "slowly"])
crashes = st.sampled_from([None, None, None, None, "before", "after"])


class UrgentLows(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.site = Site(CONFIG, self.open_database, START)
        self.site.start()
        self.serials, self.taken_by_value, self.device_errors = count(1), {}, {}
        self.withheld, self.arrived = [], []
        self.rewritten = set()
        """These subjects have had a correction, a retraction or a sample that came after a newer one."""

    @contextmanager
    def open_database(self):
        with open_exclusive(Path(self.folder.name)) as database:
            database.read("PRAGMA synchronous = OFF")  # only the process dies here, so the disk need not be waited for
            yield database

    @rule(subject=subjects, device=devices, course=courses, crash=crashes, check=st.booleans())
    def send_live(self, subject, device, course, crash, check):
        for level in course:
            self.send([self.measure(subject, device, level)], "one message", crash)
            if check:
                self.settle_and_check()

    @rule(subject=subjects, device=devices, course=courses, order=orders, packing=packings, crash=crashes)
    def send_backlog(self, subject, device, course, order, packing, crash):
        self.send(ordered([self.measure(subject, device, level) for level in course], order), packing, crash)
        self.settle_and_check()

    @rule(subject=subjects, device=devices, course=courses)
    def withhold(self, subject, device, course):
        self.withheld += [self.measure(subject, device, level) for level in course]

    @precondition(lambda self: self.withheld)
    @rule(order=orders, packing=packings, crash=crashes)
    def send_withheld(self, order, packing, crash):
        samples, self.withheld = self.withheld, []
        self.send(ordered(samples, order), packing, crash)

    @precondition(lambda self: self.editable())
    @rule(back=st.integers(0, 5), level=st.none() | levels, crash=crashes)
    def correct_or_retract(self, back, level, crash):
        sample = self.editable()[-1 - back % len(self.editable())]
        self.rewritten.add(sample.subject)
        value = level and self.unique_value(level, sample.taken)
        body = as_json(sample) | {"value": value, "action": "correct" if value else "retract"}
        body = {key: field for key, field in body.items() if field is not None}
        self.hand_over([(sample.subject, body, partial(setattr, sample, "value", value))], crash)

    @rule(subject=subjects, snooze_ms=st.sampled_from([None, None, 20 * MINUTE, 8 * HOUR]))
    def acknowledge_or_snooze(self, subject, snooze_ms):
        self.site.ask(Respond(subject, snooze_ms=snooze_ms))

    @rule(error=clock_errors)
    def set_engine_clock(self, error):
        self.site.clock_error = error

    @rule(subject=subjects, device=devices, error=clock_errors)
    def set_device_clock(self, subject, device, error):
        self.device_errors[subject, device] = error

    @rule(ms=st.sampled_from([50, 3 * SECOND, 11 * MINUTE, 40 * MINUTE, 3 * HOUR]))
    def wait(self, ms):
        self.site.wait(ms)

    @rule(crash=st.booleans(), subject=subjects, device=devices, meanwhile=st.just([]) | courses)
    def restart(self, crash, subject, device, meanwhile):
        self.site.stop(crash=crash)
        for level in meanwhile:
            self.send([self.measure(subject, device, level)], "one message", None)
        self.site.start()

    @rule(name=st.sampled_from(["ward", "doctor"]), fault=st.none() | st.sampled_from(WEBHOOK_FAULTS))
    def set_webhook(self, name, fault):
        self.site.webhooks.faults[name] = fault

    @rule(is_up=st.sampled_from([True, True, False]))
    def cut_broker_connection(self, is_up):
        self.site.broker.set_up(is_up)

    @rule(is_over=st.booleans())
    def set_broker_quota(self, is_over):
        self.site.broker.is_over_quota = is_over

    @rule(subject=subjects, course=courses, fault=st.sampled_from(WEBHOOK_FAULTS), crash=crashes)
    def send_while_all_receivers_fail(self, subject, course, fault, crash):
        """The rules above seldom end a failure soon enough after an alert for its loss to show."""
        self.site.webhooks.faults.update(ward=fault, doctor=fault)
        self.site.broker.is_over_quota = True
        self.send_live(subject, "arm", course, crash, check=False)
        self.site.wait(3 * SECOND)
        self.mend_receivers()

    @rule()
    def mend_receivers(self):
        self.site.broker.is_over_quota = False
        self.site.webhooks.faults.clear()
        if not self.site.broker.is_up:
            self.site.broker.set_up(True)
        self.settle_and_check()

    @rule()
    def settle_and_check(self):
        """Wait for longer than any retry takes, but not for so long that a repeat could cover up a lost alert."""
        self.site.wait(2 * MINUTE, turns=12)
        for subject in sorted({sample.subject for sample in self.arrived}):
            own = [sample for sample in self.arrived if sample.subject == subject and sample.value]
            own.sort(key=lambda sample: sample.taken)
            if own and is_urgent_now(own, self.site.now):
                for name, heard in self.reachable_subscribers(subject):
                    heard = [alert for alert in heard if (alert["subject"], alert["rule"]) == (subject, "glucose_low")]
                    try:
                        check_told(heard, episode_start(own), self.taken_by_value, subject in self.rewritten)
                    except AssertionError as error:
                        error.add_note("\n".join(map(str, [f"{name} heard:", *heard, "The samples:", *own])))
                        raise

    def teardown(self):
        self.site.close()
        self.folder.cleanup()

    def reachable_subscribers(self, subject):
        broker, webhooks = self.site.broker, self.site.webhooks
        topics = [f"physio/alerts/{subject}/glucose_low", "physio/notify/pager"]
        yield from ((topic, broker.heard[topic]) for topic in topics if broker.is_up and not broker.is_over_quota)
        yield from ((name, webhooks.heard[name]) for name in ("ward", "doctor") if not webhooks.faults.get(name))

    def measure(self, subject, device, level):
        """Wait for the device's next sample. Each takes one every five minutes, and the two are a minute apart."""
        self.site.wait(5 * MINUTE - (self.site.now - MINUTE * (device == "belly")) % (5 * MINUTE))
        now, error = self.site.now, self.device_errors.get((subject, device), 0)
        return Glucose(subject, device, self.unique_value(level, now), now, now + error)

    def unique_value(self, level, taken):
        value = round(level + next(self.serials) / 1000, 3)
        self.taken_by_value[value] = taken
        return value

    def editable(self):
        """Return the samples that a correction can name: those that share their identity with no other."""
        names = [(sample.subject, sample.device, sample.stamp) for sample in self.arrived]
        return [one for one, name in zip(self.arrived, names, strict=True) if one.value and names.count(name) == 1]

    def send(self, samples, packing, crash):
        if packing == "one message":
            owners = sorted({sample.subject for sample in samples})
            groups = [[sample for sample in samples if sample.subject == subject] for subject in owners]
        else:
            groups = [[sample] for sample in samples]
        messages = [(own[0].subject, list(map(as_json, own)), partial(self.note_arrival, own)) for own in groups]
        if packing.startswith("one"):
            self.hand_over(messages, crash)
            return
        for message in messages:
            self.hand_over([message], crash if message is messages[len(messages) // 2] else None)
            self.site.wait(3 * SECOND if packing == "slowly" else 20)

    def hand_over(self, messages, crash):
        """Give messages to the broker. The engine may crash before or after it commits them, and then starts again."""
        if crash:
            self.site.crash_at(crash)
        self.site.broker.send(*messages)
        if crash:
            self.site.stop(crash=True)
            self.site.start()

    def note_arrival(self, samples):
        for sample in samples:
            sample.arrived, sample.clocks = self.site.now, (sample.stamp - sample.taken, self.site.clock_error)
            if any(one.subject == sample.subject and one.taken > sample.taken for one in self.arrived):
                self.rewritten.add(sample.subject)
        self.arrived += samples


def ordered(samples, order):
    if order == "newest first":
        samples.reverse()
    elif order != "oldest first":
        order.shuffle(samples)
    return samples


def as_json(sample):
    return {"signal": "glucose", "time": sample.stamp, "value": sample.value, "unit": "mg/dL", "device": sample.device}


def test_every_subscriber_is_told_of_each_urgent_low(caplog):
    caplog.set_level(logging.CRITICAL, "physiostream")  # thousands of failed deliveries would bury a failure's report
    run_state_machine_as_test(UrgentLows, settings=settings(max_examples=80, stateful_step_count=20))
