"""Print each alert once, starting with those that came while this program was not running.

python examples/alert_subscriber.py [BROKER]
"""

import asyncio
import sys
from contextlib import suppress

from physiostream import Client


async def main(broker="mqtt://127.0.0.1"):
    async with Client(broker, spool="subscriber-spool") as client:
        async for alert in client.alerts():
            print(alert.subject, alert.rule, alert.state, alert.severity, alert.message, flush=True)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        asyncio.run(main(*sys.argv[1:]))
