"""Measure how soon the dashboard's views appear with 5,000 subjects, and how much an open one slows the engine.

python benchmarks/dashboard.py [--rounds N]
"""

import argparse
import socket
import sys
import tempfile
import threading
import time
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from dashboards import Dashboard, chromium
from support import START

from physiostream.adapters.config.load import Config
from physiostream.adapters.live.processor import Processor
from physiostream.adapters.store.sqlite import open_exclusive
from physiostream.adapters.store.store import Store
from physiostream.monitor.samples.sample import Sample, parse_sample
from physiostream.monitor.times import DAY, MINUTE
from physiostream.simulators.cohort import KINDS

SUBJECTS, ON_FIRST_PAGE, LOADS, WINDOW_S = 5000, 25, 5, 10
VIEWS = {
    "cohort": ("", "tbody tr"),
    "person, 24 hours": ("subjects/shown", "canvas"),
    "person, 30 days": ("subjects/shown?span=30+d", "canvas"),
}


def fill(folder):
    """Store a day of glucose for all, with alerts for a tenth, and a month of every simulated signal for one person.

    Those who are on screen arrive sample by sample, as live data does. That is the slowest to read.
    """
    rng = np.random.default_rng(0)
    month = [one for feed in KINDS.values() for one in feed(rng, 0, START - 30 * DAY, 30)]
    batches = [[parse_sample(one, "shown")] for one in sorted(month, key=lambda one: one["time"])]
    for number in range(SUBJECTS - 1):
        values = rng.normal(110, 5, 288).round()
        values[-1] = 50 if number < ON_FIRST_PAGE else 65 if number % 10 == 0 else 110
        day = [
            Sample(f"p{number}", "glucose", START - (287 - i) * 5 * MINUTE, v) for i, v in enumerate(values.tolist())
        ]
        batches += [[one] for one in day] if number < ON_FIRST_PAGE else [day]
    with open_exclusive(folder) as database:
        processor = Processor(Config(), Store(database), "samples")
        for batch in batches:
            processor.engine.feed(batch, START)
        processor.engine.settle(START)
        processor.store.commit()
    print(f"{SUBJECTS} subjects; the one shown has {len(month)} samples")


def seconds_to_appear(browser, url, selector):
    """Time a view from the start of navigation, with nothing cached, to the first frame that shows the data."""
    with browser.new_context() as context:
        page = context.new_page()
        page.add_init_script(f"""window.appeared = new Promise((done) => new MutationObserver(() => {{
            const painted = () => setTimeout(() => done(performance.now()));
            if (document.querySelector("{selector}")) requestAnimationFrame(painted);
        }}).observe(document, {{childList: true, subtree: true}}))""")
        page.goto(url)
        return page.evaluate("appeared") / 1000


class Flood(threading.Thread):
    """Keep the engine saturated with one-sample QoS 1 messages, over bare MQTT so as to use little CPU."""

    BURST, PUBACK_BYTES = 500, 4

    def __init__(self, port):
        super().__init__(daemon=True)
        self.acknowledged, self.is_over = 0, False
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._replies = self._socket.makefile("rb")
        self._socket.sendall(b"\x10\x0d\x00\x04MQTT\x04\x02\x00\x00\x00\x01f")
        self._replies.read(4)

    def run(self):
        for first in count(0, self.BURST):
            self._socket.sendall(b"".join(map(self._packet, range(first, first + self.BURST))))
            if first:  # one burst is always waiting
                self.acknowledged += len(self._replies.read(self.BURST * self.PUBACK_BYTES)) // self.PUBACK_BYTES
            if self.is_over:
                return

    @staticmethod
    def _packet(number):
        step, subject = divmod(number, SUBJECTS - ON_FIRST_PAGE - 1)
        topic = b"physio/in/p%d" % (ON_FIRST_PAGE + subject)
        value = 65 if (ON_FIRST_PAGE + subject) % 10 == 0 else 110
        sample = b'{"signal":"glucose","time":%d,"value":%d,"unit":"mg/dL"}' % (START + (step + 1) * 5 * MINUTE, value)
        body = len(topic).to_bytes(2) + topic + (number % 65535 + 1).to_bytes(2) + sample
        return bytes([0x32, len(body)]) + body


class Window(NamedTuple):
    samples_a_second: float
    samples_a_cpu_second: float
    """This is the rate per second of the engine's processor time, which other work on the machine disturbs less."""
    server_share: float
    browser_share: float


def cpu_seconds(engine):
    """Return the processor time of the engine, its web server and the browser."""
    browser = [one for one in psutil.Process().children(recursive=True) if "chrom" in one.name()]
    return np.array([sum(sum(one.cpu_times()[:4]) for one in some) for some in ([engine], engine.children(), browser)])


def window(flood, page, engine, url="about:blank"):
    """Measure one period, including the time to open the page."""
    before, used, started = flood.acknowledged, cpu_seconds(engine), time.monotonic()
    page.goto(url)
    page.wait_for_timeout(1000 * WINDOW_S)
    samples, used, seconds = flood.acknowledged - before, cpu_seconds(engine) - used, time.monotonic() - started
    return Window(samples / seconds, samples / used[0], *used[1:] / seconds)


def intake(dashboard, browser, rounds):
    """Compare each period that has the page open with the periods before and after it, when the page is closed."""
    engine, flood, page = psutil.Process(dashboard.engine.process.pid), Flood(dashboard.engine.port), browser.new_page()
    flood.start()
    window(flood, page, engine)  # every subject's state is loaded
    closed, found = [window(flood, page, engine)], {name: [] for name in VIEWS}
    for _ in range(rounds):
        for name, (route, selector) in VIEWS.items():
            opened = window(flood, page, engine, f"{dashboard.url}/#/{route}")
            assert page.locator(selector).count(), "the view never appeared"
            closed.append(window(flood, page, engine))
            found[name].append([*(1 - opened[:2] / np.mean(closed[-2:], axis=0)[:2]), *opened[2:]])
    flood.is_over = True
    flood.join()
    rates, _, idle, _ = np.transpose(closed)
    print(f"closed: {spread(rates, '.0f')} samples/s; the server takes {spread(idle)} of a core")
    for name, rows in found.items():
        by_clock, by_cpu, server, chromium_share = map(spread, np.transpose(rows))
        print(f"{name}: costs intake {by_clock} by the clock, and {by_cpu} by the engine's CPU time")
        print(f"  of a core, the server takes {server} and the browser {chromium_share}")
    print(f"load average: {psutil.getloadavg()[1]:.1f} on {psutil.cpu_count()} cores")


def spread(values, style=".1%"):
    return f"{np.median(values):{style}} ({min(values):{style}} to {max(values):{style}})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="of the intake measurement, about a minute each")
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as name:
        fill(Path(name) / "data")
        with Dashboard(Path(name), clock="samples") as dashboard, chromium() as browser:
            for view, (route, selector) in VIEWS.items():
                times = [seconds_to_appear(browser, f"{dashboard.url}/#/{route}", selector) for _ in range(LOADS)]
                print(f"{view}: appears in {spread(times, '.2f')} s", flush=True)
            if rounds:
                intake(dashboard, browser, rounds)


if __name__ == "__main__":
    main()
