"""Whatever was taken back or changed on the way, the store ends as a recompute would leave it."""

import json
import random

import pytest
from timeline import Timeline, at, glucose

from physiostream.adapters.live.transport import Incoming
from physiostream.monitor.samples.sample import parse_sample


def rating(signal, minutes, **more):
    return {"signal": signal, "time": at(minutes), "value": minutes % 97, "unit": "mm", **more}


@pytest.mark.parametrize("seed", range(30))
def test_undoing_retracting_and_resending_lose_no_reading(seed):
    chance, line, sent, clock = random.Random(seed), Timeline(), [], 0
    for _ in range(25):
        last = sent[-chance.randint(1, 3) :]
        match chance.choice(["send", "send", "tie", "undo", "retract", "wait", "restart"]) if sent else "send":
            case "send":
                new = [rating("fullness", clock := clock + 5) for _ in range(chance.choice([1, 3, 10, 40]))]
                sent += new
                for body in chance.choice([new, [new]]):
                    line.send(body, clock)
            case "tie":
                line.send(last[0] | {"signal": "hunger"})
            case "undo":
                line.engine.remove([parse_sample(one, "p01") for one in last], line.now)
                line.send(last[: chance.randint(0, 3)])
            case "retract":
                line.send([one | {"action": "retract"} for one in last])
                del sent[-len(last) :]
            case "wait":
                line.wait()
            case "restart":
                line.restart()
    line.wait()
    readings = line.stored("readings")
    line.keep(line.engine.recompute("p01", line.now))
    assert readings and readings == line.stored("readings")


def test_a_kept_message_is_late_and_overrides_no_correction():
    line = Timeline()
    line.send(glucose(5, 120, action="correct"), now=10_000)
    kept = [glucose(5, 90, action="correct"), glucose(10, 45)]
    line.keep(line.intake.take([Incoming("physio/in/p01", json.dumps(kept).encode())], line.now, arrived=at(10)))
    assert [sample["value"] for sample in line.stored("samples")] == [120, 45]
    assert [reject["reason"] for reject in line.told("reject")] == ["conflict"]
    assert line.alerts() == [] and line.stored("alerts", rule="glucose_low")


def test_a_rule_that_is_edited_to_watch_another_field_starts_afresh():
    rule = '[rules.mine]\non = "nutrition_risk"\n'
    answers = {"intake": "very_little", "symptoms": ["pain", "vomiting"], "activity": "bedridden"}
    line = Timeline(rule + "above = 3")
    line.send([{"signal": "nutrition_survey", "time": at(minute), "answers": answers} for minute in range(520)], 600)
    assert line.alerts("mine") == [("firing", "warning")]
    line.restart(rule + 'field = "category"\nchanges = true')
    for minute in (590, 580):
        line.send({"signal": "weight", "time": at(minute), "value": 70, "unit": "kg"})
    line.wait()
    assert line.alerts("mine") == [("firing", "warning"), ("resolved", "warning")]
