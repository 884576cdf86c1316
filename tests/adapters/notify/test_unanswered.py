"""These tests run a real engine, whose second subscription takes only alerts that go unanswered for 15 minutes."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from mqtt_support import until
from msgspec.structs import replace
from subscribers import commit_alerts, glucose, notifying
from support import START

from physiostream.adapters import clock
from physiostream.adapters.live.acknowledgements import acknowledge
from physiostream.adapters.live.requests import Erase, Post, Respond, carry_out
from physiostream.adapters.notify.unanswered import WAITS
from physiostream.monitor.times import HOUR, MINUTE


class Ward:
    def __init__(self, processor, receiver, set_clock):
        self.processor, self._receiver, self._set_clock = processor, receiver, set_clock

    def ask(self, request):
        self.processor.transact(lambda now: carry_out(self.processor, [request], now)[0])

    def measure(self, value):
        self.ask(Post("p01", json.dumps(glucose(value, clock.now())).encode()))

    async def heard_at(self, minutes, start=START):
        """Set the clock, and return what the subscriber has been sent once it has had its effect."""
        self._set_clock(start + minutes * MINUTE)
        await asyncio.sleep(0.03)
        await until(lambda: "second" not in self.processor.outbox.depths())
        return [(alert["state"], alert.get("cause") or alert.get("reason")) for alert in self._receiver.alerts()]


@pytest.fixture
def ward(tmp_path, receiver, set_clock):
    @asynccontextmanager
    async def start():
        config = f'[subscriptions.second]\n{receiver.webhook}unanswered = "15 min"\nrules = ["glucose_low"]'
        async with notifying(tmp_path, config) as processor:
            yield Ward(processor, receiver, set_clock)

    set_clock(START)
    return start


PASSED_ON = [("firing", "unanswered")]


async def test_it_is_passed_on_once_across_restarts_and_then_followed_to_its_end(ward, receiver):
    async with ward() as first:
        first.measure(45)
        assert await first.heard_at(14) == []
    async with ward() as second:
        assert await second.heard_at(15) == PASSED_ON
    async with ward() as third:
        answer = json.dumps(receiver.alerts()[0]).encode()
        assert not third.processor.transact(lambda now: acknowledge(third.processor, "p01", answer, now)[0]).events
        for minutes in range(20, 45, 5):
            await third.heard_at(minutes)
            third.measure(120)
        assert await third.heard_at(45) == [*PASSED_ON, ("resolved", None)]
        assert not list(WAITS.all(third.processor.store))


@pytest.mark.parametrize(("value", "answer"), [(65, None), (45, Respond("p01")), (45, Respond("p01", snooze_ms=HOUR))])
async def test_a_warning_or_an_answered_alert_is_not_passed_on(ward, value, answer):
    async with ward() as one:
        one.measure(value)
        if answer:
            one.ask(answer)
        assert await one.heard_at(20) == []


async def test_the_wait_starts_again_when_an_answered_alert_gets_worse(ward):
    async with ward() as one:
        one.measure(52)
        await one.heard_at(10)
        one.ask(Respond("p01"))
        await until(lambda: not list(WAITS.all(one.processor.store)))
        one.measure(30)
        assert await one.heard_at(24) == []
        assert await one.heard_at(25) == PASSED_ON


async def test_the_wait_goes_on_when_an_unanswered_alert_gets_worse(ward):
    async with ward() as one:
        one.measure(52)
        await one.heard_at(10)
        one.measure(30)
        (found,) = (found for found in one.processor.engine.alerts.all_open() if found.alert.rule == "glucose_low")
        commit_alerts(one.processor, replace(found.alert, cause=None, reason="worse"))
        assert await one.heard_at(15) == PASSED_ON


async def test_a_clock_that_steps_back_does_not_lengthen_the_wait(ward):
    async with ward() as one:
        one.measure(45)
        await one.heard_at(10)
        await one.heard_at(10, START - HOUR)
        assert await one.heard_at(14, START - HOUR) == []
        assert await one.heard_at(15, START - HOUR) == PASSED_ON


async def test_erasure_takes_the_wait(ward):
    async with ward() as one:
        one.measure(45)
        assert list(WAITS.all(one.processor.store))
        one.ask(Erase("p01"))
        assert not list(WAITS.all(one.processor.store))
