import csv
import io
import json
import time
from collections import Counter
from contextlib import closing
from itertools import islice

import pytest
from dashboards import MINUTE, glucose
from engines import Device
from prometheus_client.parser import text_string_to_metric_families
from support import START, wait_until

from physiostream.adapters.live.requests import Enrol
from physiostream.adapters.live.rpc import ask
from physiostream.adapters.store.sqlite import open_sqlite_shared
from physiostream.monitor.ingest.roster import Enrolment
from physiostream.monitor.times import stamp


def pages(dashboard, path, **query):
    page = dashboard.get(path, **query)
    yield page["items"]
    while page["next"]:
        page = dashboard.http.get(f"/api/{path}{page['next']}").json()
        yield page["items"]


def events(dashboard, count, query, headers=None, once_open=lambda: None):
    """The id that the stream opens with, then `count` events as (id, data)."""
    with dashboard.http.stream("GET", "/api/events", params=query, headers=headers) as response:
        fields = (line.split(": ", 1)[1] for line in response.iter_lines() if line.startswith(("id: ", "data: ")))
        opening = next(fields)
        once_open()
        return opening, [(name, json.loads(data)) for name, data in islice(zip(fields, fields, strict=False), count)]


def test_posted_samples_give_what_published_ones_give(dashboard):
    samples = [*glucose(*range(100, 130), end=START), {"signal": "glucose", "time": START, "value": 5, "unit": "kg"}]
    with Device(dashboard.engine.port) as device:
        device.send("by-mqtt", samples)
        response = dashboard.http.post("/api/subjects/by-http/samples", json=samples)
        wait_until(lambda: device.heard("out/by-http/glucose_forecast") and device.heard("rejects/by-http"))
    assert response.status_code == 422
    assert (response.json()["stored"], [one["reason"] for one in response.json()["rejects"]]) == (30, ["unknown_unit"])
    posted, published = (dashboard.get(f"subjects/by-{way}/readings")["items"] for way in ("http", "mqtt"))
    assert len(posted) == 30
    assert [one | {"subject": "by-mqtt"} for one in posted] == published
    assert dashboard.post("by-http", samples[:30])["duplicates"] == 30


