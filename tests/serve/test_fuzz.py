"""Seeded damage to good messages. Each must be answered or refused, and the server must go on."""

import json
import random
import socket
from contextlib import suppress

import msgpack

from tests.lsp.editor import PATIENCE_S
from tests.serve.running import reply, send
from tests.serve.scripted import TEXT
from tests.serve.test_plugins import FIM, LLAMA_VIM, LLAMA_VSCODE

ODD_VALUES = [
    *(None, True, 0, -1, 2**63 - 1, -(2**63), 1e308, float("nan"), float("inf")),
    *("", "\0", "é🚀", "x" * 5000, "<|fim_middle|>", "timings/prompt_n/x/y", "complete"),
    *([], {}, [[]], [None], [""], [{}], {"": {}}, ["x"] * 300, [{"text": 1}], {"prefix": None}),
]
BODIES = [
    ("/infill", LLAMA_VIM | {"input_extra": [{"filename": "a", "text": "b"}]}),
    ("/infill", LLAMA_VSCODE),
    ("/completion", {"prompt": "<PRE> a <SUF>b <MID>", "stream": True, "response_fields": ["x"]}),
    ("/v1/completions", FIM | {"stop": ["\n"], "user": "u", "n": 1, "seed": 1, "temperature": 1}),
    ("/v1/completions", {"language": "go", "segments": {"prefix": "a", "declarations": []}}),
    ("/v1/fim/completions", FIM | {"stream": True}),
]
REQUEST = {
    "prefix": "a",
    "suffix": "b",
    "language": "go",
    "trigger": "automatic",
    "snippets": [{"name": "a", "text": "b"}],
    "deadline_s": 1.0,
    "eagerness": 0.5,
}


def with_odd_value(value, dice, odd_values):
    if not value or not isinstance(value, dict | list) or dice.random() < 0.05:
        return dice.choice(odd_values)
    changed = value.copy()
    key = dice.choice(list(value) if isinstance(value, dict) else range(len(value)))
    changed[key] = with_odd_value(value[key], dice, odd_values)
    if dice.random() < 0.1:
        del changed[key]
    return changed


def with_damaged_bytes(data, dice):
    data = bytearray(data)
    for _ in range(dice.randint(1, 3)):
        start = dice.randrange(len(data) + 1)
        noise = dice.choice([b"", dice.randbytes(1), dice.randbytes(5), data[:start], b"\xdd\x7f"])
        data[start : start + dice.choice([0, 1, 1, 4, 1000])] = noise
    return bytes(data)


def test_http_bodies(server, caplog):
    dice, statuses = random.Random(1), set()
    for _ in range(1000):
        route, body = dice.choice(BODIES)
        if dice.random() < 0.7:
            odd_values = [*ODD_VALUES, "\ud800", 10**400]
            content = json.dumps(with_odd_value(body, dice, odd_values)).encode()
        else:
            content = with_damaged_bytes(json.dumps(body).encode(), dice)
        status = server.http.post(route, content=content).status_code
        assert status in (200, 400), (route, content)
        statuses.add(status)
    assert statuses == {200, 400} and not caplog.text


def test_http_framing(server, caplog):
    dice = random.Random(2)
    head = b"POST /completion HTTP/1.1\r\nHost: localhost:1\r\nX-Session-Id: a\r\n"
    messages = [
        head + b'Content-Length: 14\r\n\r\n{"prompt":"x"}',
        head + b'Transfer-Encoding: chunked\r\n\r\ne\r\n{"prompt":"x"}\r\n0\r\n\r\n',
        b"GET /msgpack HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
        b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
        b"\x82\x81\0\0\0\0\x80",
    ]
    for _ in range(400):
        sent = with_damaged_bytes(dice.choice(messages), dice)
        with socket.create_connection(("127.0.0.1", server.port), PATIENCE_S) as stream:
            stream.sendall(sent)
            with suppress(ConnectionError):
                stream.shutdown(socket.SHUT_WR)
                assert not stream.makefile("rb").read().startswith(b"HTTP/1.1 5"), sent
    assert server.ask().status_code == 200
    # uvicorn answers a broken chunk itself, and then logs that our own reply came second.
    logged = {record.exc_info[0].__name__ for record in caplog.records if record.exc_info}
    assert logged <= {"LocalProtocolError"}


def test_msgpack_messages(server, caplog):
    dice, kinds = random.Random(3), set()
    odd_values = [*ODD_VALUES, b"\xff", 2**64 - 1, msgpack.ExtType(5, b""), msgpack.Timestamp(1)]
    good = {"v": 1, "type": "complete", "id": 1, "request": REQUEST}
    with server.socket() as channel:
        fixed = [b"", "text", b"\x91" * 100_000, b"\xdd\xff\xff\xff\xff", b"\xdc\x04\x00" * 5000]
        for number in range(2000):
            if number < len(fixed):
                channel.send(fixed[number])
            elif dice.random() < 0.5:
                channel.send(msgpack.packb(with_odd_value(good, dice, odd_values)))
            else:
                channel.send(with_damaged_bytes(msgpack.packb(good), dice))
            message = reply(channel)
            kinds.add(message.get("cause", "answer"))
        send(channel, **good)
        assert reply(channel)["completion"]["text"] == TEXT
    assert kinds == {"answer", "invalid", "version"} and not caplog.text
