"""Import made-up glucose into a running engine, while a device measures how long its messages wait.

python benchmarks/imports.py [SUBJECTS] [SAMPLES_EACH]
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import paho.mqtt.client as mqtt

COMMAND = [sys.executable, "-m", "physiostream"]


def write(file, subjects, count, start):
    with file.open("w") as out:
        out.write("subject,time,signal,value,unit\n")
        levels = (120 + 40 * np.sin(np.arange(count) / 20)).round().tolist()
        for subject in range(subjects):
            out.writelines(f"s{subject},{start + 300 * at},glucose,{level},mg/dL\n" for at, level in enumerate(levels))


def wait_for_commit(device):
    """Time a device's messages. The embedded broker acknowledges after the commit, so each time includes one."""
    started = time.perf_counter()
    sample = {"signal": "glucose", "time": time.time(), "value": 100, "unit": "mg/dL"}
    device.publish("physio/in/live", json.dumps(sample), qos=1).wait_for_publish()
    return time.perf_counter() - started


def measure(label, arguments, device):
    waits, done = [], threading.Event()

    def probe():
        while not done.wait(0.02):
            waits.append(1000 * wait_for_commit(device))

    (thread := threading.Thread(target=probe)).start()
    started = time.perf_counter()
    process = subprocess.Popen([*COMMAND, "import", *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    done.set()
    thread.join()
    assert status == 0
    waited = f"waits: 99% {np.percentile(waits, 99):.0f} ms, longest {max(waits):.0f} ms"
    print(f"{label}: {seconds:.1f} s, {usage.ru_maxrss / 1024:.0f} MB; {waited}", flush=True)


def main(folder, subjects=100, count=10_000):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    data = ["--data", folder / "data"]
    engine = subprocess.Popen([*COMMAND, "run", *data, "--listen", f"127.0.0.1:{port}", "--http", "off"])
    try:
        device = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        device.connect_async("127.0.0.1", port)
        device.reconnect_delay_set(1, 1)
        device.loop_start()
        while not device.is_connected():
            assert engine.poll() is None
            time.sleep(0.1)
        start = int(time.time()) - 300 * count
        write(folder / "recent.csv", subjects, count, start)
        write(folder / "older.csv", subjects, count, start - 300 * count)
        measure("import", [folder / "recent.csv", *data], device)
        measure("dry run of the same", [folder / "recent.csv", "--dry-run", *data], device)
        measure("import of older history", [folder / "older.csv", *data], device)
        listed = subprocess.check_output([*COMMAND, "import", "--list", "--format", "jsonl", *data])
        measure("its undo", ["--undo", json.loads(listed.splitlines()[-1])["name"], *data], device)
    finally:
        engine.terminate()
        engine.wait()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *map(int, sys.argv[1:]))
