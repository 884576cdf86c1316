import json

import pytest
from brokers import Mosquitto
from engines import Device, EngineProcess
from file_support import read, saved
from support import wait_until
from timeline import Timeline, at

from physiostream.adapters.live.transport import Incoming


def pack(*values):
    """Glucose a minute apart, of which the last is measured now."""
    ages = range(len(values) - 1, -1, -1)
    return [{"n": "cgm/glucose", "u": "mg/dL", "v": v, "t": -60 * age} for v, age in zip(values, ages, strict=True)]


def deliver(line, *packs, now=None, retained=False):
    line.now = line.now if now is None else at(now)
    messages = [Incoming("physio/in/p01/senml", json.dumps(one).encode(), retained) for one in packs]
    line.keep(line.intake.take(messages, line.now))


def values(line):
    return [sample["value"] for sample in line.stored("samples")]


@pytest.mark.parametrize("size", [1, 2, 6])
def test_messages_of_one_millisecond_keep_their_order_however_they_are_batched(size):
    line, sent = Timeline(), [110, 110, 100, 90, 110, 50]
    for start in range(0, len(sent), size):
        deliver(line, *map(pack, sent[start : start + size]))
        line.restart()
    assert values(line) == sent
    assert line.alerts() == [("firing", "urgent")] and not line.told("reject")


def test_a_low_that_is_not_the_last_is_told():
    deliver(line := Timeline(), pack(110), pack(45), pack(110))
    line.wait()
    assert "urgent" in [severity for _, severity in line.alerts()]


def test_relative_times_lose_nothing_even_where_they_meet_stored_ones():
    deliver(line := Timeline(), pack(120, 110), pack(100, 90))
    deliver(line, pack(70, 50), now=1)
    assert values(line) == [120, 100, 110, 90, 70, 50]
    assert line.alerts()[-1] == ("firing", "urgent")


def test_a_retained_message_counts_once_and_never_ends_a_later_low():
    deliver(line := Timeline(), pack(110), retained=True)
    deliver(line, pack(110), now=1, retained=True)
    deliver(line, pack(50), now=5)
    line.restart()
    deliver(line, pack(110), now=6, retained=True)
    deliver(line, pack(45), now=7, retained=True)
    assert values(line) == [110, 50, 45]
    assert {state for state, _ in line.alerts()} == {"firing"}


@pytest.mark.parametrize("action", ["correct", "retract"])
@pytest.mark.parametrize("is_first_seen_live", [True, False])
def test_a_retained_message_stays_taken_when_its_sample_is_changed(action, is_first_seen_live):
    deliver(line := Timeline(), pack(120), retained=not is_first_seen_live)
    line.send(line.stored("samples")[0] | {"value": 112, "action": action}, 1)
    before = line.stored("samples")
    line.restart()
    deliver(line, pack(120), now=2, retained=True)
    assert line.stored("samples") == before


def test_a_partly_refused_retained_pack_is_taken_once():
    line, (good,) = Timeline(), pack(110)
    for now in range(3):
        line.restart()
        deliver(line, [good, good | {"v": 111, "t": 200_000}], now=now, retained=True)
    assert values(line) == [110]


def test_a_new_retained_low_fires_though_the_device_gave_that_value_before():
    deliver(line := Timeline(), pack(45))
    deliver(line, pack(120), now=5)
    deliver(line, pack(45), now=10, retained=True)
    assert values(line) == [45, 120, 45] and line.alerts()[-1] == ("firing", "urgent")


@pytest.mark.parametrize("is_one_batch", [True, False])
def test_a_retained_message_of_unknown_age_ends_no_low(is_one_batch):
    line = Timeline()
    messages = [Incoming("physio/in/p01/senml", json.dumps(pack(v)).encode(), v == 120) for v in (45, 120)]
    for batch in [messages] if is_one_batch else [messages[:1], messages[1:]]:
        line.keep(line.intake.take(batch, line.now))
    assert values(line) == [45] and line.alerts() == [("firing", "urgent")]


@pytest.mark.parametrize("size", [1, 3])
def test_a_later_message_has_the_newest_sample_unless_it_fills_a_gap(size):
    line, sent = Timeline(), [[pack(value)[0] | {"t": t}] for value, t in [(120, -2), (45, -3), (130, -600)]]
    for start in range(0, len(sent), size):
        deliver(line, *sent[start : start + size])
    line.wait()
    assert values(line) == [130, 120, 45] and line.alerts() == [("firing", "urgent")]


def test_packs_in_a_file_do_not_share_a_time(tmp_path):
    text = "\n".join(json.dumps(pack(value)) for value in (110, 100, 50))
    first, second, third = read(saved(tmp_path, text, "packs.jsonl"), subject="p")
    assert first.time < second.time < third.time


def test_messages_that_waited_at_a_broker_are_each_taken_once(tmp_path):
    with Mosquitto(tmp_path / "broker") as broker, EngineProcess(tmp_path, broker) as engine:
        engine.stop()
        with Device(broker.port) as device:
            for value in (sent := [*range(110, 50, -2), 50]):
                device.send("p01/senml", pack(value), retain=True)
            engine.start()
            device.send("p02/senml", pack(100))
            wait_until(lambda: device.heard("out/p02") and device.heard("alerts/p01/glucose_low"))
        assert [sample["value"] for sample in engine.export("samples")] == [*sent, 100]
