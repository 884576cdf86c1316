"""Print each alert once, starting with those that came while this program was not running.

python examples/alert_subscriber.py [BROKER] [--ack]

With --ack, pressing Enter acknowledges the alerts that are firing. That stops their repeats, so it waits for a person.
"""

import asyncio
import sys
import threading
from contextlib import suppress

from physiostream import Client


def acknowledge_on_enter(client, newest, loop):
    """Run in a thread of its own, so that waiting for a person holds up no alert."""
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as keyboard:
        for _ in keyboard:
            for alert in list(newest.values()):
                if asyncio.run_coroutine_threadsafe(client.acknowledge(alert), loop).result():
                    print(alert.subject, alert.rule, "acknowledged", flush=True)


async def main(broker="mqtt://127.0.0.1"):
    newest = {}  # the newest change of each episode that is firing
    async with Client(broker, spool="subscriber-spool") as client:
        if "--ack" in sys.argv:
            arguments = client, newest, asyncio.get_running_loop()
            threading.Thread(target=acknowledge_on_enter, args=arguments, daemon=True).start()
        async for alert in client.alerts():
            # Neither a withdrawn nor a past alert says how the person is now.
            state = "withdrawn" if alert.withdrawn else "past" if alert.past else alert.state
            if state == "firing":
                newest[alert.episode] = alert
            else:
                newest.pop(alert.episode, None)
            print(alert.subject, alert.rule, state, alert.severity, alert.message, flush=True)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        asyncio.run(main(*(argument for argument in sys.argv[1:] if argument != "--ack")))
