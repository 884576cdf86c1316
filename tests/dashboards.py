"""A real engine with its web server, and a real browser."""

import time
from contextlib import contextmanager

import httpx
from engines import EngineProcess
from playwright.sync_api import sync_playwright
from support import free_port, program, wait_until

TOKEN = "a-token-for-tests-only"
MINUTE = 60_000
_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


class Dashboard:
    """`with` starts an engine and waits until it is healthy. `http` is a client that has the token."""

    def __init__(self, folder, *, token=None, config="", clock="wall"):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        config += f'\n[http]\ntoken = "{token}"' if token else ""
        self.engine = EngineProcess(folder, config=config, clock=clock, http=f"127.0.0.1:{self.port}")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)

    def __enter__(self):
        self.engine.__enter__()
        wait_until(lambda: self.http.get("/healthz").is_success)
        return self

    def __exit__(self, *_):
        self.http.close()
        self.engine.kill()

    def get(self, path, **query):
        return self.http.get(f"/api/{path}", params=query).raise_for_status().json()

    def post(self, subject, samples):
        return self.http.post(f"/api/subjects/{subject}/samples", json=samples).raise_for_status().json()

    def open_alerts(self, subject):
        return {one["alert"]["rule"]: one for one in self.get("alerts/open", subject=subject)["alerts"]}


def glucose(*values, end=None):
    """Five minutes apart, and ending now."""
    end = end or int(time.time()) * 1000
    times = range(end - 5 * MINUTE * (len(values) - 1), end + 1, 5 * MINUTE)
    return [{"signal": "glucose", "time": t, "value": v, "unit": "mg/dL"} for t, v in zip(times, values, strict=True)]


@contextmanager
def chromium():
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", *_OFFLINE])
