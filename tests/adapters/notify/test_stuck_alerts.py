"""These tests check that an alert which cannot be delivered holds back no other, and that an outage loses none."""

import asyncio
import json
import threading
from datetime import UTC
from typing import get_args

import httpx
import pytest
from mqtt_support import until
from subscribers import STALL, alert, commit_alerts, notifying

from physiostream.adapters.notify import delivery, endpoint_delivery, threads
from physiostream.adapters.notify.apprise_sender import format_message
from physiostream.adapters.notify.status import deliveries
from physiostream.adapters.notify.webhooks import retry_after_s
from physiostream.monitor.events import Cause, Reason


@pytest.fixture(autouse=True)
def short_patience(monkeypatch):
    monkeypatch.setattr(threads, "SLOW_S", 0.3)


def ward(tmp_path, receiver, timeout="1 h"):
    return notifying(tmp_path, f'[subscriptions.ward]\n{receiver.webhook}timeout = "{timeout}"')


def counts(processor):
    """Return how many alerts wait, and how many were given up."""
    found = [(one["waiting"], one["dropped"]) for one in deliveries(processor.store) if one["subscription"] == "ward"]
    return found[0]


def failing(status):
    return lambda body: status if b'"bad' in body else 204


def tried(receiver):
    return [headers["webhook-id"] for _, headers, _ in receiver.requests]


def originals(receiver):
    """Return the ids that were accepted, with each copy under the id of its original."""
    return [name.partition("~")[0] for name in receiver.ids()]


def past(name):
    return alert(name, severity="urgent", state="resolved", past=True)


@pytest.mark.parametrize("status", [400, 409, 410, 413, 422])
async def test_refused_alerts_hold_back_nothing_and_are_counted(tmp_path, receiver, caplog, status):
    receiver.answer, receiver.retry_after = failing(status), "3600"
    async with ward(tmp_path, receiver) as processor:
        commit_alerts(processor, alert("bad alone", "p02"), *(alert(f"bad {n}") for n in range(3)))
        commit_alerts(processor, alert("over", state="resolved"), alert("again"))
        await until(lambda: counts(processor) == (0, 4))
    assert receiver.ids()[:2] == ["over", "again"]
    assert receiver.ids()[-1].startswith("again")
    assert "gave up 1 alerts for ward, the last with id bad alone" in caplog.text


async def test_an_urgent_alert_outlasts_a_wrong_secret_that_is_answered_with_400(tmp_path, receiver):
    receiver.answer = 400
    async with ward(tmp_path, receiver) as processor:
        commit_alerts(processor, alert("low", severity="urgent"))
        await until(lambda: len(receiver.requests) > threads.REFUSALS)
        receiver.answer = 204
        await until(lambda: counts(processor) == (0, 0))


@pytest.mark.parametrize("status", [401, 403, 404, 500, 503])
async def test_a_passing_fault_loses_nothing(tmp_path, receiver, status):
    receiver.answer = lambda _: status if len(receiver.requests) < 9 else 204
    async with ward(tmp_path, receiver) as processor:
        commit_alerts(processor, alert("low"), alert("over", state="resolved"), alert("urgent", severity="urgent"))
        await until(lambda: not counts(processor)[0])
    assert "urgent" in tried(receiver)[:9]
    assert originals(receiver) == ["low", "over", "urgent", "urgent"]


@pytest.mark.parametrize("status", [STALL, 500, 403])
async def test_an_urgent_alert_passes_older_ones_that_fail_and_stays_the_last_word(tmp_path, receiver, status):
    receiver.answer = failing(status)
    async with ward(tmp_path, receiver, "0.8 s") as processor:
        commit_alerts(processor, *(alert(f"bad {n}", state="resolved") for n in range(5)))
        await until(lambda: receiver.requests)
        commit_alerts(processor, alert("urgent", severity="urgent"))
        await until(lambda: counts(processor) == (0, 5))
    assert tried(receiver)[-1].startswith("urgent~")


@pytest.mark.parametrize(("status", "retry_after", "failures"), [(429, "1", 1), (503, "1", 2), (500, None, 4)])
async def test_overtaken_urgent_episodes_are_still_sent(tmp_path, receiver, status, retry_after, failures):
    receiver.answer = lambda _: status if len(receiver.requests) < failures else 204
    receiver.retry_after = retry_after
    async with ward(tmp_path, receiver) as processor:
        commit_alerts(processor, past("first"), past("second"), past("third"), alert("now", severity="urgent"))
        await until(lambda: counts(processor) == (0, 0))
    assert set(originals(receiver)) == {"first", "second", "third", "now"}
    assert originals(receiver)[-1] == "now"


async def test_an_urgent_episode_that_always_fails_causes_no_stream_of_copies_and_outlasts_a_restart(
    tmp_path, receiver
):
    receiver.answer = failing(500)
    async with ward(tmp_path, receiver) as processor:
        commit_alerts(processor, past("bad"), past("other"), alert("now", severity="urgent"))
        await until(lambda: tried(receiver).count("bad") > 12)
    assert originals(receiver) == ["now", "other", "now"]
    receiver.answer = 204
    async with ward(tmp_path, receiver) as processor:
        await until(lambda: counts(processor) == (0, 0))
    assert originals(receiver)[3:] == ["bad", "now"]


