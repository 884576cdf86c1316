import pytest
from subscribers import Receiver

from physiostream.adapters import clock
from physiostream.adapters.notify import couriers


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(couriers, "POLL_S", 0.01)
    monkeypatch.setattr(couriers, "LONGEST_PAUSE_S", 0.04)


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture
def set_clock(monkeypatch):
    return lambda time: monkeypatch.setattr(clock, "now", lambda: time)
