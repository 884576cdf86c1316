import math
import re
from itertools import combinations

import pytest
from brokers import is_listening
from dashboards import MINUTE, TOKEN, Dashboard, chromium, glucose
from playwright.sync_api import expect
from support import START, wait_until

from physiostream.adapters.web.participant_keys import participant_key
from physiostream.monitor.times import END

PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, dashboard):
    """Opens a route. A script's error, a breach of the page's policy or a request to another server fails the test."""
    faults, pages = [], []

    def visit(route, *, url=dashboard.url, signed_in=True, **device):
        pages.append(page := browser.new_page(locale="en-GB", timezone_id="America/New_York", **device))
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda sent: url in sent.url or faults.append(sent.url))
        if signed_in:
            page.add_init_script(f"sessionStorage.setItem('token', '{TOKEN}')")
        page.goto(f"{url}/#/{route}")
        return page

    yield visit
    for page in pages:
        page.close()
    assert not faults


def panel(page, title):
    return page.locator(".panel").filter(has=page.get_by_role("heading", name=title))


def picture(chart):
    return chart.locator("canvas").evaluate("canvas => canvas.toDataURL()")


def fits_the_screen(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def test_a_chart_follows_new_samples(dashboard, visit):
    *earlier, last = glucose(*[100] * 20, 163)
    dashboard.post("watched", earlier)
    page = visit("subjects/watched")
    chart = panel(page, "Glucose")
    expect(chart).to_contain_text("Measured100")
    before = picture(chart)
    dashboard.post("watched", last)
    expect(chart).to_contain_text("Measured163")
    wait_until(lambda: picture(chart) != before)
    expect(panel(page, "Leptin")).to_have_count(0)


def test_a_drag_zooms_and_times_are_the_persons(dashboard, visit):
    profile = {"signal": "profile", "time": START, "timezone": "Asia/Tokyo"}
    dashboard.post("tokyo", [profile, *glucose(*range(100, 149), end=START)])
    page = visit(f"subjects/tokyo?start={START - 240 * MINUTE}&end={START}")
    expect(page.locator(".range")).to_contain_text("1 Jan 2026, 14:00 – 1 Jan 2026, 18:00")
    box = panel(page, "Glucose").locator(".u-over").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 4, box["y"] + 20)
    expect(panel(page, "Glucose")).to_contain_text("Measured112")
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 20, steps=3)
    page.mouse.up()
    expect(page.locator(".range")).to_contain_text(re.compile("(14:59|15:00) – 1 Jan 2026, (15:59|16:00)"))


def test_an_alert_is_acknowledged_by_keyboard_and_leads_to_its_data(dashboard, visit):
    dashboard.post("alerted", glucose(100, 80, 50))
    page = visit("alerts")
    row = page.get_by_role("listitem").filter(has_text="alerted").filter(has_text="Glucose is low").first
    row.get_by_role("button", name="Acknowledge").press("Enter")
    expect(row).to_contain_text("Acknowledged")
    assert dashboard.open_alerts("alerted")["glucose_low"]["phase"] == "acknowledged"
    page.get_by_label("Snooze for").select_option("4 h")
    row.get_by_role("button", name="Snooze 4 h").click()
    expect(row).to_contain_text("Snoozed until")
    row.get_by_role("link").click()
    expect(page.locator(".panel.raised")).to_contain_text("Measured50")


def test_a_tap_test_on_a_phone_yields_a_stage(dashboard, visit):
    page = visit("forms?subject=tapper", **PHONE)
    page.get_by_role("button", name="Start the tap test").tap()
    for _ in range(30):
        page.wait_for_selector(".board[data-ready]")
        boxes = page.locator(".circle").evaluate_all("all => all.map(one => one.getBoundingClientRect().toJSON())")
        assert all(0 <= box["left"] < box["right"] <= 360 and 0 <= box["top"] < box["bottom"] <= 700 for box in boxes)
        assert all(math.dist((a["x"], a["y"]), (b["x"], b["y"])) > a["width"] for a, b in combinations(boxes, 2))
        page.touchscreen.tap(boxes[0]["x"] + boxes[0]["width"] / 2 + 3, boxes[0]["y"] + boxes[0]["height"] / 2)
    expect(page.get_by_text("Tap stage: healthy")).to_be_visible()
    taps = dashboard.get("subjects/tapper/samples", name="tap")["items"]
    assert [tap["circles"] for tap in taps] == 3 * [2, 2, 3, 3, 3, 5, 5, 5, 5, 5]
    assert all(math.dist((tap["xt"], tap["yt"]), (tap["x"] + 3, tap["y"])) < 1.5 and tap["dpi"] == 160 for tap in taps)
    page.get_by_role("link", name="See the charts").click()
    expect(panel(page, "Tap stage")).to_contain_text("healthy")
    expect(page.get_by_text("Times in America/New_York")).to_be_visible()
    assert fits_the_screen(page)


def test_a_participant_sends_only_what_they_answered(dashboard, visit):
    page = visit(f"forms?key={participant_key(TOKEN, 'diarist', END)}", signed_in=False, **PHONE)
    page.get_by_label("How hungry are you?").fill("72")
    page.get_by_label("How full are you?").tap()  # in the middle, where the unseen mark already is
    page.get_by_role("button", name="Save appetite").click()
    expect(page.get_by_text("Saved.")).to_have_count(1)
    page.get_by_label("Started").select_option("30 min ago")
    page.get_by_role("button", name="Add a food").click()
    for label, value in {"Amount eaten": "200", "Carbohydrate, g": "25", "GI, if known": "60"}.items():
        page.get_by_label(label).fill(value)
    assert fits_the_screen(page)
    page.get_by_role("button", name="Save meal").click()
    expect(page.get_by_text("Saved.")).to_have_count(2)
    expect(page.get_by_role("navigation")).to_be_hidden()
    samples = dashboard.get("subjects/diarist/samples")["items"]
    assert [(one["signal"], one.get("value")) for one in samples] == [("meal", None), ("fullness", 50), ("hunger", 72)]
    assert dashboard.get("subjects/diarist")["readings"]["meal_gi"]["glycemic_load"] == 30


def test_signing_in_searching_and_text_that_stays_text(dashboard, visit):
    dashboard.post("heavy", {**glucose(100)[0], "signal": "weight", "value": 250, "unit": "kg"})
    page = visit("", signed_in=False, **PHONE)
    for token in ("a guess", TOKEN):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_text("not this server's token")).to_have_count(int(token != TOKEN))
    page.get_by_label("Search").fill("heav")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody")).to_contain_text("<img src=x onerror=alert(1)> is heavy")
    assert fits_the_screen(page)


def test_the_page_outlasts_a_killed_engine(tmp_path, visit):
    with Dashboard(tmp_path) as own:
        assert own.http.get("/api/status", headers={"Host": "192.0.2.1"}).status_code == 403  # it has no token
        page = visit("", url=own.url, signed_in=False)
        expect(page.get_by_text("No samples yet")).to_be_visible()
        own.engine.kill()
        wait_until(lambda: not is_listening(own.port))
        expect(page.locator("#state")).to_have_text("Disconnected")
        own.engine.start()
        own.post("back", glucose(100))
        expect(page.locator("tbody")).to_contain_text("warming up")
        expect(page.locator("#state")).to_have_text("Live")
