import json

import pytest
from engines import Device, EngineProcess
from subscribers import NO_TRACKS, TOKEN, Receiver, glucose
from support import wait_until
from typer.testing import CliRunner

from physiostream.adapters import clock
from physiostream.adapters.cli.commands.alerts import app
from physiostream.adapters.errors import UserError
from physiostream.monitor.times import HOUR


def test_alerts_are_listed_answered_and_tested_with_and_without_the_engine(tmp_path):
    def alerts(*words, status=0):
        done = CliRunner().invoke(app, ["alerts", *words, "--data", str(engine.data)], catch_exceptions=False)
        assert done.exit_code == status and TOKEN not in done.output
        return [json.loads(line) for line in done.stdout.splitlines()]

    def listed(*words):
        return alerts("list", *words, "--format", "jsonl")

    def phases():
        return [(one["subject"], one["phase"]) for one in listed()]

    with Receiver() as good, Receiver(500) as bad:
        config = f"""{NO_TRACKS}[subscriptions.good]\n{good.webhook}[subscriptions.bad]\n{bad.webhook}
            [subscriptions.pager]\ntopic = "physio/notify/pager"\nsubjects = ["p02"]"""
        with EngineProcess(tmp_path, config=config) as engine, Device(engine.port) as device:
            device.send("old", glucose(45, clock.now() - 50 * HOUR))
            device.send("p01", glucose(45, clock.now()))
            device.send("p02", glucose(45, clock.now()))
            assert wait_until(lambda: device.heard("notify/pager"))[0]["subject"] == "p02"
            assert phases() == [("p01", "firing"), ("p02", "firing")]
            wait_until(lambda: any(one["error"] for one in listed("--deliveries")))
            failing = [(one["subscription"], one["waiting"], one["error"]) for one in listed("--deliveries")]
            assert ("bad", 2, "HTTP 500") in failing

            alerts("ack", "p01", "glucose_low")
            assert phases() == [("p01", "acknowledged"), ("p02", "firing")]

            results = alerts("test", "--config", str(engine.config), "--format", "jsonl", status=1)
            assert [(one["result"], one["error"]) for one in results] == [
                ("sent", None),
                ("failed", "HTTP 500"),
                ("sent", None),
            ]
            assert good.alerts()[-1]["subject"] == "_test"
            assert wait_until(lambda: device.heard("notify/pager")[1:])[0]["subject"] == "_test"

    alerts("snooze", "p02", "--for", "2h")
    assert phases() == [("p01", "acknowledged"), ("p02", "snoozed")]
    assert [one["subject"] for one in listed("--since", "1 h")] == ["p01", "p02"]
    assert [one["notified"] for one in listed("--since", "2020-01-01", "--subject", "old")] == [False]
    alerts("unsnooze", "p02")
    assert phases() == [("p01", "acknowledged"), ("p02", "firing")]
    for words, complaint in [
        (["unsnooze", "p01"], "no such snooze"),
        (["ack", "p01", "glucose_high"], "no such open alert"),
        (["ack", "p02", "--episode", "another"], "no such open alert"),
        (["snooze", "p01", "--for", "0 s"], "longer than 0 s"),
        (["snooze", "p01", "--for", "soon"], "not a duration"),
        (["list", "--since", "yesterday"], "neither a duration"),
        (["list", "--subject", "p1"], "nothing of subject"),
        (["test"], "no subscription"),
    ]:
        with pytest.raises(UserError, match=complaint):
            alerts(*words)
