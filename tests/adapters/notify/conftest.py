import pytest
from subscribers import Receiver

from physiostream.adapters import clock
from physiostream.adapters.notify import delivery, threads


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(delivery, "POLL_S", 0.01)
    monkeypatch.setattr(delivery, "LONGEST_PAUSE_S", 0.04)
    monkeypatch.setattr(threads, "PASS_EVERY", 10**6)  # with pauses this short, it would come round at once


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture
def set_clock(monkeypatch):
    return lambda time: monkeypatch.setattr(clock, "now", lambda: time)
