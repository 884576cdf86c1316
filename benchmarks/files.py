"""Measure the processor time and peak memory to read a large simulated file in each layout, and sort it by time.

python benchmarks/files.py [--rows N]
"""

import json
import resource
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from physiostream.adapters.cli.options import Format
from physiostream.adapters.cli.output import show
from physiostream.adapters.files import ReadOptions, in_time_order, read_samples
from physiostream.monitor.times import MINUTE, stamp

START = 1_767_258_000_000
PEOPLE = 50
RECORD = json.dumps({"subject": "%s", "time": "%sZ", "signal": "glucose", "value": 0, "unit": "mg/dL"}).replace(
    "0", "%s"
)
LAYOUTS = {
    "JSON Lines": ("", f"{RECORD}\n", ""),
    "JSON array": ("[", f"{RECORD},\n", "]"),
    "long CSV": ("subject,time,signal,value,unit\n", "%s,%sZ,glucose,%s,mg/dL\n", ""),
    "wide CSV, local times": ("subject,time,glucose (mg/dL)\n", "%s,%s,%s\n", ""),
}


def cells(rows: int) -> Iterator[tuple[str, str, float]]:
    """List one person's samples after another's, so that the sort has to merge them."""
    for person in range(PEOPLE):
        for step in range(rows // PEOPLE):
            yield f"p{person}", stamp(START + 5 * MINUTE * step).removesuffix("Z"), 90 + step % 400 / 8


def measure(path: Path) -> dict[str, float]:
    start = time.process_time()
    count = sum(1 for _ in in_time_order(read_samples([path], ReadOptions(timezone="Asia/Tokyo"))))
    microseconds = (time.process_time() - start) / count * 1e6
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return {"samples": count, "us_per_row": round(microseconds, 1), "peak_mb": peak}


def main(rows: int = 1_000_000) -> None:
    results = []
    for name, (before, line, after) in LAYOUTS.items():
        with TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            path = Path(folder, "samples")
            with path.open("w") as file:
                file.write(before)
                file.writelines(line % row for row in cells(rows))
                file.write(after)
            results.append({"layout": name} | fresh.submit(measure, path).result())
    show(results, Format.table)


if __name__ == "__main__":
    typer.run(main)
