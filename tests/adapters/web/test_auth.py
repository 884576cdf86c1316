import re

import pytest
from dashboards import TOKEN, glucose
from support import START, cli, printed

from physiostream.adapters.web.participant_keys import key_holder, participant_key

HUNGER = {"signal": "hunger", "time": START, "value": 40, "unit": "mm"}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def key(dashboard):
    (made,) = printed("link", "linked", "--url", dashboard.url, "--config", dashboard.engine.config)
    return made["link"].removeprefix(f"{dashboard.url}/#/forms?key=")


def statuses(dashboard, headers):
    """Of every route that the server describes."""
    paths = dashboard.http.get("/openapi.json").json()["paths"]
    values = {"subject": "linked", "kind": "readings", "episode": "x"}
    return {
        path: dashboard.http.request(method, path.format(**values), headers=headers, json=HUNGER).status_code
        for path, methods in paths.items()
        for method in methods
    }


@pytest.mark.parametrize("sent", ["", f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer é".encode()])
def test_without_the_token_only_health_answers(dashboard, sent):
    found = statuses(dashboard, {"Authorization": sent})
    assert found.pop("/healthz") == 200
    assert set(found.values()) == {401}


def test_a_link_reaches_only_its_own_forms(dashboard, key):
    allowed = {path for path, status in statuses(dashboard, bearer(key)).items() if status != 403}
    assert allowed == {"/healthz", "/api/session", "/api/subjects/{subject}/samples"}
    for path, body in [
        ("other/samples", HUNGER),
        ("linked/samples", [HUNGER, *glucose(100)]),
        ("linked/samples", HUNGER | {"action": "retract"}),
        ("linked/samples", {"signal": ["tap"]}),
        ("linked/samples?standard=senml", HUNGER),
    ]:
        assert dashboard.http.post(f"/api/subjects/{path}", json=body, headers=bearer(key)).status_code == 403
    assert [one["signal"] for one in dashboard.get("subjects/linked/samples")["items"]] == ["hunger"]


def test_a_key_cannot_be_altered_or_outlive_its_day():
    key = participant_key(TOKEN, "p01", START)
    assert key_holder(TOKEN, key, START - 1) == "p01"
    assert key_holder(TOKEN, key, START) is None
    assert key_holder(f"new-{TOKEN}", key, 0) is None
    for altered in (key.replace("p01", "p02"), re.sub(r"\.1", ".2", key, count=1), key[:-1], "p01", "é.1.é"):
        assert key_holder(TOKEN, altered, 0) is None


def test_a_link_needs_a_token():
    done = cli("link", "p01", "--url", "https://study.example.org")
    assert (done.returncode, "PHYSIOSTREAM_HTTP_TOKEN" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "localhost.other.example"},
        {"Host": "["},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_another_page_can_neither_read_nor_post(dashboard, headers):
    assert set(statuses(dashboard, headers).values()) == {403}


def test_another_page_may_link_here_but_not_frame_it(dashboard):
    response = dashboard.http.get("/", headers={"Sec-Fetch-Site": "cross-site"})
    assert response.status_code == 200
    assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]
