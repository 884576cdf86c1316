"""Deliver alerts to subscribers."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from physiostream.adapters.live.processor import Processor


class Notifier:
    def __init__(self, processor: "Processor") -> None:
        pass

    async def run(self) -> None:
        pass
