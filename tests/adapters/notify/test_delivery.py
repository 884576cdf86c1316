import asyncio
import json
import logging

import pytest
from mqtt_support import until
from subscribers import SECRET, STALL, TOKEN, Receiver, alert, commit_alerts, notifying
from support import START, free_port

from physiostream.adapters.notify import threads
from physiostream.adapters.notify.status import deliveries
from physiostream.adapters.store.outbox import MQTT
from physiostream.adapters.store.schema import StoreError
from physiostream.monitor.ingest.roster import Enrolment
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.times import DAY, END, HOUR

QUIET = 'quiet_hours = "22:00-07:00"\ntimezone = "UTC"\n'
NIGHT, MORNING = START - 6 * HOUR, START - 2 * HOUR


def state(processor, name="ward"):
    return next((one for one in deliveries(processor.store) if one["subscription"] == name), {})


async def drained(processor):
    await until(lambda: not state(processor).get("waiting"))


async def test_a_webhook_that_fails_stalls_and_recovers_gets_everything_and_ends_on_the_newest(
    tmp_path, receiver, caplog
):
    caplog.set_level(logging.INFO)
    receiver.answer = 503
    async with notifying(tmp_path, f'[subscriptions.ward]\n{receiver.webhook}timeout = "0.5 s"') as processor:
        commit_alerts(processor, alert("low"), alert("over", state="resolved"), alert("again", episode="e2"))
        for receiver.answer, error in [(503, "HTTP 503"), (STALL, "no answer in 0.5 s"), (307, "HTTP 307")]:
            await until(lambda error=error: state(processor)["error"] == error)
            assert state(processor)["waiting"] >= 3
        receiver.answer = 204
        await drained(processor)
        assert state(processor)["error"] is None
    originals = [name.partition("~")[0] for name in receiver.ids()]
    assert (set(originals), originals[-1]) == ({"low", "over", "again"}, "again")
    assert receiver.alerts()[0]["value"] == 61
    assert caplog.text.count("HTTP 503") == 1
    assert TOKEN not in caplog.text and SECRET not in caplog.text and "mg/dL" not in caplog.text
    assert all(TOKEN.encode() not in file.read_bytes() for file in tmp_path.iterdir())


async def test_dead_endpoints_delay_no_other(tmp_path, receiver):
    with Receiver(STALL) as stalled:
        config = f"""[subscriptions.stalled]\n{stalled.webhook}timeout = "1 h"
            [subscriptions.chat]\napprise = "json://{stalled.address}?rto=3600"\ntimeout = "1 h"
            [subscriptions.gone]\nwebhook = "http://127.0.0.1:{free_port()}"\nsecret = "{SECRET}"
            [subscriptions.ward]\n{receiver.webhook}"""
        async with notifying(tmp_path, config) as processor:
            commit_alerts(processor, *(alert(f"a{number}", f"p{number}") for number in range(100)))
            await drained(processor)
            await until(lambda: state(processor, "gone")["error"] == "could not connect")
            assert [state(processor, name)["waiting"] for name in ("stalled", "chat", "gone")] == [100] * 3
    assert len(set(receiver.ids())) == 100


async def test_quiet_hours_defer_all_but_urgent_threads_across_a_restart(tmp_path, receiver, set_clock):
    config = f"[subscriptions.ward]\n{receiver.webhook}{QUIET}"
    set_clock(NIGHT)
    async with notifying(tmp_path, config) as processor:
        commit_alerts(processor, alert("mild", "p02"), alert("reminder", "p02", cause="repeat"), alert("low"))
        commit_alerts(processor, alert("mild over", "p02", state="resolved"))
        commit_alerts(processor, alert("worse", severity="urgent"), alert("over", severity="urgent", state="resolved"))
        await until(lambda: state(processor)["waiting"] == 2)
        await asyncio.sleep(0.1)
    assert receiver.ids() == ["low", "worse", "over"]
    async with notifying(tmp_path, config) as processor:
        set_clock(MORNING)
        await drained(processor)
    assert receiver.ids()[3:] == ["mild", "mild over"]


async def test_quiet_hours_hold_no_urgent_repeat_and_no_past_episode(tmp_path, receiver, set_clock):
    set_clock(NIGHT)
    async with notifying(tmp_path, f"[subscriptions.ward]\n{receiver.webhook}{QUIET}") as processor:
        commit_alerts(
            processor,
            alert("low", severity="urgent"),
            alert("repeat", severity="urgent", cause="repeat"),
            alert("past", severity="urgent", state="resolved", past=True),
            alert("still", reason="still_firing"),
        )
        await drained(processor)
    assert receiver.ids() == ["low", "repeat", "past", "still"]


async def test_a_retry_waits_for_the_end_of_quiet_hours(tmp_path, receiver, set_clock):
    receiver.answer = 500
    set_clock(MORNING)
    async with notifying(tmp_path, f"[subscriptions.ward]\n{receiver.webhook}{QUIET}") as processor:
        commit_alerts(processor, alert("low"))
        await until(lambda: state(processor)["error"])
        set_clock(NIGHT + DAY)
        await asyncio.sleep(0.2)
        receiver.answer = 204
        await asyncio.sleep(0.2)
        assert not receiver.ids()
        set_clock(MORNING + DAY)
        await until(receiver.ids)


