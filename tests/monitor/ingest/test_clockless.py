import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import START

from physiostream.adapters.config.load import Config
from physiostream.adapters.live.transport import Incoming
from physiostream.adapters.store.exports import exported
from physiostream.adapters.store.sqlite import open_exclusive
from physiostream.adapters.store.store import Store
from physiostream.monitor import Engine, Notice, Reject, Settings
from physiostream.monitor.ingest.intake import Intake
from physiostream.monitor.times import END
from physiostream.monitor.tracks import plugins

NO_TRACKS = {name: {"enabled": False} for name in plugins()}


def record(uptime, boot="a", **more):
    return {"signal": "glucose", "boot": boot, "uptime": uptime, "value": 100 + uptime % 41, "unit": "mg/dL", **more}


class Site:
    """The device booted at START, and times are seconds since then."""

    def __init__(self, settings=None, log=None):
        self.engine = Engine(settings or Settings(tracks=NO_TRACKS), log)
        self.faults = []

    def take(self, now, *records, subject="p01"):
        """Through a new intake, so that nothing rests on its memory."""
        message = Incoming(f"physio/in/{subject}", json.dumps(records).encode())
        outcome = Intake(self.engine).take([message], START + round(1000 * now))
        self.faults += [event.reason for event in outcome.events if isinstance(event, Reject | Notice)]
        return outcome

    def times(self):
        return [(sample.time - START) / 1000 for sample in self.engine.log.samples("p01", "glucose", 0, END)]


def test_a_resend_keeps_its_time():
    site = Site()
    site.take(100.2, record(100))
    site.take(400.1, record(400))
    assert site.take(9000, record(100), record(400, sent_uptime=9000)).duplicates == 2
    assert site.times() == [100.2, 400.2]


def test_a_sample_that_waited_on_the_device_says_when_it_was_sent():
    site = Site()
    site.take(5000, record(100, sent_uptime=5000))
    assert site.times() == [100]


@given(st.integers(10, 10**6), st.integers(1, 30), st.integers(1, 8))
def test_a_backlog_from_the_broker_ends_at_its_true_times(wait, count, batch):
    site, uptimes = Site(), [300 * step for step in range(count)]
    back_at = uptimes[-1] + wait
    for at in range(0, count, batch):
        site.take(back_at + at / 100, *map(record, uptimes[at : at + batch]))
    site.take(back_at + 10, record(back_at + 10))
    site.take(back_at + 20, *map(record, uptimes))
    assert (site.times(), site.faults) == ([*uptimes, back_at + 10], [])


def test_moved_samples_give_the_readings_of_a_device_with_a_clock(tmp_path):
    with open_exclusive(tmp_path / "a") as one, open_exclusive(tmp_path / "b") as other:
        clockless, clocked = Site(Config(), Store(one)), Site(Config(), Store(other))
        for uptime in range(0, 6001, 300):
            clockless.take(6000, record(uptime))
            clocked.take(6000, record(uptime, time=START + 1000 * uptime))
        clockless.engine.settle(START + 6_001_000)
        for site in (clockless, clocked):
            site.engine.log.commit()
        found, wanted = (list(exported(site.engine.log, "readings", None)) for site in (clockless, clocked))
    assert found == wanted != []


def test_a_move_leaves_other_samples_alone_and_uses_up_no_room_for_subjects():
    site = Site(Settings(tracks=NO_TRACKS, limits={"subjects": 2}))
    site.take(1000, record(100))
    site.take(1000, record(400))
    site.take(1000, record(0, time=START + 800_000))
    site.take(1000, record(1000))
    site.take(1000, record(1), subject="p02")
    assert (site.times(), site.faults) == ([100, 400, 800, 1000], [])


def test_a_fast_clock_is_followed_and_its_resends_keep_their_times():
    site, moments = Site(), range(0, 200_000, 300)
    for now in moments:
        site.take(now, record(1.01 * now))
    assert site.take(200_000, *(record(1.01 * now) for now in moments)).duplicates == len(moments)
    assert (site.times(), site.faults) == (pytest.approx(moments, abs=5), [])


@pytest.mark.parametrize("moments", [[0], [0, 300]])
def test_a_wild_uptime_is_refused_and_harms_nothing(moments):
    site = Site()
    for now in moments:
        site.take(now, record(now))
    site.take(600, record(10**8))
    site.take(900, record(900))
    assert (site.times(), site.faults) == ([*moments, 900], ["time_in_future"])


@pytest.mark.parametrize("together", [True, False])
def test_a_boot_that_ended_unheard_is_kept_and_reported(together):
    site, old, new = Site(), [record(0), record(300)], [record(1, "b"), record(450, "b")]
    for at, records in enumerate([old + new] if together else [old, new[:1], new[1:]]):
        site.take(9000 + at, *records)
    assert all(one < other for one, other in pairwise(site.times()))
    assert (len(site.times()), site.faults) == (4, ["uncertain_times"])


def test_a_refused_boot_leaves_nothing_behind():
    site = Site()
    site.take(0, record(5, unit="kg"), {"signal": "glucose", "uptime": 5})
    assert sorted(site.faults) == ["bad_field", "unknown_unit"]
    assert not [*site.engine.log.notes("boot"), *site.engine.log.notes("last_boot")]
