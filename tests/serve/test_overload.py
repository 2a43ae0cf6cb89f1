"""Ten times the load that the engine can serve."""

import asyncio
import json
from collections import Counter

import msgpack
import psutil
from websockets.asyncio.client import connect

from tests.lsp.editor import PATIENCE_S, eventually
from tests.serve.running import InProcess
from tests.serve.scripted import SLOW_S, TEXT

# As many requests as 10 engines would finish, every SLOW_S. Half of them come by each protocol.
PAIRS_A_BEAT = 5
BEATS = 50
PREFIX_CHARS = 30_000


async def over_http(port, prefix):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    body = json.dumps({"prompt": prefix})
    head = "POST /completion HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
    writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
    reply = json.loads((await reader.read()).partition(b"\r\n\r\n")[2])
    writer.close()
    return reply["error"]["type"] if "error" in reply else reply["content"]


async def over_msgpack(port, prefix):
    async with connect(f"ws://127.0.0.1:{port}/msgpack", proxy=None) as channel:
        message = {"v": 1, "type": "complete", "id": 1, "request": {"prefix": prefix}}
        await channel.send(msgpack.packb(message))
        while (reply := msgpack.unpackb(await channel.recv()))["type"] == "status":
            pass
    return reply.get("cause") or reply["completion"]["text"]


async def flood(port):
    """Nobody waits for a reply before the next request is sent."""
    requests = []
    for _ in range(BEATS):
        for ask in (over_http, over_msgpack) * PAIRS_A_BEAT:
            prefix = f"{len(requests)}@slow".rjust(PREFIX_CHARS)
            requests.append(asyncio.create_task(ask(port, prefix)))
        await asyncio.sleep(SLOW_S)
    return Counter(await asyncio.wait_for(asyncio.gather(*requests), PATIENCE_S))


def test_all_are_answered_or_refused_in_flat_memory_and_it_recovers(tmp_path):
    server = InProcess(tmp_path)
    try:
        resident_bytes = []
        for _ in range(4):
            outcomes = asyncio.run(flood(server.port))
            assert set(outcomes) == {TEXT, "busy"}
            eventually(lambda: server.metric("midspan_running") == 0)
            resident_bytes.append(psutil.Process(server.process.pid).memory_info().rss)
        sent_since_bytes = 3 * BEATS * 2 * PAIRS_A_BEAT * PREFIX_CHARS
        assert resident_bytes[-1] - resident_bytes[0] < sent_since_bytes / 2
        assert server.ask().json()["choices"][0]["text"] == TEXT
        eventually(lambda: server.metric("midspan_connections") == 0)
        assert server.log().endswith("Ready\n")
    finally:
        server.stop()
