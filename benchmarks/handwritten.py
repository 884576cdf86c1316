"""Forecast glucose with plain aiomqtt, pydantic and river, as a baseline for speed. It has no store and no alerts.

`handwritten.py PORT` serves a broker, and `handwritten.py FILE` runs the same model loop over JSON Lines.
"""

import asyncio
import socket
import sys
from datetime import datetime
from pathlib import Path

import aiomqtt
from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_json
from river import linear_model, optim, time_series


class Glucose(BaseModel):
    subject: str = ""
    time: datetime
    value: float
    unit: str


class Forecasts(dict[str, time_series.SNARIMAX]):
    def __missing__(self, subject: str) -> time_series.SNARIMAX:
        steady = linear_model.LinearRegression(optim.SGD(0.001), intercept_lr=0, clip_gradient=2)
        return self.setdefault(subject, time_series.SNARIMAX(6, 1, 0, regressor=steady))

    def hour_ahead(self, subject: str, sample: Glucose) -> list[float]:
        self[subject].learn_one(sample.value / 10)  # it diverges on raw mg/dL
        return self[subject].forecast(12)


async def on_broker(port: int) -> None:
    forecasts, batch, sending = Forecasts(), TypeAdapter(list[Glucose]), set()
    quick = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
    async with aiomqtt.Client("127.0.0.1", port, socket_options=quick, max_inflight_messages=1000) as client:
        client.pending_calls_threshold = 2**16
        await client.subscribe("physio/in/+", qos=1)
        await client.publish("physio/status", b'{"state":"online"}', qos=1, retain=True)
        async for message in client.messages:
            subject, body = str(message.topic).split("/")[-1], bytes(message.payload)
            samples = batch.validate_json(body) if body.startswith(b"[") else [Glucose.model_validate_json(body)]
            paths = [forecasts.hour_ahead(subject, sample) for sample in samples]
            reading = to_json({"subject": subject, "time": samples[-1].time, "points": paths[-1][2::3]})
            topic = f"physio/out/{subject}/glucose_forecast"
            sending.add(task := asyncio.create_task(client.publish(topic, reading, qos=1, retain=True)))
            task.add_done_callback(sending.discard)
            await asyncio.sleep(0)


def on_file(path: Path) -> None:
    forecasts = Forecasts()
    with path.open("rb") as lines:
        for sample in map(Glucose.model_validate_json, lines):
            forecasts.hour_ahead(sample.subject, sample)


if __name__ == "__main__":
    asyncio.run(on_broker(int(sys.argv[1]))) if sys.argv[1].isdigit() else on_file(Path(sys.argv[1]))
