import doctest
import subprocess
import sys
import tomllib
from types import ModuleType

import pytest
from support import ROOT

import physiostream
from physiostream import estimators, monitor

PAGE = ROOT / "docs" / "reference" / "python.md"


@pytest.mark.parametrize("package", [physiostream, monitor, estimators])
def test_every_export_loads_and_is_documented(package):
    for name in package.__all__:
        assert not isinstance(getattr(package, name), ModuleType)
        assert f"`{name}" in PAGE.read_text()


def test_the_manuals_examples_run():
    failed, attempted = doctest.testfile(str(PAGE), module_relative=False)
    assert attempted and not failed


@pytest.mark.parametrize(
    ("statement", "heavy"),
    [("import physiostream.monitor, physiostream.estimators", "numpy"), ("from physiostream import Client", "numba")],
)
def test_importing_loads_nothing_heavy(statement, heavy):
    subprocess.run([sys.executable, "-c", f"{statement}; import sys; assert {heavy!r} not in sys.modules"], check=True)


def test_the_version_is_the_distributions():
    assert physiostream.__version__ == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
