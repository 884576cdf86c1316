"""Run three NATS nodes, PostgreSQL and two workers on free loopback ports, for `make cluster` and the tests.

Everything lives in a private temporary folder, which is deleted when the cluster stops.
"""

import json
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

from physiostream.adapters.config.cluster import ClusterSettings
from physiostream.adapters.store.postgres.database import Postgres
from physiostream.adapters.store.postgres.leases import ClusterState
from physiostream.adapters.store.schema import StoreError

HERE = Path(__file__).resolve().parent
PROGRAM_FOLDERS = [*sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True), Path("/usr/sbin")]
PARTITIONS = ClusterSettings().partitions


def program(name):
    """Return the path of an installed program, or exit with advice on installing it."""
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, PROGRAM_FOLDERS)]))
    return found or sys.exit(f"{name} is missing; on Debian: apt install nats-server postgresql")


def free_ports(count):
    """Return `count` different loopback ports that are free now."""
    servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [server.getsockname()[1] for server in servers]
    for server in servers:
        server.close()
    return ports


class Process:
    """A process can be stopped and started again. It has its own session, so that Ctrl-C reaches only this script."""

    def __init__(self, line, log, **options):
        self.line, self.log, self._options = line, log, options
        self.start()

    def start(self):
        """Start the program, appending its output to its log."""
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.line, stdout=log, stderr=log, start_new_session=True, **self._options)

    @property
    def is_running(self):
        """Return whether the program has yet to exit."""
        return self.process.poll() is None

    def stop(self, how=signal.SIGTERM):
        """Signal the program, even if it is paused, and return its exit status. Kill it if it takes over 30 s."""
        self.process.send_signal(how)
        self.process.send_signal(signal.SIGCONT)
        try:
            return self.process.wait(30)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self):
        """Kill the program, and return its exit status."""
        self.process.kill()
        return self.process.wait()

    def wait_for(self, condition, seconds=300):
        """Wait until `condition()` holds. Raise with the end of the log if the program exits or time runs out."""
        deadline = time.monotonic() + seconds
        while not condition():
            if not self.is_running or time.monotonic() > deadline:
                raise RuntimeError(f"{self.log.stem} did not get ready:\n{self.log.read_text()[-3000:]}")
            time.sleep(0.1)


