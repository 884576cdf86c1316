"""A real Mosquitto for tests, on a free port."""

import getpass
import socket
import subprocess

from support import ROOT, free_port, program, wait_until


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Mosquitto:
    """Runs a shipped configuration, with its files in `folder` and any `extra` lines after it.

    `with Mosquitto(tmp_path) as broker:` starts it. `stop` saves its sessions; `kill` does not.
    """

    def __init__(self, folder, config="mosquitto.conf", extra=""):
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.process = None
        self._program = program("mosquitto")
        folder.mkdir(parents=True, exist_ok=True)
        self._config, self._log = folder / "mosquitto.conf", folder / "mosquitto.log"
        shipped = (ROOT / "deploy" / config).read_text()
        for place in ("/var/lib/mosquitto", "/etc/mosquitto"):
            shipped = shipped.replace(place, str(folder))
        listener = f"listener {self.port} 127.0.0.1"
        lines = [listener if line.startswith("listener ") else line for line in shipped.splitlines()]
        self._config.write_text("\n".join([*lines, f"user {getpass.getuser()}", extra, ""]))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with self._log.open("a") as log:
            self.process = subprocess.Popen([self._program, "-c", self._config], stdout=log, stderr=log)
        wait_until(lambda: is_listening(self.port) or self.process.poll() is not None)
        assert self.process.poll() is None, self._log.read_text()

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def restart(self):
        self.stop()
        self.start()
