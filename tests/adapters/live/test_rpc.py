import socket

import pytest

from physiostream.adapters.errors import UserError
from physiostream.adapters.live.requests import Answer, Settle, decode_request
from physiostream.adapters.live.rpc import RpcClient, answer_calls
from physiostream.adapters.runtime.runner import in_background


async def test_a_late_answer_goes_to_nobody_else_and_what_never_left_is_withdrawn():
    def answer(bodies):
        heard.extend(names := [decode_request(body).subject for body in bodies])
        return [Answer(len(name)) for name in names]

    heard, (near, far) = [], socket.socketpair()
    with near, far:
        client = RpcClient(far)
        for name in ("left", "withdrawn"):
            with pytest.raises(UserError, match="did not answer"):
                await client.ask(Settle(name), 0.05)
        async with in_background(answer_calls(near, answer)):
            assert await client.ask(Settle("in time"), 30) == Answer(7)
    assert heard == ["left", "in time"]