class LocalPostgres:
    """This runs a throwaway PostgreSQL server for the length of a `with` block."""

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory(prefix="physiostream-postgres-")
        folder, password, (port,) = Path(self._folder.name), secrets.token_hex(12), free_ports(1)
        self.url = f"postgresql://physiostream:{password}@127.0.0.1:{port}/postgres"
        (folder / "password").write_text(password)
        options = {"cwd": folder}
        if os.geteuid() == 0:  # it refuses to run as root
            nobody = pwd.getpwnam("nobody")
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, folder / "password"):
                shutil.chown(path, nobody.pw_uid)
        setup = ["-U", "physiostream", "--auth=scram-sha-256", "--pwfile=password", "-E", "UTF8", "--no-locale", "-N"]
        subprocess.run([program("initdb"), "-D", "data", *setup], stdout=subprocess.DEVNULL, check=True, **options)
        line = [program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        self.server = Process(line, folder / "postgres.log", **options)

    def __enter__(self):
        self.server.wait_for(self._answers)
        return self

    def __exit__(self, *_):
        self.crash()
        self._folder.cleanup()

    def crash(self):
        """Stop the server at once, so that it must recover from its log at the next start."""
        self.server.stop(signal.SIGQUIT)

    def start(self):
        """Start the server again, and wait until it answers."""
        self.server.start()
        self.server.wait_for(self._answers)

    def new_database(self):
        """Create an empty database, and return its URL."""
        name = f"store_{secrets.token_hex(4)}"
        with closing(Postgres(self.url)) as database:
            database.read(f"CREATE DATABASE {name}")
        return f"{self.url.rpartition('/')[0]}/{name}"

    def _answers(self):
        with suppress(StoreError):
            Postgres(self.url).close()
            return True
        return False


class LocalCluster:
    """This runs the NATS nodes in a `with` block. `config` is more TOML for the workers; `environment` is for NATS."""

    def __init__(self, url, config="", nats_config=HERE / "nats.conf", environment=(), secure=False):
        self._folder = tempfile.TemporaryDirectory(prefix="physiostream-cluster-")
        self.url, self.folder, self.nodes, self.workers = url, Path(self._folder.name), [], []
        ports = free_ports(9)
        self.nats_ports, self.mqtt_ports, self._route_ports = ports[:3], ports[3:6], ports[6:]
        self._nats_config, self._environment = nats_config, dict(environment)
        servers = [f"{'tls' if secure else 'nats'}://127.0.0.1:{port}" for port in self.nats_ports]
        self.brokers = [f"{'mqtts' if secure else 'mqtt'}://127.0.0.1:{port}" for port in self.mqtt_ports]
        self.config = self.folder / "config.toml"
        self.config.write_text(f"{config}\n[cluster]\nnats = {servers}\nmqtt = {self.brokers}\n")

    def __enter__(self):
        for index in range(3):
            own = {
                "NATS_NAME": f"node-{index}",
                "NATS_STORE": str(self.folder / f"node-{index}"),
                "NATS_LISTEN": f"127.0.0.1:{self.nats_ports[index]}",
                "NATS_MQTT_LISTEN": f"127.0.0.1:{self.mqtt_ports[index]}",
                "NATS_CLUSTER_LISTEN": f"127.0.0.1:{self._route_ports[index]}",
                "NATS_ROUTES": [f"nats://127.0.0.1:{port}" for port in self._route_ports],
            }
            # NATS reads each variable as a piece of its config, so text goes in quotes.
            environment = os.environ | {name: json.dumps(value) for name, value in (own | self._environment).items()}
            line = [program("nats-server"), "-c", self._nats_config]
            self.nodes.append(Process(line, self.folder / f"node-{index}.log", env=environment))
        return self

    def __exit__(self, *_):
        for process in self.workers + self.nodes:
            process.kill()
        self._folder.cleanup()

    def add_worker(self, *options):
        """Start a worker with these command-line options, and return its process."""
        (port,) = free_ports(1)
        line = [sys.executable, "-m", "physiostream", "worker", "--config", self.config, "--http", f"127.0.0.1:{port}"]
        log = self.folder / f"worker-{len(self.workers)}.log"
        worker = Process([*line, *options], log, env=os.environ | {"PHYSIOSTREAM_DATA": self.url})
        worker.dashboard = f"http://127.0.0.1:{port}"
        self.workers.append(worker)
        return worker

    def wait_for_workers(self, count):
        """Wait until there are `count` workers, and every partition has an owner."""

        def is_ready():
            with suppress(StoreError), closing(Postgres(self.url)) as database:
                state = ClusterState.of(database)
                return len(state.workers) == count and len(state.owned) == PARTITIONS
            return False

        next(worker for worker in reversed(self.workers) if worker.is_running).wait_for(is_ready)


def main():
    """Start a cluster, print its addresses, and run it until Ctrl-C."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), LocalPostgres() as postgres, LocalCluster(postgres.new_database()) as cluster:
        print("starting; the first time takes a minute, to compile", file=sys.stderr)
        workers = [cluster.add_worker(*sys.argv[1:]) for _ in range(2)]
        cluster.wait_for_workers(2)
        print("MQTT:      ", *cluster.brokers)
        print("dashboards:", *(worker.dashboard for worker in workers))
        print("store:     ", cluster.url)
        print("logs:      ", cluster.folder)
        print(f"try:        physiostream simulate --broker {cluster.brokers[0]}")
        print("Ctrl-C stops it all, and deletes its data.", flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
