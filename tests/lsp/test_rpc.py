"""What the real server cannot be made to do from outside: fail in a handler, or be refused."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from pygls.exceptions import JsonRpcException

from midspan.core.logs import start_logging
from midspan.lsp.server import Server


def connect(**handlers):
    start_logging()
    protocol, sent = Server(None, {}, ()).protocol, []
    writer = SimpleNamespace(write=lambda body: sent.append(json.loads(body)))
    protocol.set_writer(writer, include_headers=False)
    protocol.use_only(handlers)
    protocol.initialized = True
    return protocol, sent


def receive(protocol, **message):
    protocol.receive(json.dumps({"jsonrpc": "2.0", **message}).encode())


def fail(params):
    raise KeyError(params["text"])


async def fail_later(params):
    fail(params)


@pytest.mark.parametrize("handler", [fail, fail_later])
def test_a_failure_is_answered_and_logged_without_its_message(handler, caplog):
    async def run():
        protocol, sent = connect(work=handler)
        receive(protocol, id=1, method="work", params={"text": "canary"})
        await protocol.finish_replies(timeout_s=60)
        return [message for message in sent if "id" in message]

    [reply] = asyncio.run(run())
    assert (reply["error"]["code"], reply["error"]["message"]) == (-32603, "KeyError")
    assert "KeyError" in caplog.text
    assert "canary" not in json.dumps(reply) + caplog.text


def test_a_response_ends_only_the_request_that_the_server_made():
    async def work(_):
        await asyncio.sleep(0)
        return "done"

    async def run():
        protocol, sent = connect(work=work)
        asked = protocol.send_request("ask")
        receive(protocol, id=7, method="work")
        receive(protocol, id=7, result=None)
        receive(protocol, id=sent[0]["id"], error="no")
        await protocol.finish_replies(timeout_s=60)
        assert isinstance(asked.exception(0), JsonRpcException)
        assert sent[1:] == [{"jsonrpc": "2.0", "id": 7, "result": "done"}]

    asyncio.run(run())
