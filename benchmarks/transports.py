"""Measure the processor time that each MQTT transport takes for a message, with no engine behind it.

python benchmarks/transports.py
"""

import asyncio
import multiprocessing
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from brokers import Mosquitto
from mqtt_support import TOPICS, wire
from support import free_port

from physiostream.adapters.config.mqtt import MqttSettings
from physiostream.adapters.mqtt.client import connect
from physiostream.adapters.mqtt.embedded.broker import EmbeddedBroker
from physiostream.adapters.mqtt.remote.transport import RemoteBroker

MESSAGES = 20_000
BURST = 1000
ROUNDS = 5
SAMPLE = b'{"signal": "glucose", "time": "2027-01-02T09:00:00Z", "value": 121.5, "unit": "mg/dL"}'
READING = 3 * SAMPLE


async def device(settings):
    async with wire(settings) as client:
        for burst in range(MESSAGES // BURST):
            client.publish(f"physio/in/p{burst}", *[SAMPLE] * BURST)
            await client.take(BURST)


async def subscriber(settings):
    async with connect(settings) as client:
        await client.subscribe("physio/alerts/#", 1)
        await client.publish("physio/in/ready", b"", 1)
        for _ in range(MESSAGES):
            await anext(client.messages)


def run(client, settings):
    asyncio.run(client(settings))


class Meter:
    def __init__(self, transport, settings):
        self.transport, self.settings = transport, settings
        self.arrived = asyncio.Event()

    def on_connect(self):
        pass

    def on_messages(self, messages):
        self.transport.acknowledge(messages)
        self.arrived.set()

    def spawn(self, client):
        """Run the client in a process of its own, so that its time is not counted."""
        process = multiprocessing.get_context("spawn").Process(target=run, args=(client, self.settings))
        process.start()
        return asyncio.create_task(asyncio.to_thread(process.join))

    async def receive(self):
        await self.spawn(device)

    async def publish(self):
        for _ in range(MESSAGES // BURST):
            sent = asyncio.Event()
            for number in range(BURST):
                on_sent = sent.set if number == BURST - 1 else None
                self.transport.publish(f"physio/alerts/p{number}/low", READING, on_sent=on_sent)
            await sent.wait()

    async def publish_to_a_subscriber(self):
        self.arrived.clear()
        finished = self.spawn(subscriber)
        await self.arrived.wait()
        await self.publish()
        await finished


async def measure(name, transport, settings):
    meter = Meter(transport, settings)
    await transport.start(meter)
    for job in (meter.receive, meter.publish, meter.publish_to_a_subscriber):
        costs = []
        for _ in range(ROUNDS):
            started = time.process_time()
            await job()
            costs.append((time.process_time() - started) / MESSAGES * 1e6)
        print(f"{name:10} {job.__name__.replace('_', ' '):24} {statistics.median(costs):5.1f} µs a message")
    await transport.stop()


async def main():
    with tempfile.TemporaryDirectory() as folder, Mosquitto(Path(folder)) as broker:
        settings = MqttSettings(broker=broker.url)
        await measure("Mosquitto", RemoteBroker(settings, "engine", TOPICS), settings)
    settings = MqttSettings(listen=f"127.0.0.1:{free_port()}")
    await measure("embedded", EmbeddedBroker(settings, TOPICS), settings)


if __name__ == "__main__":
    asyncio.run(main())
