"""This package is the Python client, with which devices send samples and subscribers receive readings and alerts.

`client` holds the public class. A sample is first written to the `spool`, a SQLite file. One `sender` for each subject
publishes from there, again and again, until the engine's receipt shows the sample to be stored or refused. All traffic
shares one `connection`, which reconnects by itself. `decoding` turns the engine's payloads into readings and alerts,
and the spool remembers which alerts were seen, so that each is yielded once. `catch_up` does that for `watch`.
"""

from physiostream.adapters.client.client import Client
from physiostream.adapters.client.decoding import Reading
from physiostream.adapters.client.spool import Refusal

__all__ = ["Client", "Reading", "Refusal"]
