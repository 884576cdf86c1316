"""This module declares the config's `[cluster]` table."""

from pydantic import ConfigDict, Field

from physiostream.monitor.alerts.rules import Duration
from physiostream.monitor.times import SECOND
from physiostream.monitor.track import Options


class ClusterSettings(Options):
    """These settings say where a cluster's NATS nodes are, and how its workers share the load.

    Workers sign in to NATS, on both of its ports, with the account and certificates of `[mqtt]`.
    """

    model_config = ConfigDict(hide_input_in_errors=True)

    nats: tuple[str, ...] = Field(default=("nats://127.0.0.1:4222",), min_length=1, repr=False)
    """These URLs name each node's client port, as nats:// or tls://."""
    mqtt: tuple[str, ...] = Field(default=("mqtt://127.0.0.1:1883",), min_length=1, repr=False)
    """These URLs name each node's MQTT port, as mqtt:// or mqtts://."""
    partitions: int = Field(default=8, ge=1, le=1024)
    """This must match the mappings in the NATS config. It is also the most workers that can share the load."""
    replicas: int = Field(default=3, ge=1, le=5)
    """This many nodes hold each message until it is committed."""
    lease: Duration = Field(default=8 * SECOND, ge=2 * SECOND)
    """A worker that sends nothing to PostgreSQL for this long loses its partitions."""
