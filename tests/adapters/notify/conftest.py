import pytest
from subscribers import Receiver

from physiostream.adapters import clock
from physiostream.adapters.notify import delivery


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(delivery, "POLL_S", 0.01)
    monkeypatch.setattr(delivery, "LONGEST_PAUSE_S", 0.04)


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture
def set_clock(monkeypatch):
    return lambda time: monkeypatch.setattr(clock, "now", lambda: time)
