import json
import re

import pytest
from file_support import EXAMPLES, saved
from support import ROOT, cli
from typer.testing import CliRunner

from physiostream.adapters.cli.commands.validate import app
from physiostream.adapters.errors import UserError

SAMPLE = {"signal": "glucose", "time": "2026-01-02T09:00:00Z", "value": 99, "unit": "mg/dL"}


def validate(*arguments, text=None):
    done = CliRunner().invoke(app, [*map(str, arguments), "--format", "jsonl"], text, catch_exceptions=False)
    return done.exit_code, [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("path", sorted(EXAMPLES.iterdir()), ids=lambda path: path.name)
def test_every_example_is_valid(path):
    status, samples = validate(path, "--timezone", "Europe/Berlin", "--samples")
    assert status == 0
    assert samples


@pytest.mark.parametrize("topic", [[], ["--topic", "physio/in/p01"]])
def test_the_engines_own_reasons(topic):
    payload = [SAMPLE, SAMPLE | {"value": 98}, SAMPLE | {"time": "2999-01-01T00:00:00Z"}, SAMPLE | {"unit": "kg"}]
    status, rejects = validate(*topic, text=json.dumps(payload))
    assert (status, {reject["reason"] for reject in rejects}) == (1, {"conflict", "time_in_future", "unknown_unit"})


@pytest.mark.parametrize(("name", "values"), [("senml", [31.2, 30.4]), ("fhir", [39]), ("omh", [68.4])])
def test_a_standard_format_on_its_topic(name, values):
    _, samples = validate(EXAMPLES / f"{name}.json", "--topic", f"physio/in/p09/{name}", "--samples")
    assert [(sample["subject"], sample["value"]) for sample in samples] == [("p09", value) for value in values]


def test_the_documented_mapping_works(tmp_path):
    page = (ROOT / "docs" / "reference" / "formats.md").read_text("utf-8")
    payload, table = re.search(r"`(\{.*\})`:\n\n```toml\n([^`]*)```", page).groups()
    config = saved(tmp_path, table, "config.toml")
    _, [sample] = validate("--topic", "acme/hub2/upload", "--config", config, "--samples", text=payload)
    assert (sample["subject"], sample["device"], round(sample["value"])) == ("p01", "hub2", 104)
    with pytest.raises(UserError, match="does not listen"):
        validate("--topic", "acme/hub2/upload", text=payload)


def test_an_ambiguous_file_ends_with_status_2():
    done = cli("validate", EXAMPLES / "clarity.csv")
    assert done.returncode == 2
    assert "row 7, column 2" in done.stderr
    assert "--timezone" in done.stderr
