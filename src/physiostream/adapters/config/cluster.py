"""The config's `[cluster]` table."""

from pydantic import ConfigDict, Field

from physiostream.monitor.alerts.rules import Duration
from physiostream.monitor.times import SECOND
from physiostream.monitor.track import Options


class ClusterSettings(Options):
    """Workers sign in to NATS, on both of its ports, with the account and certificates of `[mqtt]`."""

    model_config = ConfigDict(hide_input_in_errors=True)

    nats: tuple[str, ...] = Field(default=("nats://127.0.0.1:4222",), min_length=1, repr=False)
    """Each node's client port, as nats:// or tls://."""
    mqtt: tuple[str, ...] = Field(default=("mqtt://127.0.0.1:1883",), min_length=1, repr=False)
    """Each node's MQTT port, as mqtt:// or mqtts://."""
    partitions: int = Field(default=8, ge=1, le=1024)
    """As in the mappings of the NATS config. It is the most workers that can share the load."""
    replicas: int = Field(default=3, ge=1, le=5)
    """How many nodes hold each message until it is committed."""
    lease: Duration = Field(default=8 * SECOND, ge=2 * SECOND)
    """A worker that says nothing to PostgreSQL for this long loses its partitions."""