async def test_an_urgent_alert_passes_a_backlog(tmp_path, receiver):
    async with notifying(tmp_path, f"[subscriptions.ward]\n{receiver.webhook}") as processor:
        commit_alerts(processor, *(alert("routine", f"p{number}") for number in range(80)), alert("now", "q", "urgent"))
        await drained(processor)
    assert receiver.ids().index("now") < 8


async def test_a_topic_gets_its_groups_alerts_when_they_fall_due(tmp_path, set_clock):
    def published():
        messages = processor.outbox.due(MQTT, END, 99)
        return [json.loads(message.body) for message in messages if message.topic == "pager/ward"]

    set_clock(NIGHT)
    config = f'[subscriptions.ward]\ntopic = "pager/ward"\ngroups = ["ward"]\nvalues = false\n{QUIET}'
    async with notifying(tmp_path, config) as processor:
        for subject in ("p01", "p02"):
            processor.transact(
                lambda now, who=subject: processor.engine.enrol(Enrolment(who, "ward"), now) or Outcome()
            )
        commit_alerts(processor, alert("low"), alert("now", "p02", "urgent"), alert("other", "p03", "urgent"))
        assert [one["id"] for one in published()] == ["now"]
        set_clock(MORNING)
        await drained(processor)
        assert [one["id"] for one in published()] == ["now", "low"]
        assert {(one["message"], one.get("value")) for one in published()} == {("Glucose is low", None)}


async def test_a_failing_store_neither_stops_deliveries_nor_repeats_them(tmp_path, receiver, monkeypatch):
    failures = []

    def fail():
        failures.append(1)
        raise StoreError("database or disk is full")

    async with notifying(tmp_path, f"[subscriptions.ward]\n{receiver.webhook}") as processor:
        commit_alerts(processor, alert("low"))
        with monkeypatch.context() as patch:
            patch.setattr(processor.store, "commit", fail)
            with pytest.raises(StoreError):
                commit_alerts(processor, alert("never committed", "p02"))
            await until(lambda: len(failures) > 5)
        commit_alerts(processor, alert("over", state="resolved"))
        await drained(processor)
    assert receiver.ids() == ["low", "over"]


async def test_only_an_endpoint_that_is_dead_for_a_day_loses_routine_alerts(tmp_path, receiver, set_clock, monkeypatch):
    monkeypatch.setattr(threads, "KEPT_WHEN_DEAD", 2)
    receiver.answer = 500
    set_clock(START)
    async with notifying(tmp_path, f"[subscriptions.ward]\n{receiver.webhook}") as processor:
        commit_alerts(processor, alert("mild", "r"), alert("urgent", "q", "urgent"))
        commit_alerts(processor, *(alert(f"a{number}", f"p{number}") for number in range(3)))
        await until(lambda: len(receiver.requests) > 10)
        assert state(processor)["waiting"] == 5
        set_clock(START + DAY)
        await until(lambda: state(processor)["dropped"] == 3)
        assert [json.loads(one.body)["id"] for one in processor.outbox.each_due("ward", END)] == ["urgent", "a2"]


@pytest.mark.parametrize(("days", "delivered"), [(6, ["low"]), (7, [])])
async def test_a_removed_subscriptions_alerts_are_kept_for_a_week(tmp_path, receiver, set_clock, days, delivered):
    config = f"[subscriptions.ward]\n{receiver.webhook}"
    set_clock(NIGHT)
    async with notifying(tmp_path, config + QUIET) as processor:
        commit_alerts(processor, alert("low"))
    async with notifying(tmp_path, "") as processor:
        assert state(processor)["error"] == "the config has no such subscription"
        assert len(processor.routes) == 1
    set_clock(NIGHT + days * DAY)
    async with notifying(tmp_path, ""):
        pass
    async with notifying(tmp_path, config) as processor:
        await drained(processor)
    assert receiver.ids() == delivered


@pytest.mark.parametrize(("setting", "shows_value"), [("", False), ("values = true", True)])
async def test_chat_is_retried_and_shows_values_only_if_asked(
    tmp_path, receiver, set_clock, caplog, setting, shows_value
):
    receiver.answer = 502
    set_clock(START)
    config = f'[subscriptions.ward]\napprise = "json://{receiver.address}"\ntimezone = "Asia/Tokyo"\n{setting}'
    async with notifying(tmp_path, config) as processor:
        commit_alerts(processor, alert("low", severity="urgent"))
        await until(lambda: state(processor)["error"] == "the service answered 502")
        receiver.answer = 200
        await drained(processor)
    (message,) = receiver.messages()
    assert message["title"] == "[urgent] p01: Glucose is low"
    assert "2026-01-01 18:00 JST" in message["message"]
    assert ("61" in json.dumps(message)) is shows_value
    assert TOKEN not in caplog.text
