"""A real engine process for tests, and a device that talks to it."""

import json
import signal
import subprocess

import paho.mqtt.client as mqtt
from brokers import is_listening
from support import COMMAND, free_port, printed, wait_until


class EngineProcess:
    """`physiostream run` on `broker`, or on its own embedded one. `with` starts it and waits until it is online."""

    def __init__(self, folder, broker=None, *, config="", clock="wall", http="off"):
        folder.mkdir(parents=True, exist_ok=True)
        self.port = broker.port if broker else free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.data, self.config, self.log = folder / "data", folder / "config.toml", folder / "engine.log"
        self.config.write_text(config)
        where = ["--broker", self.url] if broker else ["--listen", f"127.0.0.1:{self.port}"]
        self._line = [*COMMAND, "run", *where, "--data", self.data, "--config", self.config]
        self._line += ["--clock", clock, "--http", http]
        self.process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self._line, stdout=log, stderr=log)
        wait_until(lambda: is_listening(self.port) or self.process.poll() is not None, 240)
        assert self.process.poll() is None, self.log.read_text()
        with Device(self.port) as device:
            wait_until(lambda: device.status() == "online" or self.process.poll() is not None, 240)
        assert self.process.poll() is None, self.log.read_text()

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(30)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def export(self, what):
        return printed("export", what, "--data", self.data)


class Device:
    """Publishes samples, and keeps all that it hears on the engine's topics."""

    def __init__(self, port, topics=("physio/#",)):
        self.messages = []
        self.client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        self.client.max_inflight_messages_set(1000)
        self.client.reconnect_delay_set(0.1, 0.5)
        subscribed = []
        self.client.on_connect = lambda client, *_: client.subscribe([(topic, 1) for topic in topics])
        self.client.on_subscribe = lambda *_: subscribed.append(True)
        self.client.on_message = lambda _, __, message: self.messages.append(message)
        self.client.connect("127.0.0.1", port)
        self.client.loop_start()
        wait_until(lambda: subscribed)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()

    def send(self, subject, body, *, wait=True, qos=1, retain=False):
        payload = body if isinstance(body, bytes) else json.dumps(body)
        sent = self.client.publish(f"physio/in/{subject}", payload, qos=qos, retain=retain)
        if wait:
            wait_until(sent.is_published)
        return sent

    def heard(self, topic):
        """The events on the topics that start with `physio/{topic}`."""
        messages = [message for message in list(self.messages) if message.topic.startswith(f"physio/{topic}")]
        return [json.loads(message.payload) for message in messages if message.payload]

    def status(self):
        return next((status["state"] for status in reversed(self.heard("status"))), None)
