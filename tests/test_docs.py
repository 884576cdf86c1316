"""The manual's links lead somewhere, and its tables and examples agree with the code."""

import re
import tomllib

import pytest
from support import ROOT

from physiostream.monitor.engine import Engine
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.settings import Settings

PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
REFERENCE = ROOT / "docs" / "reference"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if heading:
            assert heading in [re.sub(r"[^\w -]", "", line).strip().lower().replace(" ", "-") for line in file.open()]


def test_every_signal_and_default_rule_is_listed():
    messages, alerts = ((REFERENCE / name).read_text() for name in ("messages.md", "alerts.md"))
    assert [name for name in SIGNALS if f"`{name}`" not in messages] == []
    assert [name for name in Settings().build_tracks().rules if f"`{name}`" not in alerts] == []


def test_the_example_rules_are_accepted():
    (example,) = re.findall(r"```toml\n(.*?)```", (REFERENCE / "alerts.md").read_text(), re.DOTALL)
    assert Engine(Settings(**tomllib.loads(example))).tracks
