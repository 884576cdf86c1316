"""Measure a local cluster and Dask. Name any of the parts takeover, puback, costs, disk and dask, or none for all.

python benchmarks/cluster.py takeover dask
"""

import filecmp
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from itertools import pairwise
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / folder) for folder in ("deploy", "tests", "tests/cluster")]

from load import SWING_RULE, Load, connected, hang_up, leaders  # noqa: E402
from local_cluster import LocalCluster, LocalPostgres  # noqa: E402
from support import COMMAND, wait_until  # noqa: E402
from workloads import messages, people, take  # noqa: E402

from physiostream.adapters.config.load import Config  # noqa: E402
from physiostream.adapters.live.processor import Processor  # noqa: E402
from physiostream.adapters.store.postgres.database import Postgres, create_postgres  # noqa: E402
from physiostream.adapters.store.reader import Reader  # noqa: E402
from physiostream.adapters.store.store import Store  # noqa: E402

SUBJECTS, ROUNDS, CONNECTIONS = 10_000, 3, 6


@contextmanager
def running(config=""):
    with LocalPostgres() as postgres, LocalCluster(postgres.new_database(), config) as cluster:
        for _ in range(2):
            cluster.add_worker()
        cluster.wait_for_workers(2)
        with closing(Postgres(cluster.url)) as database:
            yield postgres, cluster, Reader(database)


def longest_wait(load, fault):
    """Measure the longest time that any subject goes without a receipt."""
    load.wait_for_progress(10)
    since = time.monotonic() - 1
    fault()
    load.wait_for_progress(20)
    return max(b - a for times in load.receipt_times.values() for a, b in pairwise(times) if b > since)


def takeover():
    with running(SWING_RULE) as (postgres, cluster, _), Load(cluster.mqtt_ports[0], "load", 48, 200) as load:

        def join():
            cluster.add_worker()
            cluster.wait_for_workers(2)

        faults = {
            "nothing": lambda: None,
            "a worker is killed": cluster.workers[0].kill,
            "a worker joins": join,
            "PostgreSQL crashes and is started at once": lambda: (postgres.crash(), postgres.start()),
            "a worker is paused": lambda: cluster.workers[1].process.send_signal(signal.SIGSTOP),
        }
        for name, fault in faults.items():
            print(f"{name}: {longest_wait(load, fault):.1f} s without a receipt")


def puback():
    """Kill the node that leads the input stream, while a device that never resends is connected to another node."""
    with running() as (_, cluster, reader):
        hang_up(connected(cluster.mqtt_ports[0]))  # NATS makes its MQTT streams at the first connection
        victim = leaders(cluster)["input"]
        with Load(cluster.mqtt_ports[victim - 1], "load", 48, 200) as load:
            waited = longest_wait(load, cluster.nodes[victim].kill)
            load.stop()
            time.sleep(10)
            kept = {(who, one.time) for who in load.subjects for one in reader.samples(who, "glucose")}
            confirmed = [record for record, sending in load.sendings if sending.rc == 0 and sending.is_published()]
            receipted = [load.sent[who][seq - 1] for who in load.subjects for seq in load.receipted[who]]
    print(f"a NATS node is killed: {waited:.1f} s without a receipt")
    for name, records in {"a PUBACK": confirmed, "a receipt": receipted}.items():
        lost = sum((one["subject"], one["time"]) not in kept for one in records)
        print(f"  {lost} of {len(records)} samples with {name} were lost")


def cpu_seconds(processes):
    family = [
        one for parent in (psutil.Process(p.process.pid) for p in processes) for one in (parent, *parent.children())
    ]
    return sum(sum(one.cpu_times()[:4]) for one in family)


def costs():
    """Measure the cost of a message of one numbered glucose sample, which causes a receipt and a retained forecast."""
    with running() as (postgres, cluster, _):
        groups = {"workers": cluster.workers, "NATS": cluster.nodes, "PostgreSQL": [postgres.server]}
        devices = [connected(cluster.mqtt_ports[index % 3]) for index in range(CONNECTIONS)]
        heard, start = [], round(time.time()) - 86_400
        listener = connected(cluster.mqtt_ports[0], "physio/out/#", on_message=lambda _: heard.append(None), qos=0)

        def send_round(seq):
            began = time.monotonic()
            for index in range(SUBJECTS):
                sample = {"signal": "glucose", "time": start + 300 * seq, "value": 100 + seq, "unit": "mg/dL"}
                devices[index % CONNECTIONS].publish(f"physio/in/p{index}", json.dumps(sample | {"seq": seq}), qos=1)
            wait_until(lambda: len(heard) >= SUBJECTS * seq, 300)
            return time.monotonic() - began

        def memory():
            return sum(psutil.Process(worker.process.pid).memory_info().rss for worker in cluster.workers)

        time.sleep(25)  # until the dashboards have loaded
        empty = memory()
        send_round(1)
        before = {name: cpu_seconds(group) for name, group in groups.items()}
        seconds, count = sum(send_round(seq) for seq in range(2, ROUNDS + 2)), SUBJECTS * ROUNDS
        print(f"{count / seconds:.0f} messages/s, with everything on this machine")
        for name, group in groups.items():
            print(f"  {name}: {(cpu_seconds(group) - before[name]) / count * 1e6:.0f} µs of CPU a message")
        print(f"  {empty / 2e6:.0f} MB a worker, and {(memory() - empty) / SUBJECTS / 1e3:.1f} kB a subject")
        for client in (*devices, listener):
            hang_up(client)
        with Load(cluster.mqtt_ports[0], "load", 48, 200) as load:
            waited = longest_wait(load, cluster.workers[0].kill)
            print(f"  a worker with {SUBJECTS // 2} subjects is killed: {waited:.1f} s without a receipt")


def disk():
    """Measure disk use at one sample per commit. The tails are rewritten in place, so they do not grow with history."""
    with LocalPostgres() as postgres, closing(create_postgres(postgres.new_database())) as database:
        take(Processor(Config(), Store(database)), messages(people("glucose", 20, 2000, 1), 1), 20)
        size = database.read("SELECT pg_total_relation_size('chunks')")[0][0]
        print(f"{size / 40_000:.0f} bytes a sample in PostgreSQL")


def dask():
    cohorts = {
        "replay": ["--subjects", "300", "--days", "14", "--kind", "metabolism"],
        "analyze": ["--subjects", "200", "--days", "7", "--kind", "leptin"],
    }
    for command, cohort in cohorts.items():
        with tempfile.TemporaryDirectory() as name:
            folder, seconds = Path(name), {}
            subprocess.run([*COMMAND, "simulate", "--output", file := folder / "cohort.jsonl", *cohort], check=True)
            for workers in range(3):
                line = [*COMMAND, command, file, "--format", "jsonl", *(["--workers", str(workers)] if workers else [])]
                with (folder / f"{workers}.out").open("wb") as output:
                    began = time.monotonic()
                    subprocess.run(line, stdout=output, stderr=subprocess.DEVNULL, cwd=folder, check=True)
                    seconds[workers] = time.monotonic() - began
                assert filecmp.cmp(folder / "0.out", folder / f"{workers}.out", shallow=False)
            print(
                f"{command}, {len(file.read_bytes().splitlines())} samples: {seconds[0]:.1f} s alone,"
                f" {seconds[1]:.1f} s on one worker, {seconds[2]:.1f} s on two ({seconds[1] / seconds[2]:.2f} times)"
            )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (takeover, puback, costs, disk, dask)}
    for part in [parts[name] for name in sys.argv[1:] or parts]:
        print(f"# {part.__name__}: {os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f} before", flush=True)
        part()
