"""Draw progress bars on standard error. They show only on a terminal, and vanish when the work is done."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Report = Callable[[int, int], None]
"""This callback takes how much work is done, and how much there is in all."""


@contextmanager
def progress(*, printing: bool = False) -> Iterator[Callable[[str], Report]]:
    """Yield a function that adds a bar. Set `printing` if results are printed while the bars show."""
    from rich.console import Console
    from rich.progress import Progress

    # Results that scroll on the same terminal are progress enough, and would tear the bar.
    hidden = not sys.stderr.isatty() or (printing and sys.stdout.isatty())
    with Progress(console=Console(stderr=True), transient=True, disable=hidden, redirect_stdout=False) as bars:

        def add(label: str) -> Report:
            task = bars.add_task(label, total=None)
            return lambda done, total: bars.update(task, completed=done, total=total)

        yield add
