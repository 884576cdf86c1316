"""`physiostream validate` shows what the engine would refuse in a file or a payload."""

import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from physiostream.adapters.cli.options import (
    ConfigOption,
    DateOrderOption,
    Format,
    FormatOption,
    SubjectOption,
    TimezoneOption,
)
from physiostream.adapters.cli.output import show
from physiostream.adapters.errors import UserError

app = typer.Typer()
log = logging.getLogger(__name__)


@app.command()
def validate(
    file: Annotated[Path, typer.Argument(metavar="[FILE]", help="A file or a payload; - is stdin.")] = Path("-"),
    topic: Annotated[
        str | None, typer.Option("--topic", metavar="TOPIC", help="Check it as a live message on this topic.")
    ] = None,
    samples: Annotated[bool, typer.Option("--samples", help="Also print the samples that are accepted.")] = False,
    subject: SubjectOption = None,
    timezone: TimezoneOption = None,
    date_order: DateOrderOption = None,
    config: ConfigOption = None,
    style: FormatOption = Format.table,
) -> None:
    """Check a payload or a file offline. It prints why the engine would refuse any of it."""
    from physiostream.adapters.config.load import load_config
    from physiostream.adapters.files import ReadOptions
    from physiostream.adapters.files.validate import check_file, check_payload
    from physiostream.monitor.events import Reject
    from physiostream.monitor.samples.sample import to_record

    if topic is not None and (subject or timezone or date_order):
        raise UserError("a live message has no --subject, --timezone or --date-order; leave out those, or --topic")
    settings = load_config(config)
    accepted, rejected = Counter[str](), Counter[str]()

    def results() -> Iterator[Any]:
        options = ReadOptions(subject, timezone, date_order, placeholder_subject="unnamed")
        for item in check_file(file, options) if topic is None else check_payload(file, topic, settings):
            if isinstance(item, Reject):
                rejected[item.reason] += 1
                yield item
            else:
                accepted[item.signal] += 1
                if samples:
                    yield to_record(item)

    columns = ("subject", "time", "signal", "value", "unit") if samples else ("subject", "reason", "where", "message")
    show(results(), style, columns)
    log.info("%s accepted, %s rejected", _summary(accepted), _summary(rejected))
    raise typer.Exit(1 if rejected else 0)


def _summary(counts: Counter[str]) -> str:
    parts = ", ".join(f"{name} {count}" for name, count in counts.most_common())
    return f"{counts.total()} ({parts})" if parts else "0"