async def test_a_receiver_that_drops_repeated_ids_ends_on_the_newest_though_its_answers_were_lost(tmp_path, receiver):
    receiver.answer = lambda _: 204 if "again" in tried(receiver) else 504
    async with ward(tmp_path, receiver) as processor:
        commit_alerts(processor, alert("low", severity="urgent"), alert("over", severity="urgent", state="resolved"))
        commit_alerts(processor, alert("again", severity="urgent"))
        await until(lambda: counts(processor) == (0, 0))
    assert [name.partition("~")[0] for name in dict.fromkeys(tried(receiver))] == ["low", "again", "over", "again"]


@pytest.mark.parametrize("status", [STALL, 500])
async def test_a_routine_alert_passes_in_the_end(tmp_path, receiver, monkeypatch, status):
    monkeypatch.setattr(threads, "PASS_EVERY", 10 if status else 10**6)
    receiver.answer = failing(status)
    async with ward(tmp_path, receiver, "0.4 s") as processor:
        commit_alerts(processor, alert("bad"), alert("over", state="resolved"))
        await until(lambda: counts(processor) == (0, 1))
    assert set(originals(receiver)) == {"over"}


async def test_other_peoples_alerts_pass_many_that_hang(tmp_path, receiver):
    receiver.answer = failing(STALL)
    async with ward(tmp_path, receiver) as processor:
        commit_alerts(processor, *(alert("bad", f"p{n}", "urgent" if n < 140 else "warning") for n in range(150)))
        commit_alerts(processor, alert("urgent", "q", "urgent"), alert("routine", "r"))
        await until(lambda: sorted(receiver.ids()) == ["routine", "urgent"])


async def test_retry_after_holds_all_but_a_new_urgent_alert_up_to_its_cap(tmp_path, receiver, monkeypatch):
    monkeypatch.setattr(delivery, "LONGEST_PAUSE_S", 3600)
    receiver.answer, receiver.retry_after = 429, "86400"
    async with ward(tmp_path, receiver) as processor:
        commit_alerts(processor, alert("low"))
        await until(lambda: processor.outbox.last_error("ward"))
        receiver.answer = 204
        commit_alerts(processor, alert("routine", "p02"), alert("urgent", "p03", "urgent"))
        await until(receiver.ids)
        await asyncio.sleep(0.1)
    assert tried(receiver) == ["low", "urgent"]
    monkeypatch.setattr(endpoint_delivery, "LONGEST_RETRY_AFTER_S", 0.05)
    receiver.answer = lambda _: 429 if len(receiver.requests) < 4 else 204
    async with ward(tmp_path, receiver) as processor:
        await until(lambda: counts(processor) == (0, 0))


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("120", 120), ("Sun, 06 Nov 1994 08:51:00 GMT", 60), ("Sun Nov  6 08:51:00 1994", 60), ("soon", 0), ("-5", 0)],
)
def test_retry_after_is_seconds_or_a_date_on_the_endpoints_clock(text, seconds):
    assert retry_after_s(httpx.Headers({"retry-after": text, "date": "Sun, 06 Nov 1994 08:50:00 GMT"})) == seconds


@pytest.mark.parametrize("channel", ["webhook", "chat", "chat past its timeout"])
async def test_the_newest_follows_a_slow_all_clear_and_is_retried(tmp_path, receiver, channel):
    stuck, released = threading.Event(), threading.Event()

    def answer(body):
        if b"urgent" not in body:
            stuck.set()
            released.wait()
        return 502 if len(receiver.requests) == 2 else 200

    receiver.answer = answer
    target = receiver.webhook if channel == "webhook" else f'apprise = "json://{receiver.address}?rto=3600"\n'
    timeout = "0.25 s" if "timeout" in channel else "1 h"
    async with notifying(tmp_path, f'[subscriptions.ward]\n{target}timeout = "{timeout}"') as processor:
        commit_alerts(processor, alert("over", state="resolved"), alert("low", severity="urgent"))
        await until(lambda: stuck.is_set() and counts(processor) == (1, 1))
        await asyncio.sleep(0.1)
        released.set()
        await until(lambda: counts(processor) == (0, 1))
    assert [b"urgent" in body for status, _, body in receiver.requests if status == 200] == [True, False, True]


async def test_a_past_episode_does_not_look_like_an_all_clear(tmp_path, receiver):
    receiver.answer = 200
    async with notifying(tmp_path, f'[subscriptions.ward]\napprise = "json://{receiver.address}"') as processor:
        commit_alerts(processor, alert("past", severity="urgent", state="resolved", past=True))
        await until(receiver.messages)
    (message,) = receiver.messages()
    assert (message["type"], message["title"][:15]) == ("failure", "[missed urgent]")
    assert "nothing about the present" in json.dumps(message)


@pytest.mark.parametrize(
    "why", [*({"cause": one} for one in get_args(Cause)), *({"reason": one} for one in get_args(Reason))]
)
def test_mail_explains_every_cause(why):
    assert format_message(alert("low", **why), UTC)[1] != format_message(alert("low"), UTC)[1]
