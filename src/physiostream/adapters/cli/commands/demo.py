"""`physiostream demo` shows the engine at work on simulated people."""

import socket
from typing import Annotated

import typer

from physiostream.adapters.cli.options import ConfigOption, Format, FormatOption, HttpOption, ListenOption

app = typer.Typer()


@app.command()
def demo(
    listen: ListenOption = None,
    http: HttpOption = None,
    seconds: Annotated[float | None, typer.Option(min=0, help="Stop after this long.")] = None,
    config: ConfigOption = None,
    style: FormatOption = Format.table,
) -> None:
    """Watch the engine work on a simulated cohort. It needs no broker, and keeps nothing."""
    from physiostream.adapters.cli.demo import demonstrate
    from physiostream.adapters.config.load import load_config
    from physiostream.adapters.runtime.shutdown import run_until_stopped

    settings = load_config(config, listen=listen or _free_address(), http=http)
    # Simulated alerts must page nobody, whatever the config says.
    kept = ("tracks", "rules", "models", "http", "mqtt")
    run_until_stopped(demonstrate(type(settings)(**{key: getattr(settings, key) for key in kept}), seconds, style))


def _free_address() -> str:
    """Return a local address on MQTT's usual port, or on any free port if a real broker has that one."""
    try:
        probe = socket.create_server(("127.0.0.1", 1883))
    except OSError:
        probe = socket.create_server(("127.0.0.1", 0))
    with probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"
