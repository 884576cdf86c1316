import subprocess
import sys
from importlib.metadata import version

from support import cli


def test_the_version_is_printed():
    done = cli("--version")
    assert (done.returncode, done.stdout, done.stderr) == (0, f"physiostream {version('physiostream')}\n", "")


def test_the_version_loads_no_heavy_library():
    script = "import sys, atexit; atexit.register(lambda: print(*sys.modules))"
    script += "; from physiostream.adapters.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "--version"], capture_output=True, text=True, check=True)
    assert not {"numpy", "pydantic", "numba", "pandas"} & set(done.stdout.split())
