"""Send a steady cohort of numbered glucose samples, with a subscriber that never misses what NATS keeps for it."""

import asyncio
import json
import math
import secrets
import threading
import time
from collections import defaultdict

import nats
import paho.mqtt.client as mqtt
from support import wait_until

from physiostream.adapters.cluster.retry import retry_forever
from physiostream.adapters.cluster.streams import INPUT
from physiostream.monitor.times import DAY, HOUR

SWING_RULE = '[rules.swing]\non = "glucose"\nbelow = "100 mg/dL"\nclear = "110 mg/dL"\n'
"""It fires and clears once in every 20 samples."""


def connected(port, *topics, on_message=None, qos=1):
    """Return a client with a persistent session, which paho takes up again if the connection ends."""
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, secrets.token_hex(6), clean_session=False)
    client.reconnect_delay_set(0.2, 1)
    ready = threading.Event()
    client.on_connect = lambda *_: client.subscribe([(topic, qos) for topic in topics]) if topics else ready.set()
    client.on_subscribe = lambda _, __, ___, reasons, ____: any(one.is_failure for one in reasons) or ready.set()
    client.on_message = lambda _, __, message: on_message(message)
    client.connect_async("127.0.0.1", port)
    client.loop_start()
    wait_until(ready.is_set)
    return client


def hang_up(client):
    client.disconnect()
    client.loop_stop()


async def _leaders(port):
    client = await nats.connect(f"nats://127.0.0.1:{port}")
    while True:
        ours, mqtts = [(await client.jsm().stream_info(name)).cluster.leader for name in (INPUT, "$MQTT_msgs")]
        if ours and mqtts and ours != mqtts:
            await client.close()
            return {"input": int(ours[-1]), "mqtt": int(mqtts[-1])}
        await client.request(f"$JS.API.STREAM.LEADER.STEPDOWN.{INPUT}", timeout=10)
        await asyncio.sleep(3)


def leaders(cluster):
    """Return the node that leads the input stream, and another that leads the stream behind NATS's PUBACKs."""
    return asyncio.run(retry_forever("finding the leaders", lambda: _leaders(cluster.nats_ports[0])))


class Load:
    """Subjects with "live" in their id send the present. The others send a history, five minutes at a step."""

    def __init__(self, port, name, subjects=16, samples_a_second=60):
        self.subjects = [f"{name}-{'live' if index % 2 else 'past'}-{index}" for index in range(subjects)]
        self.sent = {subject: [] for subject in self.subjects}
        self.sendings = []
        self.receipted, self.receipt_times, self.alerts = defaultdict(set), defaultdict(list), {}
        self._pause_s, self._stopping = subjects / samples_a_second, threading.Event()
        self._listener = connected(port, "physio/receipts/+", "physio/alerts/+/+", on_message=self._hear)
        self._device = connected(port)
        self._thread = threading.Thread(target=self._send_steadily)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.stop()
        for client in (self._device, self._listener):
            hang_up(client)

    def stop(self):
        self._stopping.set()
        self._thread.join()

    def wait_for_progress(self, samples=5):
        """Wait until every subject has a receipt for a sample that is yet to be sent."""
        wanted = {subject: len(sent) + samples for subject, sent in self.sent.items()}
        wait_until(lambda: all(max(self.receipted[subject], default=0) >= seq for subject, seq in wanted.items()))

    def unreceipted(self):
        return [one for subject, sent in self.sent.items() for one in sent if one["seq"] not in self.receipted[subject]]

    def publish(self, record):
        return self._device.publish(f"physio/in/{record['subject']}", json.dumps(record), qos=1)

    def _send_steadily(self):
        midnight = (round(time.time() * 1000) // DAY - 60) * DAY
        while not self._stopping.wait(self._pause_s):
            for index, (subject, sent) in enumerate(self.sent.items()):
                seq = len(sent) + 1
                start = midnight - (index + 1) * HOUR  # so in any run, some cross it and some end near it
                record = {
                    "subject": subject,
                    "signal": "glucose",
                    "time": round(time.time() * 1000) if index % 2 else start + seq * 300_000,
                    "value": round(115 + 30 * math.sin((seq + index) * math.pi / 10), 1),
                    "unit": "mg/dL",
                    "seq": seq,
                }
                sent.append(record)
                self.sendings.append((record, self.publish(record)))

    def _hear(self, message):
        event = json.loads(message.payload)
        if (subject := event["subject"]) not in self.sent:
            return
        if event["type"] == "alert":
            self.alerts[event["id"]] = event
        else:
            stored = {seq for first, last in event["stored"] for seq in range(first, last + 1)}
            self.receipted[subject] = self.receipted[subject] | stored
            self.receipt_times[subject].append(time.monotonic())
