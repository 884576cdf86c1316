"""The transports' tests share these listeners, clients and certificates."""

import asyncio
from contextlib import asynccontextmanager

import trustme
from amqtt.adapters import StreamReaderAdapter
from amqtt.mqtt import packet_class
from amqtt.mqtt.connect import ConnectPacket, ConnectPayload, ConnectVariableHeader
from amqtt.mqtt.packet import MQTTFixedHeader
from amqtt.mqtt.publish import PublishPacket
from amqtt.mqtt.subscribe import SubscribePacket

from physiostream.adapters.mqtt.client import connect

TOPICS = ["physio/in/#", "vendor/+/glucose"]


class Recorder:
    """This listener keeps what it is given."""

    def __init__(self, transport, acknowledges):
        self.transport, self.acknowledges = transport, acknowledges
        self.batches, self.messages, self.connections = [], [], 0

    @property
    def payloads(self):
        return [message.payload for message in self.messages]

    def on_connect(self):
        self.connections += 1

    def on_messages(self, messages):
        self.batches.append(messages)
        self.messages += messages
        if self.acknowledges:
            self.transport.acknowledge(messages)


@asynccontextmanager
async def running(transport, *, acknowledges=True):
    recorder = Recorder(transport, acknowledges)
    await transport.start(recorder)
    try:
        yield recorder
    finally:
        await transport.stop()


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


def numbered(count):
    return [b"%d" % number for number in range(count)]


async def hear(client, count=1):
    async with asyncio.timeout(30):
        return [await anext(client.messages) for _ in range(count)]


async def retained(settings, topic):
    async with connect(settings) as client:
        await client.subscribe(topic, 1)
        return (await hear(client))[0].payload


class Wire:
    """This client sends exactly the packets that a test gives it, and answers nothing by itself."""

    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    def send(self, *packets):
        self.writer.write(b"".join(packet.to_bytes() for packet in packets))

    def publish(self, topic, *payloads, qos=1, retain=False):
        ids = range(1, len(payloads) + 1) if qos else [None] * len(payloads)
        self.send(*(PublishPacket.build(topic, p, i, False, qos, retain) for p, i in zip(payloads, ids, strict=True)))

    async def subscribe(self, topic_filter, qos=1):
        self.send(SubscribePacket.build([(topic_filter, qos)], 1))
        return (await self.next()).payload.return_codes[0]

    async def next(self):
        """Return the next packet, or None once the broker has hung up."""
        stream = StreamReaderAdapter(self.reader)
        async with asyncio.timeout(30):
            header = await MQTTFixedHeader.from_stream(stream)
            return header and await packet_class(header).from_stream(stream, header)

    async def take(self, count):
        return [await self.next() for _ in range(count)]


@asynccontextmanager
async def wire(settings, client_id="wire", *, clean=True, keep_alive=60, will=None):
    endpoint = settings.endpoint()
    client = Wire(*await asyncio.open_connection(endpoint.host, endpoint.port, ssl=endpoint.tls))
    header = ConnectVariableHeader(keep_alive=keep_alive)
    header.clean_session_flag, header.will_flag = clean, will is not None
    header.username_flag = header.password_flag = endpoint.password is not None
    payload = ConnectPayload(client_id, will, b"gone", endpoint.username, endpoint.password)
    client.send(ConnectPacket(None, header, payload))
    try:
        client.connack = await client.next()
        yield client
    finally:
        client.writer.close()


class Authority:
    """This certificate authority writes its files to `folder`."""

    def __init__(self, folder, name="ca"):
        self._ca, self._folder = trustme.CA(), folder
        self.file = folder / f"{name}.pem"
        self._ca.cert_pem.write_to_path(self.file)

    def issue(self, name, host="127.0.0.1"):
        issued = self._ca.issue_cert(host, common_name=name)
        files = {"cert_file": self._folder / f"{name}.pem", "key_file": self._folder / f"{name}.key"}
        issued.cert_chain_pems[0].write_to_path(files["cert_file"])
        issued.private_key_pem.write_to_path(files["key_file"])
        return files
