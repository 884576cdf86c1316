"""`physiostream import` loads files into the store, and lists or undoes past imports."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from physiostream.adapters.cli.options import (
    ConfigOption,
    DateOrderOption,
    Format,
    FormatOption,
    LocationOption,
    SubjectOption,
    TimezoneOption,
)
from physiostream.adapters.cli.output import show
from physiostream.adapters.cli.progress import progress
from physiostream.adapters.errors import UserError

app = typer.Typer()
log = logging.getLogger(__name__)


@app.command("import")
def import_files(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE...]", help="Tables, device exports or JSON; - is stdin.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would happen, and change nothing.")] = False,
    listing: Annotated[bool, typer.Option("--list", help="List past imports.")] = False,
    undo: Annotated[str | None, typer.Option(metavar="NAME", help="Remove the samples that an import added.")] = None,
    subject: SubjectOption = None,
    timezone: TimezoneOption = None,
    date_order: DateOrderOption = None,
    data: LocationOption = None,
    config: ConfigOption = None,
    style: FormatOption = Format.table,
) -> None:
    """Load files into the store. It works with or without a running engine, and notifies nobody."""
    if bool(files) + listing + (undo is not None) != 1:
        raise UserError("give files to import, or --list, or --undo NAME")
    if not files and (subject or timezone or date_order):
        raise UserError("--subject, --timezone and --date-order are for reading files; they narrow no list or undo")
    from physiostream.adapters.cli.import_report import ImportReport
    from physiostream.adapters.cli.sorted_files import SortedFiles
    from physiostream.adapters.offline.imports.operations import dry_run_files, list_imports, load_files, undo_import
    from physiostream.adapters.store.location import location_of

    location = location_of(data)
    if undo is not None and not dry_run:
        log.info("removed %d samples", undo_import(undo, location, config))
    elif not files:
        show(list_imports(location, undo), style)
    else:
        with ImportReport() as report:
            with progress() as add_bar, SortedFiles(files, subject, timezone, date_order, add_bar("Reading")) as read:
                answers = (dry_run_files if dry_run else load_files)(read.samples, location, config)
                report.gather(read, answers, add_bar("Importing"))
            report.show(style, dry_run=dry_run)
        raise typer.Exit(1 if report.total.conflicting or report.total.refused else 0)
