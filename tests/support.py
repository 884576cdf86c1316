"""Helpers that many tests share."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from physiostream.monitor.samples.sample import parse_sample
from physiostream.monitor.track import Block, sample_order

ROOT = Path(__file__).resolve().parent.parent
COMMAND = [sys.executable, "-m", "physiostream"]
START = 1_767_258_000_000  # 2026-01-01T09:00:00Z


def shared_data(name):
    """A public recording, which is kept beside the project and not in it."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"../shared/data/{name} is absent")
    return path


def program(name, *folders):
    """A system program. Without it the test is skipped, except in CI."""
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin", *map(str, folders)]))
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def cli(*arguments):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False)


def printed(*arguments, status=0):
    """The records that a command prints."""
    done = cli(*arguments, "--format", "jsonl")
    assert done.returncode == status, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def run_track(track, records, state=None):
    """One person's records through one track, as events by reading name."""
    samples = [parse_sample(record, "p01") for record in records if record["signal"] in track.signals]
    block = Block.of(sorted(samples, key=sample_order), track.signals)
    outputs = track.update(track.start() if state is None else state, block)
    return {kind.name: kind.events("p01", np.asarray(rows)) for kind, rows in zip(track.readings, outputs, strict=True)}
