"""What devices, subscribers, browsers and commands see of a cluster is what they see of one engine."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from engines import Device
from local_cluster import LocalCluster
from support import cli, printed, wait_until

from physiostream.adapters.store.postgres.partitions import partition_of

CONFIG = """
[[devices]]
topic = "acme/ward/#"
each = "$.beds"
subject = "@.id"
signal = "glucose"
time = "$.ts"
value = "@.bg"
unit = "mg/dL"

[limits]
silence_grace = "0 s"

[rules.quiet]
on = "glucose"
silent = "2 s"

[subscriptions.desk]
webhook = "{hook}/alerts"
secret = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"

[heartbeat]
url = "{hook}/alive"
"""


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.calls.append((self.path, self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()))
        self.send_response(204)
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def hook():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        server.calls = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def cluster(postgres, nats, hook):
    with LocalCluster(postgres.new_database(), CONFIG.format(hook=f"http://127.0.0.1:{hook.server_port}")) as cluster:
        for _ in range(2):
            cluster.add_worker()
        cluster.wait_for_workers(2)
        yield cluster


@pytest.fixture
def device(cluster):
    with Device(cluster.mqtt_ports[0]) as device:
        wait_until(lambda: device.status() == "online")
        yield device
    for worker in cluster.workers:
        print(worker.log.read_text())


def glucose(value, **more):
    return {"signal": "glucose", "time": round(time.time() * 1000), "value": value, "unit": "mg/dL", **more}


def stored(cluster, prefix):
    samples = printed("export", "samples", "--data", cluster.url)
    return {one["subject"]: one["value"] for one in samples if one["subject"].startswith(prefix)}


def test_the_newest_reading_is_retained_on_every_node(cluster, device):
    for value in (101, 102):
        device.send("kept", glucose(value))
        time.sleep(0.01)
    wait_until(lambda: [one for one in device.heard("out/kept/") if one["value"] == 102])
    for port in cluster.mqtt_ports:
        with Device(port, ["physio/out/kept/glucose_forecast"]) as late:
            (message,) = wait_until(lambda late=late: late.messages)
            assert message.retain and json.loads(message.payload)["value"] == 102


def test_standard_formats_and_rejects_keep_their_topics(cluster, device):
    device.send("senml/senml", [{"n": "glucose", "t": time.time(), "v": 104, "u": "mg/dL"}])
    device.send("senml/other/kind", glucose(1))
    wait_until(lambda: device.heard("out/senml/") and device.heard("rejects/senml"))
    assert device.heard("rejects/senml")[0]["reason"] == "unknown_topic"
    assert stored(cluster, "senml") == {"senml": 104}


def test_one_message_of_a_mapped_device_reaches_each_subjects_partition(cluster, device):
    beds = {f"bed-{index}": 100 + index for index in range(10)}
    body = {"ts": round(time.time()), "beds": [{"id": name, "bg": value} for name, value in beds.items()] + [{}]}
    device.client.publish("acme/ward/3", json.dumps(body), qos=1)
    wait_until(lambda: len(device.heard("out/bed-")) == 10 and device.heard("rejects/_unknown"))
    assert stored(cluster, "bed-") == beds
    assert [one["reason"] for one in device.heard("rejects/_unknown")] == ["missing_field"]


def test_a_message_in_the_wrong_partition_goes_to_the_right_one(cluster, device):
    device.send("astray", glucose(100, seq=1))
    wait_until(lambda: device.heard("receipts/astray"))
    wrong = (partition_of("astray", 8) + 1) % 8
    device.client.publish(f"part/{wrong}/physio/in/astray", json.dumps(glucose(101, seq=2)), qos=1)
    assert wait_until(lambda: device.heard("receipts/astray")[1:])[0]["stored"] == [[1, 2]]


def test_any_worker_serves_the_whole_cohort(cluster, device):
    names = [f"web-{index}" for index in range(12)]
    assert len({partition_of(name, 8) for name in names}) > 4
    with httpx.Client(timeout=60, trust_env=False) as browser:
        for name in names:
            browser.post(
                f"{cluster.workers[0].dashboard}/api/subjects/{name}/samples", json=glucose(100)
            ).raise_for_status()
        for worker in cluster.workers:
            listed = browser.get(f"{worker.dashboard}/api/subjects", params={"search": "web-"}).raise_for_status()
            assert all(f'"{name}"' in listed.text for name in names)
            for path in ("status", "alerts", "alerts/open", "subjects/web-1/charts", "subjects/web-1/readings"):
                browser.get(f"{worker.dashboard}/api/{path}").raise_for_status()
            browser.get(f"{worker.dashboard}/metrics").raise_for_status()


def test_an_alert_is_delivered_once_listed_and_acknowledged(cluster, device, hook):
    device.send("low", glucose(40))
    wait_until(lambda: device.heard("alerts/low/glucose_low") and any('"low"' in body for _, body in hook.calls))
    assert cli("alerts", "ack", "low", "--data", cluster.url).returncode == 0
    (found,) = printed("alerts", "list", "--subject", "low", "--data", cluster.url)
    assert found["phase"] == "acknowledged"
    assert sum('"low"' in body for _, body in hook.calls) == 1
    deliveries = printed("alerts", "list", "--deliveries", "--data", cluster.url)
    assert [(one["subscription"], one["error"]) for one in deliveries] == [("_heartbeat", None), ("desk", None)]


def test_an_acknowledgement_over_mqtt_reaches_its_subjects_partition(cluster, device):
    assert partition_of("paged", 8) != 0
    device.send("paged", glucose(40))
    seen = wait_until(lambda: device.heard("alerts/paged/glucose_low"))[0]
    for body in ({"id": "nothing"}, seen):
        device.client.publish("physio/ack/paged", json.dumps(body), qos=1)
    wait_until(lambda: [1 for one in device.heard("recent/paged") if "acknowledged" in str(one["firing"])])
    assert [one["reason"] for one in device.heard("rejects/paged")] == ["unknown_alert"]


def test_each_partition_gives_one_notice_of_a_common_silence_and_one_answer_serves_them_all(cluster, device):
    for partition in (1, 2):
        for name in [name for name in map("ward-{}".format, range(100)) if partition_of(name, 8) == partition][:5]:
            device.send(name, [glucose(100, time=round(time.time() * 1000) - ago) for ago in (200, 100, 0)], wait=False)
    wait_until(lambda: len(device.heard("alerts/_cohort/quiet")) == 2)
    assert not device.heard("alerts/ward-")
    for alert in device.heard("alerts/_cohort/quiet"):
        device.client.publish("physio/ack/_cohort", json.dumps(alert), qos=1)
    listing = "alerts", "list", "--subject", "_cohort", "--data", cluster.url
    wait_until(lambda: [one["phase"] for one in printed(*listing)] == ["acknowledged"] * 2)
    assert "snoozed for 1 h: 2" in cli("alerts", "snooze", "_cohort", "--for", "1 h", "--data", cluster.url).stderr
    assert "acknowledged: 2" in cli("alerts", "ack", "_cohort", "--data", cluster.url).stderr
    listed = printed("alerts", "list", "--subject", "_cohort", "--data", cluster.url)
    assert [one["phase"] for one in listed] == ["acknowledged"] * 2


def test_import_roster_and_erasure_go_through_the_workers(cluster, device, tmp_path):
    def run(*arguments):
        done = cli(*arguments, "--data", cluster.url)
        assert done.returncode == 0, done.stderr
        assert cluster.url.split(":")[2].partition("@")[0] not in done.stderr  # the password

    samples, roster = tmp_path / "samples.jsonl", tmp_path / "roster.csv"
    samples.write_text("".join(json.dumps(glucose(90 + n, subject=f"file-{n}")) + "\n" for n in range(3)))
    roster.write_text("subject,group\nfile-0,a\nfile-1,b\n")
    run("import", samples, "--dry-run")
    run("import", samples)
    run("recompute", "--subject", "file-0")
    run("subjects", "import", roster)
    run("subjects", "erase", "file-1", "--yes")
    assert stored(cluster, "file-") == {"file-0": 90, "file-2": 92}
    statuses = {one["subject"]: one["status"] for one in printed("subjects", "list", "--data", cluster.url)}
    assert [statuses[f"file-{n}"] for n in range(3)] == ["enrolled", "erased", "not_on_roster"]


def test_a_worker_refuses_mappings_that_disagree_with_it(cluster, url, tmp_path):
    config = tmp_path / "config.toml"
    config.write_text("[cluster]" + cluster.config.read_text().partition("[cluster]")[2] + "partitions = 5\n")
    done = cli("worker", "--data", url, "--config", config, "--http", "off")
    assert done.returncode == 2
    assert "partition(5,1)" in done.stderr


def test_only_the_last_workers_death_marks_the_cluster_offline(cluster, device):
    cluster.workers[0].kill()
    wait_until(lambda: device.heard("status")[-1].get("workers") == 1)
    assert {status["state"] for status in device.heard("status")} == {"online"}
    cluster.workers[1].kill()
    wait_until(lambda: device.status() == "offline")
    assert "no worker" in cli("alerts", "ack", "low", "--data", cluster.url).stderr
    worker = cluster.add_worker()
    wait_until(lambda: device.status() == "online")
    assert worker.stop() == 0
    wait_until(lambda: device.status() == "offline")
