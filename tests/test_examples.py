import json
import os
import subprocess
import sys
import zipfile

from engines import Device, EngineProcess
from support import COMMAND, ROOT, wait_until

EXAMPLES = ROOT / "examples"


def run(*line, **options):
    done = subprocess.run(line, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_device_gives_an_hsi_and_an_alert_that_a_later_subscriber_still_hears_and_acknowledges(tmp_path):
    with EngineProcess(tmp_path) as engine, Device(engine.port) as onlooker:
        assert run(sys.executable, EXAMPLES / "device.py", engine.url, cwd=tmp_path) == "done; 0 refused\n"
        assert wait_until(lambda: onlooker.heard("out/p01/hsi"))[-1]["quality"] == "ok"
        line = [sys.executable, EXAMPLES / "alert_subscriber.py", engine.url, "--ack"]
        with subprocess.Popen(
            line, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as subscriber:
            try:
                assert any(text.startswith("p01 glucose_low firing urgent") for text in subscriber.stdout)
                print(file=subscriber.stdin, flush=True)
                assert "p01 glucose_low acknowledged\n" in subscriber.stdout
            finally:
                subscriber.kill()


def test_the_estimators_on_arrays_find_the_pulses():
    assert "offline: 16 pulses of 16" in run(sys.executable, EXAMPLES / "estimators_on_arrays.py")


def test_the_custom_track_is_found_through_its_entry_point(tmp_path):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=EXAMPLES / "custom_track")
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    paths = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))
    rows = [f"p01,2026-01-01T09:{5 * at:02}:00Z,glucose,{value},mg/dL" for at, value in enumerate([200, 201, 181])]
    table = "\n".join(["subject,time,signal,value,unit", *rows])
    text = run(*COMMAND, "replay", "-", "--format", "jsonl", input=table, env=os.environ | {"PYTHONPATH": paths})
    events = [json.loads(line) for line in text.splitlines()]
    rates = [(event["value"], event["trend"]) for event in events if event.get("name") == "glucose_rate"]
    assert rates == [(None, None), (0.2, "steady"), (-4, "falling")]
    assert "glucose_falling" in {event.get("rule") for event in events}
