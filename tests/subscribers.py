"""These helpers stand in for a subscriber's servers, and run an engine inside the test."""

import asyncio
import json
import threading
import tomllib
from contextlib import asynccontextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook

from physiostream.adapters import clock
from physiostream.adapters.config.load import Config
from physiostream.adapters.live.processor import Processor
from physiostream.adapters.notify import Notifier
from physiostream.adapters.runtime.runner import in_background
from physiostream.adapters.store.sqlite import open_exclusive
from physiostream.adapters.store.store import Store
from physiostream.monitor.events import Alert
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.times import to_datetime
from physiostream.monitor.tracks import plugins

SECRET = "whsec_b25seSBmb3IgdGVzdHMsIGFuZCBsb25nIGVub3VnaA=="
TOKEN = "t0ken-in-the-url"
NO_TRACKS = "".join(f"tracks.{name}.enabled = false\n" for name in plugins() if name != "forecast")
"""This config makes an engine that starts quickly, and still has the glucose rules."""
STALL = None


class Receiver:
    """This HTTP server records its requests. `answer` is a status, `STALL`, or a function from the body to either."""

    def __init__(self, answer=204):
        self.answer, self.requests, self._closing = answer, [], threading.Event()
        self.retry_after = None
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                status = receiver.answer(body) if callable(receiver.answer) else receiver.answer
                receiver.requests.append((status, dict(self.headers), body))
                if status is STALL:
                    receiver._closing.wait()
                    return
                self.send_response(status)
                self.send_header("location", "/elsewhere")
                if receiver.retry_after:
                    self.send_header("retry-after", receiver.retry_after)
                self.end_headers()

            def do_GET(self):
                self.do_POST()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self._server.request_queue_size = 64
        self._server.server_bind()
        self._server.server_activate()
        self.address = f"127.0.0.1:{self._server.server_port}/{TOKEN}"
        self.webhook = f'webhook = "http://{self.address}"\nsecret = "{SECRET}"\n'

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def alerts(self):
        """Return the alerts that the server accepted. The library checks the signature of every attempt."""
        checked = [(status, Webhook(SECRET).verify(body, headers)) for status, headers, body in list(self.requests)]
        return [alert for status, alert in checked if status == 204]

    def ids(self):
        return [alert["id"] for alert in self.alerts()]

    def messages(self):
        return [json.loads(body) for status, _, body in list(self.requests) if status == 200]


def alert(name, subject="p01", severity="warning", state="firing", rule="glucose_low", **more):
    now = to_datetime(clock.now())
    fields = {"message": "Glucose is low (61 mg/dL)", "value": 61.0, "episode": "e1"} | more
    return Alert(
        name, subject=subject, rule=rule, state=state, severity=severity, time=now, since=now, source="glucose",
        summary="Glucose is low", **fields,
    )  # fmt: skip


def commit_alerts(processor, *alerts):
    """Commit alerts as if the engine had just raised them."""
    processor.transact(lambda now: Outcome(events=list(alerts)))


def glucose(value, time):
    return {"signal": "glucose", "time": time, "value": value, "unit": "mg/dL"}


@asynccontextmanager
async def notifying(folder, config):
    """Yield a processor whose notifier is running, without a broker."""
    with open_exclusive(folder) as database:
        processor = Processor(Config.model_validate(tomllib.loads(NO_TRACKS + config)), Store(database))
        async with in_background(Notifier(processor).run()):
            await asyncio.sleep(0)
            yield processor
