"""This package is the `physiostream` command.

`main` collects every module of `commands` and of `train`, so a new command is one new file. A command only declares its
options, most of them from `options`, calls another adapter, and prints the result through `output`. A `UserError` from
anywhere becomes a message and exit status 2.

The other modules serve particular commands: `sorted_files` and `progress` those that read files, `import_report` the
import, `demo` and `demo_board` the demo, and `train_common` the training.
"""

import gc
import logging
import os
import pkgutil
import sys
from importlib import import_module
from types import ModuleType
from typing import Annotated

import typer

from physiostream import __version__
from physiostream.adapters.cli import commands, train
from physiostream.adapters.errors import UserError
from physiostream.monitor.errors import SettingsError

GC_THRESHOLDS = 50_000, 20, 100
"""Samples and events hold no cycles, and collecting among them halves the speed."""


def _gather(package: ModuleType, summary: str) -> typer.Typer:
    """Build one Typer app from the `app` of each module in `package`."""
    app = typer.Typer(
        help=summary, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    for module in pkgutil.iter_modules(package.__path__):
        app.add_typer(import_module(f"{package.__name__}.{module.name}").app)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"physiostream {__version__}")
        raise typer.Exit


def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Declare the options that come before any command."""


def main() -> None:
    """Run the command that is named on the command line."""
    app = _gather(commands, "Real-time physiological monitoring. Research software, not a medical device.")
    app.callback()(_global_options)
    app.add_typer(_gather(train, "Refit a model on your own data. It is judged on held-out people."), name="train")
    gc.set_threshold(*GC_THRESHOLDS)
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    logging.getLogger("physiostream").setLevel(logging.INFO)
    try:
        app(prog_name="physiostream")
    except BrokenPipeError:  # a reader such as `head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (UserError, SettingsError, OSError) as error:
        print(f"physiostream: {error}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # or Python would spend up to a third of a second on collecting the libraries before it exits
