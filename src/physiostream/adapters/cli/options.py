"""Declare the options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option


class Format(StrEnum):
    """These are the formats in which a command can print its results."""

    table = "table"
    jsonl = "jsonl"
    csv = "csv"


class DateOrder(StrEnum):
    """A date such as 01/02/2027 has either its day or its month first."""

    dmy = "dmy"
    mdy = "mdy"


FormatOption = Annotated[Format, Option("--format", help="How to print the results.")]
ConfigOption = Annotated[Path | None, Option("--config", metavar="FILE", help="Settings and alert rules, in TOML.")]
DataOption = Annotated[
    str | None, Option("--data", metavar="DIR", help="The store's folder. By default, your user data folder.")
]
LocationOption = Annotated[
    str | None,
    Option(
        "--data", metavar="DIR|URL", help="A store's folder or postgresql:// URL. By default, your user data folder."
    ),
]
SubjectOption = Annotated[str | None, Option("--subject", metavar="ID", help="The subject, where a file names none.")]
SubjectsOption = Annotated[
    list[str] | None, Option("--subject", metavar="ID", help="Only this subject. It may be given more than once.")
]
TimezoneOption = Annotated[
    str | None, Option("--timezone", metavar="ZONE", help="The zone of local times, such as Europe/Paris.")
]
WorkersOption = Annotated[
    int | None, Option("--workers", metavar="N", min=1, max=1024, help="Split the subjects among N processes, on Dask.")
]
SchedulerOption = Annotated[
    str | None, Option("--scheduler", metavar="ADDRESS", help="Use this Dask scheduler's workers, once N are there.")
]
DateOrderOption = Annotated[
    DateOrder | None, Option("--date-order", help="Day or month first, where the dates fit both.")
]
BrokerOption = Annotated[
    str | None, Option("--broker", metavar="URL", help="A broker, as mqtt://HOST:PORT or mqtts://.")
]
ListenOption = Annotated[
    str | None,
    Option("--listen", metavar="HOST:PORT", help="The embedded broker's address.  [default: 127.0.0.1:1883]"),
]
HttpOption = Annotated[
    str | None,
    Option("--http", metavar="HOST:PORT", help="The dashboard's address, or off.  [default: 127.0.0.1:8080]"),
]
