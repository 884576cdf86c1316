"""Set up the JetStream streams in which input waits, and translate between MQTT's topics and NATS's names."""

from functools import partial
from itertools import count

from nats.aio.client import Client
from nats.js.api import RetentionPolicy, StreamConfig
from nats.js.errors import NotFoundError

from physiostream.adapters.cluster.retry import RETRY_S, LogOnce, retry_forever
from physiostream.adapters.config.load import Config
from physiostream.adapters.config.mqtt import MqttSettings
from physiostream.adapters.errors import UserError
from physiostream.adapters.store.postgres.partitions import partition_of

INPUT, DEVICES = "physiostream", "physiostream-devices"
"""INPUT holds the partitions' queues. DEVICES holds what NATS's mappings do not divide, for partition 0 to pass on.

That is mapped devices' messages, whose subjects may be in the payload, and subscribers' acknowledgements.
"""
PART = "part"
REQUEST_TIMEOUT_S = 2.0
_PROBES = 12


def nats_name(topic: str) -> str:
    """Return NATS's name for an MQTT topic or filter."""
    return ".".join({"": "/", "+": "*", "#": ">"}.get(level, level.replace(".", "//")) for level in topic.split("/"))


def mqtt_topic(name: str) -> str:
    """Return the MQTT topic that a NATS name stands for."""
    return "/".join("" if token == "/" else token.replace("//", ".") for token in name.split("."))


def mqtt_nodes(config: Config) -> list[MqttSettings]:
    """Return the settings for connecting to each node's MQTT port."""
    return [config.mqtt.model_copy(update={"broker": url}) for url in config.cluster.mqtt]


async def connect_nats(config: Config, name: str) -> Client:
    """Return a client once a first node answers. It moves to another node when its own goes down."""
    account, error_log, client = mqtt_nodes(config)[0].endpoint(), LogOnce("NATS"), Client()

    async def on_error(error: Exception) -> None:
        error_log.report(error)

    await client.connect(
        list(config.cluster.nats),
        name=name,
        user=account.username,
        password=account.password,
        tls=account.tls,
        error_cb=on_error,
        max_reconnect_attempts=-1,
        reconnect_time_wait=RETRY_S,  # type: ignore[arg-type]
        ping_interval=2,
    )
    return client


def routed_names(config: Config) -> list[str]:
    """Return NATS's names for acknowledgements and mapped devices. Refuse a device's topic that could overlap ours."""
    topics = config.mqtt.topics
    names, ours = {nats_name(topics.ack("#"))}, (topics.input, topics.under_ack.rstrip("/"))
    for device in config.devices:
        levels = device.topic.split("/")
        overlaps = (all(a in ("+", "#", b) for a, b in zip(levels, own.split("/"), strict=False)) for own in ours)
        if levels[0] in ("+", "#", PART) or any(overlaps):
            raise UserError(
                f"in a cluster, a device's topic cannot start with a wildcard, {PART}/, {'/ or '.join(ours)}/,"
                f" as {device.topic} may"
            )
        names |= {nats_name(device.topic), nats_name(device.topic.removesuffix("/#"))}
    return sorted(names)


async def prepare_streams(client: Client, config: Config) -> None:
    """Create or update the streams, and check that NATS partitions the input as the config expects."""
    wanted = {INPUT: [f"{PART}.>"], DEVICES: routed_names(config)}
    for name, subjects in wanted.items():
        await retry_forever(f"stream {name}", partial(_ensure_stream, client, name, subjects, config.cluster.replicas))
    await _check_mappings(client, config)


async def _ensure_stream(client: Client, name: str, subjects: list[str], replicas: int) -> None:
    """Create a work queue, which drops a message only when it is acknowledged. An existing one keeps its own limits."""
    streams = client.jsm(timeout=REQUEST_TIMEOUT_S)
    try:
        found = (await streams.stream_info(name)).config
    except NotFoundError:
        queue = StreamConfig(name, subjects=subjects, retention=RetentionPolicy.WORK_QUEUE, num_replicas=replicas)
        await streams.add_stream(queue)
        return
    if found.subjects != subjects:
        await streams.update_stream(found, subjects=subjects)


async def _check_mappings(client: Client, config: Config) -> None:
    """Probe the mappings with empty messages, which mean nothing. Wrong ones would confirm samples and drop them."""
    inbox, partitions = nats_name(config.mqtt.topics.input), config.cluster.partitions
    for number, suffix in zip(range(_PROBES), ("", ".senml") * _PROBES, strict=False):
        name = f"{inbox}._probe{number}{suffix}"
        echo = await client.subscribe(f"{PART}.{partition_of(f'_probe{number}', partitions)}.{name}", max_msgs=1)
        for attempt in count():
            await client.publish(name)
            try:
                await echo.next_msg(REQUEST_TIMEOUT_S)
                break
            except TimeoutError:
                if attempt and client.is_connected:
                    target = f"{PART}.{{{{partition({partitions},1)}}}}.{inbox}.{{{{wildcard(1)}}}}"
                    raise UserError(
                        f"NATS does not divide {inbox} into {partitions} partitions; its config needs"
                        f' mappings {{ "{inbox}.*": "{target}", "{inbox}.*.>": "{target}.>" }}'
                    ) from None
