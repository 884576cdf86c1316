"""`physiostream subjects` keeps the roster, and exports or erases a person's data."""

import logging
import sys
from pathlib import Path
from typing import Annotated

import typer

from physiostream.adapters.cli.options import ConfigOption, DateOrderOption, Format, FormatOption, LocationOption
from physiostream.adapters.cli.output import show
from physiostream.adapters.errors import UserError

app = typer.Typer()
subjects = typer.Typer(help="Keep the roster, and export or erase a person's data.", no_args_is_help=True)
app.add_typer(subjects, name="subjects")
log = logging.getLogger(__name__)


@subjects.command("list")
def list_subjects(data: LocationOption = None, style: FormatOption = Format.table) -> None:
    """Show everybody who is on the roster or has sent samples."""
    from physiostream.adapters.store import listings
    from physiostream.adapters.store.location import location_of

    with listings.snapshot(location_of(data)) as reader:
        show(listings.subjects(reader), style, listings.SUBJECT_COLUMNS)
        _warn_of_unenrolled(listings.unenrolled(reader))


@subjects.command("import")
def import_roster(
    file: Annotated[Path, typer.Argument(help="A table of subject, group, timezone, start, end and signals.")],
    data: LocationOption = None,
    date_order: DateOrderOption = None,
    readmit: Annotated[bool, typer.Option("--readmit", help="Enrol erased ids again.")] = False,
    config: ConfigOption = None,
) -> None:
    """Add people to the roster, or replace their entries. One bad row refuses the whole file."""
    from physiostream.adapters.files.roster import read_roster
    from physiostream.adapters.live.requests import Enrol
    from physiostream.adapters.runtime.engine_access import engine_at
    from physiostream.adapters.store import listings
    from physiostream.adapters.store.location import location_of

    roster, location = read_roster(file, date_order), location_of(data)
    with engine_at(location, config, create=True) as ask:
        with listings.snapshot(location) as reader:
            barred = set() if readmit else roster.keys() & listings.erased(reader) - listings.roster(reader).keys()
        ask([Enrol(subject, enrolment) for subject, enrolment in roster.items() if subject not in barred])
    log.info("enrolled: %d", len(roster) - len(barred))
    with listings.snapshot(location) as reader:
        _warn_of_unenrolled(listings.unenrolled(reader))
    if barred:
        log.warning("left out, since they were erased: %s; --readmit enrols them again", _some(sorted(barred)))
        raise typer.Exit(1)


@subjects.command()
def export(
    subject: Annotated[str | None, typer.Argument(metavar="[SUBJECT]")] = None,
    data: LocationOption = None,
    style: FormatOption = Format.table,
) -> None:
    """Print the roster, or all that is stored about one person."""
    from physiostream.adapters.store import listings
    from physiostream.adapters.store.location import location_of

    with listings.snapshot(location_of(data)) as reader:
        if subject is None:
            show(map(listings.roster_row, listings.roster(reader).values()), style, listings.ROSTER_COLUMNS)
        else:
            listings.require_known(reader, subject)
            show(listings.all_about(reader, subject), style, listings.PERSON_COLUMNS)


@subjects.command()
def erase(
    subject: Annotated[str, typer.Argument(metavar="SUBJECT")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    data: LocationOption = None,
    config: ConfigOption = None,
) -> None:
    """Delete all of a person's data for good, clear their retained topics, and refuse their samples from now on."""
    from physiostream.adapters.live.requests import Erase
    from physiostream.adapters.runtime.engine_access import engine_at
    from physiostream.adapters.store import listings
    from physiostream.adapters.store.location import location_of

    location = location_of(data)
    with listings.snapshot(location) as reader:
        listings.require_known(reader, subject)
    if not yes and not sys.stdin.isatty():
        raise UserError("erasing cannot be undone, and there is no terminal to ask on; give --yes")
    if not yes and not typer.confirm(f"Erase all data of {subject} in {location}? This cannot be undone.", err=True):
        raise UserError("nothing was erased")
    with engine_at(location, config) as ask:
        count = ask([Erase(subject)])[0].count
    log.info("erased %s" if count else "there is nothing more of %s to erase", subject)
    log.info("a running engine clears the retained topics; backups, exports and sent alerts are yours to delete")


def _warn_of_unenrolled(unenrolled: list[str]) -> None:
    if unenrolled:
        log.warning("not on the roster, so their silence raises no alert: %s", _some(unenrolled))


def _some(ids: list[str]) -> str:
    return ", ".join(ids[:10]) + (f" and {len(ids) - 10} more" if ids[10:] else "")
