"""A device: send two days of made-up leptin and then a low glucose, and wait until the engine has stored them.

python examples/device.py [BROKER]
"""

import asyncio
import math
import random
import sys
import time

from physiostream import Client


def leptin(until):
    """A sample every ten minutes: pulses that decay, and that are larger at night."""
    rng, level = random.Random(1), 20.0
    for when in range(until - 2 * 86_400, until + 1, 600):
        night = 1 + 0.3 * math.cos(2 * math.pi * when / 86_400)
        level = 0.85 * level + 2 + (rng.uniform(3, 6) * night if rng.random() < 0.25 * night else 0)
        yield {"signal": "leptin", "time": when, "value": round(level, 2), "unit": "ng/mL"}


async def main(broker="mqtt://127.0.0.1"):
    now = int(time.time())
    async with Client(broker, spool="device-spool") as client:
        await client.send("p01", *leptin(now))
        await client.send("p01", {"signal": "glucose", "time": now, "value": 2.8, "unit": "mmol/L"})
        refusals = await client.flush()
    for refusal in refusals:
        print(f"refused: {refusal.message}")
    print(f"done; {len(refusals)} refused")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