def test_a_standard_format_is_taken(dashboard):
    pack = [{"n": "weight", "t": START / 1000, "v": 70, "u": "kg"}]
    assert dashboard.http.post("/api/subjects/senml/samples?standard=senml", json=pack).json()["stored"] == 1


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("POST", "subjects/bad/samples", b"{", 422, "not JSON"),
        ("POST", "subjects/bad/samples", b"", 400, "empty"),
        ("POST", "subjects/bad/samples", b" " * (4 * 2**20 + 1), 413, "limit"),
        ("POST", "subjects/a b/samples", b"{}", 422, "subject"),
        ("POST", "alerts/gone/acknowledge", b"", 404, "no such alert"),
        ("GET", "subjects/nobody/readings", b"", 404, "nothing of subject nobody"),
        ("GET", "subjects?limit=0", b"", 422, "limit"),
        ("GET", f"alerts?after={2**70}", b"", 422, "after"),
        ("GET", "events?after=soon", b"", 422, "after"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_answered_with_its_cause(dashboard, method, path, body, status, cause):
    response = dashboard.http.request(method, f"/api/{path}", content=body)
    assert (response.status_code, cause in response.text) == (status, True)


def test_pages_hold_each_record_once_even_where_times_tie(dashboard):
    sent = [one | {"device": device} for one in glucose(*range(100, 120), end=START) for device in "abc"]
    dashboard.post("paged", sent)
    span = {"start": stamp(sent[3]["time"]), "end": sent[-4]["time"]}
    found = list(pages(dashboard, "subjects/paged/samples", limit=4, **span))
    assert len(found) > 5
    assert [(one["value"], one["device"]) for page in found for one in page] == [
        (one["value"], one["device"]) for one in sent[3:-3]
    ]
    assert dashboard.http.get("/api/subjects/paged/samples?start=2026-01-01T09:00").status_code == 422  # no offset
    assert len(dashboard.http.get("/api/subjects/paged/samples?start=2026-01-01T10:00:00+01:00").json()["items"]) == 3


def test_a_range_goes_by_a_readings_own_time(dashboard):
    """A meal's response is dated at the meal, and made two hours later."""
    meal = START - 150 * MINUTE
    dashboard.post("ate", [*glucose(*[100] * 40, end=START), {"signal": "meal", "time": meal, "energy_kcal": 500}])
    (response,) = dashboard.get("subjects/ate/readings", name="meal_response", start=meal, end=meal)["items"]
    assert response["time"] == stamp(meal)
    assert not dashboard.get("subjects/ate/readings", name="meal_response", start=meal + 1)["items"]
    assert dashboard.get("subjects/ate/charts", start=meal, end=meal)["readings"]["meal_response"]["time"] == [meal]


def test_csv_has_every_row_and_no_formula(dashboard):
    dashboard.post("sheet", [one | {"device": "=1+1"} for one in glucose(*[100] * 10_050, end=START)])
    rows = list(csv.DictReader(io.StringIO(dashboard.http.get("/api/subjects/sheet/samples?format=csv").text)))
    assert len(rows) == len({row["time"] for row in rows}) == 10_050
    assert {row["device"] for row in rows} == {"'=1+1"}


def test_charts_keep_extremes_and_judge_every_forecast(dashboard):
    values = [110 + index % 17 for index in range(2000)]
    values[700], values[1500] = 41, 390
    dashboard.post("thin", glucose(*values, end=START))
    charts = dashboard.get("subjects/thin/charts", points=60)
    drawn = charts["samples"]["glucose"]["columns"]["value"]
    assert (len(drawn) <= 61, min(drawn), max(drawn)) == (True, 41, 390)

    made = dashboard.get("subjects/thin/readings", name="glucose_forecast", limit=2000)["items"]
    pairs = [(one, later) for one, later in zip(made, values[6:], strict=False) if one["quality"] == "ok"]
    errors = [abs(one["points"][1]["value"] - later) for one, later in pairs]
    horizon = charts["readings"]["glucose_forecast"]["horizons"][1]
    assert (horizon["minutes"], horizon["judged"]) == (30, len(errors))
    assert horizon["mean_error"] == pytest.approx(sum(errors) / len(errors), abs=1e-3)


def test_the_cohort_puts_first_whoever_needs_attention(dashboard):
    for name, last in {"2": 100, "10": 100, "answered": 50, "low": 65, "urgent": 50}.items():
        dashboard.post(f"rank-{name}", glucose(100, last))
    dashboard.post("rank-quiet", glucose(100, 100, end=START))
    for open_alert in dashboard.open_alerts("rank-answered").values():
        dashboard.http.post(f"/api/alerts/{open_alert['alert']['episode']}/acknowledge").raise_for_status()

    def listed(**query):
        return [row["subject"][5:] for row in dashboard.get("subjects", search=" RANK-", **query)["subjects"]]

    wait_until(lambda: len(listed()) == 6)
    assert listed() == ["urgent", "low", "answered", "quiet", "2", "10"]
    assert (listed(only="attention"), listed(only="quiet")) == (["urgent", "low"], ["quiet"])
    assert listed(order="subject", offset=1, limit=2) == ["10", "answered"]


def test_completeness_counts_the_gaps_of_the_last_day(dashboard):
    day = glucose(*[100] * 300)
    dashboard.post("gappy", day[:100] + day[172:])
    assert dashboard.get("subjects/gappy")["signals"]["glucose"]["completeness"] == pytest.approx(0.75, abs=0.005)


def test_the_rosters_zone_wins_over_the_profiles(dashboard):
    profiles = [{"time": START, "timezone": "Asia/Tokyo"}, {"time": START + 1, "sex": "male"}]
    dashboard.post("zoned", [{"signal": "profile", **one} for one in profiles])
    assert dashboard.get("subjects/zoned")["timezone"] == "Asia/Tokyo"
    with closing(open_sqlite_shared(dashboard.engine.data)) as database:
        ask(database, [Enrol(name, Enrolment(name, "arm Z", "Europe/Paris")) for name in ("zoned", "awaited")])
    assert dashboard.get("subjects/zoned")["timezone"] == "Europe/Paris"
    found = wait_until(lambda: dashboard.get("subjects", search="arm z", order="subject")["subjects"])
    assert [(row["subject"], row["last_seen"] is None) for row in found] == [("awaited", True), ("zoned", False)]


def test_a_snooze_ends_when_it_was_asked_to(dashboard):
    dashboard.post("dozy", glucose(60))
    episode = dashboard.open_alerts("dozy")["glucose_low"]["alert"]["episode"]
    earliest = stamp(int(time.time()) * 1000 + 90 * MINUTE - 1000)
    assert dashboard.http.post(f"/api/alerts/{episode}/snooze", json={"minutes": 90}).status_code == 204
    snoozed = dashboard.open_alerts("dozy")["glucose_low"]
    assert snoozed["phase"] == "snoozed"
    assert earliest < snoozed["snoozed_until"] < stamp(time.time() * 1000 + 91 * MINUTE)
    assert [dashboard.http.delete("/api/subjects/dozy/snoozes").status_code for _ in range(2)] == [204, 404]
    assert dashboard.open_alerts("dozy")["glucose_low"]["alert"]["cause"] == "snooze_ended"


def test_events_resume_from_any_id_without_loss_or_repeat(dashboard):
    old, *new = glucose(200, 240, 260, 200)
    rated = {"fullness": 95, "hunger": 5}  # at one time, so two readings share it
    ratings = [{"signal": name, "time": old["time"], "value": mm, "unit": "mm"} for name, mm in rated.items()]
    dashboard.post("streamed", old)
    query = {"subject": "streamed"}
    opening, live = events(dashboard, 7, query, once_open=lambda: dashboard.post("streamed", [*new, *ratings]))
    kinds = Counter(one.get("state") or one["name"] for _, one in live)
    assert kinds == {"firing": 1, "resolved": 1, "appetite": 2, "glucose_forecast": 3}
    for had, last_id in enumerate([opening, *(name for name, _ in live[:-1])]):
        _, rest = events(dashboard, 7 - had, query, {"Last-Event-ID": last_id})
        assert sorted(str(one) for _, one in rest) == sorted(str(one) for _, one in live[had:])
    history = dashboard.get("alerts", subject="streamed", order="oldest")
    assert [change["alert"] for change in history] == [one for _, one in live if one["type"] == "alert"]


def test_a_client_that_reads_nothing_holds_up_nobody(dashboard):
    dashboard.post("backlog", glucose(*[100] * 30_000, end=START))
    with dashboard.http.stream("GET", "/api/events?subject=backlog&after=0"):
        assert dashboard.post("backlog", glucose(100))["stored"] == 1
        assert dashboard.get("status")["state"] == "ok"


def test_metrics_count_what_happened(dashboard):
    def scrape():
        families = text_string_to_metric_families(dashboard.http.get("/metrics").text)
        return {(one.name, one.labels.get("reason")): one.value for family in families for one in family.samples}

    dashboard.http.post("/api/subjects/counted/samples", json=[*glucose(100), *[{"signal": "x", "time": START}] * 3])
    found = wait_until(lambda: ("physiostream_rejects_total", "unknown_signal") in (found := scrape()) and found)
    assert found["physiostream_rejects_total", "unknown_signal"] == 3
    assert all(name.startswith("physiostream_") for name, _ in found)
    for name in ("samples_total", "commit_seconds_sum", "lag_seconds", "up"):
        assert found[f"physiostream_{name}", None] > 0
    assert ("physiostream_outbox_depth", None) in found
    assert dashboard.get("status")["rejects"]["unknown_signal"] == 3


def test_openapi_defines_every_type_that_it_names(dashboard):
    response = dashboard.http.get("/openapi.json")
    named = {part.partition('"')[0] for part in response.text.split('"#/components/schemas/')[1:]}
    assert {"Cohort", "Alert", "Taken"} <= named <= response.json()["components"]["schemas"].keys()
