import json
import os
import threading

import pytest
from file_support import EXAMPLES, brief, read, saved
from hypothesis import given
from hypothesis import strategies as st
from support import shared_data

from physiostream.adapters.errors import UserError
from physiostream.adapters.files import ReadOptions, json_stream, read_samples
from physiostream.monitor.samples.sample import parse_sample, to_record

NINE = "2026-01-02T09:00:00Z"
RECORD = {"subject": "p", "time": NINE, "signal": "leptin", "value": 3, "unit": "ng/mL"}
LINE = json.dumps(RECORD)


@given(
    devices=st.lists(st.text('a]["{}\\,é😀 ', max_size=20), min_size=1, max_size=8),
    style=st.sampled_from(["lines", "array", "indented", "objects"]),
    piece=st.integers(1, 200),
)
def test_records_read_back_wherever_the_text_is_cut(tmp_path_factory, devices, style, piece):
    samples = [parse_sample(RECORD | {"device": device}) for device in devices]
    records = [to_record(sample) for sample in samples]
    text = {
        "lines": "\n".join(json.dumps(record, ensure_ascii=False) for record in records),
        "array": json.dumps(records),
        "indented": json.dumps(records, indent=1),
        "objects": "\n".join(json.dumps(record, indent=1) for record in records),
    }[style]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_stream, "_PIECE", piece)
        assert read(saved(tmp_path_factory.mktemp("json"), text, "data")) == samples


def test_a_bad_line_sinks_only_itself(tmp_path):
    lines = ['{"broken', LINE, "", LINE.replace("3,", "NaN,"), "[" * 5000, LINE.replace("Z", ""), "7", LINE]
    items = read(saved(tmp_path, "\r\n".join(lines), "data.jsonl", "utf-8-sig"))
    good = (NINE, 3)
    assert brief(items) == ["malformed", good, "not_a_number", "malformed", "time_without_offset", "malformed", good]
    assert items[2].where.endswith("data.jsonl, line 4")


def test_the_options_fill_in_what_records_lack(tmp_path):
    local = {"time": "2026-01-02T10:00:00", "signal": "leptin", "value": 3, "unit": "ng/mL"}
    samples = read(saved(tmp_path, json.dumps([local, RECORD])), subject="q", timezone="Europe/Paris")
    assert brief(samples) == [(NINE, 3)] * 2
    assert [sample.subject for sample in samples] == ["q", "p"]
    with pytest.raises(UserError, match="--subject"):
        read(saved(tmp_path, json.dumps([local])))


@pytest.mark.parametrize(
    ("text", "cause"),
    [(f"[{LINE},\n{LINE[:-9]}", "line 2: this is not JSON"), (f"[{LINE},", "cut short"), ('{"a":' * 9000, "nested")],
    ids=["cut in a record", "cut between records", "deep"],
)
def test_broken_json_gives_no_samples(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        next(read_samples([saved(tmp_path, text)], ReadOptions()))


@pytest.mark.parametrize("options", [{"subject": "a b"}, {"timezone": "Mars/Base"}, {"date_order": "ymd"}])
def test_wrong_options_are_refused_at_once(options):
    with pytest.raises(UserError, match=next(iter(options.values()))):
        read_samples([], ReadOptions(**options))


def test_two_patients_keep_their_ids_and_are_never_merged(tmp_path):
    one = json.dumps(json.loads((EXAMPLES / "fhir.json").read_text()))
    path = saved(tmp_path, f"{one}\n{one.replace('p03', 'p04')}\n", "Observation.ndjson")
    assert [sample.subject for sample in read(path)] == ["p03", "p04"]
    with pytest.raises(UserError, match="several people"):
        read(path, subject="p")


def test_senml_base_fields_end_with_their_pack(tmp_path):
    packs = [[{"bt": 1767344400, "bv": 30, "n": "leptin", "v": 1, "u": "ng/mL"}]]
    packs.append([{"t": 1767344400, "n": "leptin", "v": 2, "u": "ng/mL"}])
    path = saved(tmp_path, "\n".join(map(json.dumps, packs)))
    assert brief(read(path, subject="p")) == [(NINE, 31), (NINE, 2)]


def test_the_specifications_examples():
    expected = {
        "Bundle-ghp": [("2015-08-16T06:40:17Z", value) for value in (176, 444, 0.9, 133.31544, 42)],
        "Observation-example": [("2016-03-28T00:00:00Z", 83.91458845)],
        "Observation-f001": [("2013-04-02T08:30:10Z", 113.49828)],
        "Observation-f005": [("2013-04-05T09:30:10Z", 72)],
        "Observation-unsat": ["no_result"],
        "glucose-4.0-fail-missing-time-frame": ["missing_field"],
        "glucose-4.0-pass-date-time": [("2013-02-05T07:25:00Z", 95)],
        "weight-3.0-pass": [("2020-02-05T17:45:00Z", 50)],
    }
    for path in shared_data("wire-formats").glob("*/*.json"):
        if path.stem in expected:
            assert brief(read(path, subject="p")) == expected.pop(path.stem)
        else:
            with pytest.raises(UserError, match="skipped measurements of other kinds"):
                read(path, subject="p")
    assert not expected


def test_progress_rises_to_the_total_and_an_empty_file_sinks_no_other(tmp_path):
    paths = [saved(tmp_path, f"{LINE}\n" * 25_000, "a.jsonl"), saved(tmp_path, "", "b.csv")]
    seen = []
    assert sum(1 for _ in read_samples(paths, ReadOptions(), lambda *both: seen.append(both))) == 25_000
    size = paths[0].stat().st_size
    assert seen == sorted(seen)
    assert 0 < seen[0][0] < size / 2
    assert seen[-1] == (size, size)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="there are no named pipes here")
def test_a_pipe_can_be_read_twice(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["date,weight kg\n02/01/2026,70\n13/01/2026,71"], daemon=True).start()
    assert brief(read(pipe, subject="p"))[0] == ("2026-01-02T00:00:00Z", 70)
