"""Drive the engine from a transport. The order is always: commit, acknowledge, publish."""

import asyncio
import logging
import traceback
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import msgspec

from physiostream.adapters import clock
from physiostream.adapters.live.acknowledgements import acknowledge
from physiostream.adapters.live.dead_letters import DeadLetters
from physiostream.adapters.live.processor import Processor, Work
from physiostream.adapters.live.publisher import Publisher
from physiostream.adapters.live.requests import Answer, carry_out, decode_request
from physiostream.adapters.live.rpc import REQUESTS_AT_ONCE, batch_length
from physiostream.adapters.live.transport import Incoming, Transport
from physiostream.adapters.store import request_table
from physiostream.adapters.store.health import HEALTH
from physiostream.adapters.store.schema import StoreError
from physiostream.monitor.events import Notice
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.times import MINUTE, SECOND

log = logging.getLogger(__name__)

TICK_S, FAST_TICK_S, RETRY_S = 0.02, 0.001, 1.0
HEALTH_EVERY_MS = 2 * SECOND
_STALLED = Answer(error="the engine cannot commit; see its log")
_FAILED = Answer(error="the engine failed on this; see its log")


class Service:
    """A service is the live engine's main loop. It takes in messages, answers requests and runs the timers."""

    def __init__(self, processor: Processor, transport: Transport, name: str = "engine") -> None:
        self.processor, self._transport, self._name = processor, transport, name
        self._publisher = Publisher(processor, transport)
        self._dead_letters = DeadLetters(processor)
        self._untried = self._dead_letters.waiting()
        """These dead letters have not been retried since the start."""
        self.started = asyncio.Event()
        self._held: list[Incoming] = []
        """These messages could not be committed. They are not acknowledged, so their senders still have them."""
        self._stall_reason = ""
        """This says why the store cannot commit. It is empty while commits work."""
        self._health_at = self._summary_at = self._asked_at = 0
        self._summarised: Counter[str] = Counter()

    async def run(self) -> None:
        """Start the transport, and tick until the task is cancelled."""
        await self._transport.start(self)
        self.started.set()
        try:
            while True:
                self.tick()
                is_asked = clock.now() - self._asked_at < SECOND  # one request is often the first of many
                await asyncio.sleep(RETRY_S if self._stall_reason else FAST_TICK_S if is_asked else TICK_S)
        finally:
            await self._transport.stop()
            self._commit_ack_publish(lambda now: self._housekeeping(now, stopping=True))

    def on_connect(self) -> None:
        """Announce the engine to the broker. Sensors are not counted as silent for the time without a connection."""
        self.processor.engine.silence.listen_from(clock.now())
        self._publisher.on_connect()
        self._publish_status()

    def on_messages(self, messages: list[Incoming]) -> None:
        """Process a batch of messages in one commit, or hold it while the store is failing."""
        if self._stall_reason:
            self._held += messages
            return
        try:
            stored = self._commit_ack_publish(partial(self._take, messages), messages)
        except Exception as error:
            self._isolate(messages, error)
            return
        if not stored:
            self._held += messages

    def tick(self) -> None:
        """Run the engine's timers and answer waiting requests. While the store is failing, only try it again."""
        with suppress(StoreError):  # the commit that follows reports it
            self._publisher.resend()
        if self._stall_reason:
            self._recover()
            return
        if not self._transport.can_publish:  # without a connection, no sensor counts as silent
            self.processor.engine.silence.listen_from(clock.now())
        if self._commit_ack_publish(self._housekeeping):
            self._publisher.outbox.forget_deleted()
            self._retry_dead_letter()
            self._answer_requests()
            self._publisher.refresh()

    def answer(self, bodies: Sequence[bytes], numbers: Sequence[int] = ()) -> list[Answer]:
        """Carry out requests in one commit. Those with `numbers` are rows of the store, and are answered there."""
        answers: list[Answer] = []
        subjects: list[str] = []

        def work(now: int) -> Outcome:
            requests = [decode_request(body) for body in bodies]
            outcome, answers[:] = carry_out(self.processor, requests, now)
            subjects.extend(request.subject for request in requests if request.changes_alerts)
            self._record(answers, numbers)
            return outcome

        try:
            if self._stall_reason or not self._commit_ack_publish(work):
                return [_STALLED] * len(bodies)
        except Exception as error:
            if len(bodies) > 1:  # retry each alone, so that only the one at fault fails
                return [self.answer([body], numbers[at : at + 1])[0] for at, body in enumerate(bodies)]
            log.error("a request could not be handled: %s", _describe_fault(error))
            self._commit_ack_publish(lambda now: self._record([_FAILED], numbers))
            return [_FAILED]
        for subject in subjects:
            self._publisher.touch(subject)
        return answers

    def _take(self, messages: list[Incoming], now: int) -> Outcome:
        """Carry out a batch's acknowledgements, and then take its samples, so that a worse value fires again."""
        under_ack = self.processor.config.mqtt.topics.under_ack
        if not (acks := [message for message in messages if message.topic.startswith(under_ack)]):
            return self.processor.intake.take(messages, now)
        together = Outcome()
        for message in acks:
            if message.payload:  # an empty one clears a retained message
                subject = message.topic.removeprefix(under_ack)
                outcome, has_changed = acknowledge(self.processor, subject, message.payload, now)
                together.absorb(outcome)
                if has_changed:
                    self._publisher.touch(subject)
        samples = [message for message in messages if not message.topic.startswith(under_ack)]
        together.absorb(self.processor.intake.take(samples, now))
        return together

    def _commit_ack_publish(self, work: Work, messages: Sequence[Incoming] = ()) -> bool:
        """Run `work`, and return whether it was committed. The order of the steps is what makes a crash safe.

        1. Commit the samples, readings, alert state and outbox in one transaction.
        2. Acknowledge `messages`. After a crash before this, their senders repeat them, and duplicates are ignored.
        3. Publish the events, so nobody sees what a crash could undo. After a crash before this, alerts are still in
           the outbox, and retained topics are refreshed from the store.

        A failure of the store stalls the service. Any other exception from step 1 is raised, with nothing committed.
        """
        try:
            outcome = self.processor.transact(work)
        except StoreError as error:
            self._stall(str(error))
            return False
        self._transport.acknowledge(messages)
        self.processor.health.messages += len(messages)
        try:
            self._publisher.announce(outcome)
        except StoreError as error:  # it reads the outbox, and will again
            self._stall(str(error))
        except Exception as error:  # the work is committed, and its alerts wait in the outbox for the next tick
            log.error("an event could not be published: %s", _describe_fault(error))
        for event in outcome.events:
            if isinstance(event, Notice) and self.processor.health.notices[event.reason] <= 20:
                log.warning("%s: %s", event.subject or "engine", event.message)
        return True

    def _isolate(self, messages: list[Incoming], error: Exception) -> None:
        """Halve a failed batch until the message at fault is found, and keep that one as a dead letter.

        Otherwise one bug would have the batch redelivered forever, and stop everybody's samples.
        """
        if half := len(messages) // 2:
            self.on_messages(messages[:half])
            self.on_messages(messages[half:])
            return
        log.error("a message could not be handled: %s", _describe_fault(error))
        if not self._commit_ack_publish(partial(self._dead_letters.keep, messages[0]), messages):
            self._held += messages

    def _retry_dead_letter(self) -> None:
        """Retry one dead letter. Taking one at each tick keeps them from delaying the start."""
        try:
            if self._untried and self._commit_ack_publish(partial(self._dead_letters.retry, *self._untried[0])):
                del self._untried[0]
        except Exception as error:
            log.error("a kept message still cannot be handled: %s", _describe_fault(error))
            del self._untried[0]

    def _stall(self, reason: str) -> None:
        """Pause the input because the store is failing, and say why in the log and on the status topic."""
        if reason != self._stall_reason:
            log.error("cannot commit, so nothing is acknowledged until this is mended: %s", reason)
            self._stall_reason = reason
            self._transport.pause()
            self._publish_status()

    def _recover(self) -> None:
        """Try to commit the held messages, and resume the input if the store works again."""

        def retry(now: int) -> Outcome:
            self._write_health(now)
            return self._take(self._held, now)

        try:
            if not self._commit_ack_publish(retry, self._held):
                return
            left = []
        except Exception:  # not the store's fault, so `on_messages` will find the message
            left = self._held
        log.info("commits work again")
        self._stall_reason, self._held = "", []
        self._publish_status()
        self._transport.resume()
        if left:
            self.on_messages(left)

    def _publish_status(self) -> None:
        if self._stall_reason:
            self._publisher.status("stalled", reason=self._stall_reason.rpartition(": ")[2])
        else:
            self._publisher.status("online")

    def _housekeeping(self, now: int, *, stopping: bool = False) -> Outcome:
        """Delete confirmed outbox messages, write the periodic reports, and run the engine's timers."""
        self._publisher.outbox.delete_done()
        if stopping or abs(now - self._health_at) >= HEALTH_EVERY_MS:
            self._write_health(now)
        if abs(now - self._summary_at) >= MINUTE:
            self._summarise_rejects(now)
        return Outcome() if stopping else self.processor.engine.tick(now)

    def _write_health(self, now: int) -> None:
        counters, self._health_at = self.processor.health, now
        counters.connected, counters.rebuilds_waiting = self._transport.can_publish, len(self.processor.engine.rebuilds)
        counters = msgspec.structs.replace(counters, committed=now)
        HEALTH.put(self.processor.store, "", self._name, counters)

    def _summarise_rejects(self, now: int) -> None:
        """Log only the counts and reasons of rejects, so that a flood cannot fill the log and no value gets into it."""
        totals = Counter(self.processor.health.rejects)
        if new := totals - self._summarised:
            counts = ", ".join(f"{count} {reason}" for reason, count in new.most_common())
            log.warning("refused: %s; see %s", counts, self.processor.config.mqtt.topics.event("reject", "#"))
            self._summarised, self._summary_at = totals, now

    def _answer_requests(self) -> None:
        try:
            rows = request_table.unanswered(self.processor.store.database, REQUESTS_AT_ONCE)
        except StoreError as error:
            self._stall(str(error))
            return
        if rows:
            numbers, bodies = zip(*rows[: batch_length(body for _, body in rows)], strict=True)
            self._asked_at = clock.now()
            self.answer(bodies, numbers)

    def _record(self, answers: list[Answer], numbers: Sequence[int]) -> Outcome:
        if numbers:
            encoded = dict(zip(numbers, map(msgspec.msgpack.encode, answers), strict=True))
            request_table.answer(self.processor.store.database, encoded)
        return Outcome()


def _describe_fault(error: Exception) -> str:
    """Return an error's type and traceback, without its message, which may quote a measured value."""
    return f"{type(error).__name__}\n{''.join(traceback.format_tb(error.__traceback__))}"
