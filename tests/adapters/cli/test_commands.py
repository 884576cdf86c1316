import csv
import io
import json
import subprocess
import sys

from brokers import Mosquitto
from engines import Device
from support import COMMAND, cli, free_port, printed, wait_until

from physiostream.adapters import clock
from physiostream.adapters.csv_text import write_csv
from physiostream.monitor.times import MINUTE, stamp


def test_the_demo_shows_an_hsi_and_an_alert():
    events = printed("demo", "--seconds", 8, "--listen", f"127.0.0.1:{free_port()}", "--http", "off")
    assert any(event.get("name") == "hsi" and event["quality"] == "ok" for event in events)
    assert any(event.get("rule") in ("low_satiety", "high_satiety") for event in events)


def test_a_simulated_file_repeats_by_seed_and_replays_alike_as_json_and_as_a_table(tmp_path):
    cohort = ["simulate", "--subjects", 4, "--days", 2, "--start", "2026-01-01T00:00:00Z", "--output"]
    for name in ("a.jsonl", "a.csv"):
        assert cli(*cohort, tmp_path / name).returncode == 0
    assert cli(*cohort, "-").stdout == (tmp_path / "a.jsonl").read_text() != cli(*cohort, "-", "--seed", 1).stdout
    events = printed("replay", tmp_path / "a.jsonl")
    assert events == printed("replay", tmp_path / "a.csv")
    assert {"hsi", "glucose_forecast", "tap_stage", "nutrition_risk"} <= {event.get("name") for event in events}
    times = [event["time"][:19] for event in events if event.get("name") in ("hsi", "glucose_forecast")]
    assert times == sorted(times)


def test_replay_sorts_drops_duplicates_and_exits_1_for_a_reject(tmp_path):
    rows = ["p01,2026-01-01T09:05:00Z,glucose,60,mg/dL"] * 2
    rows += ["p01,2026-01-01T09:00:00Z,glucose,5,mmol/L", "p01,2026-01-01T09:10:00Z,glucose,5,kg"]
    (file := tmp_path / "samples.csv").write_text("\n".join(["subject,time,signal,value,unit", *rows]))
    events = printed("replay", file, status=1)
    assert [event["value"] for event in events if event["type"] == "reading"] == [90.078, 60]
    assert [event["reason"] for event in events if event["type"] == "reject"] == ["unknown_unit"]
    assert "glucose_low" in [event.get("rule") for event in events]


def test_a_wrong_config_or_a_missing_file_exits_2_with_the_cause(tmp_path):
    (config := tmp_path / "config.toml").write_text("[mqtt]\nprefx = 'lab'")
    for arguments, cause in [(["--config", config], "mqtt.prefx: is not a setting"), ([], "no such file")]:
        done = cli("replay", tmp_path / "absent.csv", *arguments)
        assert done.returncode == 2 and cause in done.stderr and "Traceback" not in done.stderr


def test_help_loads_no_heavy_library():
    script = "import sys, atexit; atexit.register(lambda: print(*sys.modules))"
    script += "; from physiostream.adapters.cli import main; main()"
    loaded = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True, check=True).stdout
    assert "replay" in loaded and not {"numpy", "pydantic", "numba", "pandas"} & set(loaded.split())


def test_text_stays_text_in_a_spreadsheet():
    write_csv([{"device": "=1+1", "value": -5, "other": "@x"}], ["device", "value"], out := io.StringIO())
    (row,) = csv.DictReader(io.StringIO(out.getvalue()))
    assert (row["device"], row["value"], json.loads(row["more"])) == ("'=1+1", "-5", {"other": "@x"})


def test_a_feed_slower_than_real_time_does_not_start_in_the_future(tmp_path):
    with Mosquitto(tmp_path) as broker, Device(broker.port) as onlooker:
        line = [*COMMAND, "simulate", "--broker", f"mqtt://127.0.0.1:{broker.port}", "--days", "1", "--speed", "0.5"]
        with subprocess.Popen(line) as feed:
            try:
                first = wait_until(lambda: onlooker.heard("in"))[0]
            finally:
                feed.kill()
    assert first["time"] <= stamp(clock.now() + MINUTE)
