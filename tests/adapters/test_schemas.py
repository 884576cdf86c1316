import json
import time
from importlib import import_module

import numpy as np
import pytest
from engines import Device, EngineProcess
from jsonschema import Draft7Validator
from support import ROOT, START, cli, wait_until

from physiostream.adapters.config.load import Config
from physiostream.adapters.schemas import documents
from physiostream.monitor import Engine, RefusedError, parse_sample

FOLDER = ROOT / "docs" / "schemas"
GLUCOSE = {"signal": "glucose", "time": "2026-01-01T09:00:00Z", "value": 100, "unit": "mg/dL"}


def committed(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def validator(name):
    Draft7Validator.check_schema(schema := committed(name))
    return Draft7Validator(schema)


def test_the_committed_copies_are_current():
    copies = {file.stem: committed(file.stem) for file in FOLDER.iterdir()}
    assert copies == json.loads(json.dumps(documents(Config()))), "run: physiostream schemas --out docs/schemas"


def test_the_command_prints_one_for_the_config(tmp_path):
    (tmp_path / "config.toml").write_text('[mqtt]\nprefix = "lab"\n[tracks.gait]\nenabled = false')
    text = cli("schemas", "--config", tmp_path / "config.toml").stdout
    assert json.loads(text)["channels"]["sample"]["address"] == "lab/in/{subject}"
    assert "gait_variability" not in text


def test_simulated_samples_and_every_kind_of_reading_fit():
    engine, seen = Engine(clock="samples"), set()
    samples, readings = validator("sample"), validator("reading")
    for name, days in {"leptin": 2, "metabolism": 2, "motor": 4, "nutrition": 60}.items():
        records = import_module(f"physiostream.simulators.{name}").feed(np.random.default_rng(0), 0, START, days)
        for record in {record["signal"]: record for record in records}.values():
            samples.validate(record)
        if name == "leptin":
            records += [record | {"signal": "cortisol", "unit": "nmol/L"} for record in records]
        for block in engine.feed([parse_sample(record, name) for record in records], START).readings:
            events = block.events()
            for event in (events[0], events[len(events) // 2], events[-1]):
                readings.validate(event)
            assert not readings.is_valid(events[0] | {next(iter(block.kind.fields)): {"not": "this"}})
            seen.add(block.kind.name)
    assert seen == set(engine.reading_names())


@pytest.mark.parametrize(
    ("change", "is_right"),
    [
        ({"time": 1_767_258_000, "value": "Low", "seq": 1, "device": None}, True),
        ({"action": "retract", "value": None}, True),
        ({"signal": "meal", "foods": [{"grams": 50, "gi": 70, "per_100g": {"carb_g": 50}}]}, True),
        ({"signal": "meal", "foods": [{"grams": 50, "per_100g": {"carbs": 50}}]}, False),
        ({"signal": "tap"}, False),
        ({"signal": "pulse"}, False),
        ({"unit": None}, False),
        ({"seq": -1}, False),
    ],
)
def test_the_sample_schema_and_the_engine_agree(change, is_right):
    assert validator("sample").is_valid(GLUCOSE | change) == is_right
    if is_right:
        parse_sample(GLUCOSE | change, "p01")
    else:
        with pytest.raises(RefusedError):
            parse_sample(GLUCOSE | change, "p01")


def test_all_that_a_live_engine_publishes_fits_its_channel(tmp_path):
    channels, now = committed("asyncapi")["channels"], time.time()
    by_level = {channel["address"].split("/")[1]: name for name, channel in channels.items()}
    with EngineProcess(tmp_path) as engine, Device(engine.port) as device:
        device.send("p01", [GLUCOSE | {"time": now, "value": 45, "seq": 1}, GLUCOSE | {"unit": "kg", "seq": 3}])
        device.send("p01", GLUCOSE | {"time": now - 300})
        wait_until(lambda: device.heard("revisions"))
    heard = [
        (by_level[message.topic.split("/")[1]], message) for message in device.messages if "/in/" not in message.topic
    ]
    assert {name for name, _ in heard} == {"status", "reading", "alert", "recent", "reject", "receipt", "revised"}
    for name, message in heard:
        assert message.topic.count("/") == channels[name]["address"].count("/")
        validator(name).validate(json.loads(message.payload))
