"""The msgpack protocol: its messages, then both ends over a real socket."""

import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import msgpack
import pytest

from midspan.core.completion import Completion, Cost, DownloadMessage, Request, Snippet, Trigger
from midspan.core.edits.asking import NextEdit, next_edit
from midspan.core.edits.question import Edit, Rewrite
from midspan.core.errors import BusyError, MidspanError, UnreachableError
from midspan.serve import wire
from midspan.serve.client import MAX_PART_CHARS, Address, RemoteEngine
from tests.lsp.editor import eventually
from tests.serve.fake_server import Handler, Reply, fake_server
from tests.serve.running import reply, send
from tests.serve.scripted import TEXT


@pytest.fixture
def engine(server):
    with closing(server.engine()) as engine:
        yield engine


def test_every_field_of_the_dataclasses_is_on_the_wire():
    asked = msgpack.unpackb(wire.encode(wire.Complete(id=1, request=Request("x"))))
    answer = msgpack.unpackb(wire.encode(wire.Completed(id=1, completion=Completion("y"))))
    sent = asked["request"], answer["completion"], answer["completion"]["cost"]
    for fields, kind in zip(sent, (Request, Completion, Cost), strict=True):
        assert list(fields) == [field.name for field in dataclasses.fields(kind)]


def test_an_answer_from_an_older_or_newer_server_is_understood():
    completion = {"text": "y", "cost": {"rows": 3, "joules": 9}, "mood": "calm"}
    data = msgpack.packb({"v": 1, "type": "answer", "id": 4, "completion": completion, "x": []})
    message = wire.FROM_SERVER.validate_python(wire.unpack(data))
    assert message.completion == Completion("y", cost=Cost(rows=3))


def test_a_request_from_an_older_or_newer_client_is_understood(server):
    with server.socket() as socket:
        send(socket, type="complete", id=7, request={"prefix": "x", "mood": "calm"}, x=1)
        answer = reply(socket)
    assert (answer["v"], answer["id"], answer["completion"]["text"]) == (1, 7, TEXT)
    assert server.service.asked[0][0] == Request("x")


def test_a_request_and_its_answer_cross_unchanged(server, engine):
    snippets = (Snippet("a.py", "é🚀\0"),)
    request = Request("a\r\n", "b", "python", Trigger.AUTOMATIC, snippets, 1.5, eagerness=0.25)
    server.service.answer = Completion("x", "", 0.3, ("y", "z"), Cost(1, 2, 3, 4, 5.5), "slow")
    assert engine.complete(request) == server.service.answer
    assert server.service.asked[0][0] == request
    assert engine.description == f"scripted, on the engine at 127.0.0.1:{server.port}"


def test_a_next_edit_crosses_however_long_the_lines_around_it(server, engine):
    server.service.answer = Completion("", confidence=0.5, rewrite=Rewrite(0, ("f(b)",)))
    long = "🚀" * 100_000
    history = [Edit("a = 1", ("b = 1",), (long,) * 50)]
    assert next_edit(engine, f"b = 1\n{long}\nf(a)", history) == NextEdit(2, ("f(b)",), 0.5)
    [site] = server.service.asked[0][0].next_edit.sites
    assert site.proposals[0].lines == ("f(b)",)
    with server.socket() as socket:
        too_long = {"history": [], "sites": [{"line": "x" * 401}]}
        send(socket, type="complete", id=1, request={"prefix": "", "next_edit": too_long})
        assert reply(socket)["type"] == "refusal"


def test_text_of_any_length_or_state_can_be_sent(server, engine):
    huge = "🚀" * 1_000_000
    request = Request(huge + "\ud83d", "s" + huge, snippets=(Snippet("big", huge),) * 2000)
    assert engine.complete(request).text == TEXT
    [(arrived, _)] = server.service.asked
    assert (arrived.prefix[-2:], arrived.suffix[0], len(arrived.prefix)) == ("🚀?", "s", 64_000)
    assert [len(each.name + each.text) for each in arrived.snippets] == [MAX_PART_CHARS]


def test_cancelling_reaches_the_engine_and_the_late_reply_is_skipped(server, engine):
    cancel = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(engine.complete, Request("@wait"), cancel)
        eventually(lambda: server.service.asked)
        cancel.set()
        assert first.result().text == ""
    eventually(lambda: server.service.cancelled)
    assert engine.complete(Request("next@echo")).text == "next@echo"


def test_the_newest_request_wins_and_each_gets_one_reply(server):
    with server.socket() as socket:
        send(socket, type="complete", id=0, request={"prefix": "@stuck"})
        eventually(lambda: server.service.asked)
        for number in range(1, 50):
            send(socket, type="complete", id=number, request={"prefix": f"{number}@echo"})
        superseded = [reply(socket) for _ in range(48)]
        server.service.release.set()
        assert [reply(socket)["id"], reply(socket)["completion"]["text"]] == [0, "49@echo"]
    assert [(m["id"], m["completion"]["text"]) for m in superseded] == [
        (number, "") for number in range(1, 49)
    ]
    assert len(server.service.asked) == 2


def test_hanging_up_cancels(server):
    with server.socket() as socket:
        send(socket, type="complete", id=1, request={"prefix": "@wait"})
        eventually(lambda: server.service.asked)
    eventually(lambda: server.service.cancelled)


def test_clients_asking_the_same_share_nothing(server):
    with closing(server.engine()) as one, closing(server.engine()) as other:
        with ThreadPoolExecutor(2) as pool:
            pool.map(lambda engine: engine.complete(Request("@wait")), [one, other])
            eventually(lambda: len(server.service.asked) == 2)
            server.service.release.set()
        assert len({client for _, client in server.service.asked}) == 2


@pytest.mark.parametrize(
    ("fields", "cause", "named"),
    [
        ({"v": 2}, "version", "upgrade"),
        ({"type": "shout"}, "invalid", "type"),
        ({"request": {}}, "invalid", "prefix"),
        ({"request": {"prefix": "", "trigger": "idle"}}, "invalid", "trigger"),
        ({"request": {"prefix": "", "deadline_s": float("nan")}}, "invalid", "deadline_s"),
        ({"request": {"prefix": "", "eagerness": 7}}, "invalid", "eagerness"),
        ({"x": [[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]]}, "invalid", "nests"),
    ],
)
def test_a_wrong_message_is_refused_and_the_connection_lives_on(server, fields, cause, named):
    good = {"type": "complete", "id": 3, "request": {"prefix": ""}}
    with server.socket() as socket:
        send(socket, **good | fields)
        refusal = reply(socket)
        assert refusal["cause"] == cause and named in refusal["message"]
        send(socket, **good)
        assert reply(socket)["completion"]["text"] == TEXT


def test_a_failure_costs_one_answer_and_quotes_no_code(engine, caplog):
    with pytest.raises(MidspanError, match="failed with RuntimeError") as raised:
        engine.complete(Request("canary-91@raise"))
    assert "canary" not in str(raised.value) + caplog.text and "RuntimeError" in caplog.text
    assert engine.complete(Request("x")).text == TEXT


def test_a_full_queue_is_a_busy_error(start):
    with closing(start(room=0).engine()) as engine, pytest.raises(BusyError):
        engine.complete(Request("x"))


def test_connecting_waits_for_the_model_and_tells_of_its_load(start):
    server, told = start(is_loaded=False), []

    def progress(message, fraction):
        told.append((message, fraction))
        if message == "Downloading the script":
            server.may_load.set()

    with closing(server.engine(progress)) as engine:
        assert engine.complete(Request("x")).text == TEXT
    assert told[-1] == ("Downloading the script", 0.5) and isinstance(told[-1][0], DownloadMessage)


def test_a_server_that_has_gone_is_unreachable(start):
    server = start()
    with closing(server.engine()) as engine:
        server.stop()
        eventually(lambda: not engine.is_connected)
        with pytest.raises(UnreachableError, match="Lost the engine at"):
            engine.complete(Request("x"))
    with pytest.raises(UnreachableError, match="Cannot reach"):
        server.engine()


def test_a_url_may_be_the_openai_base_but_not_any_path(server):
    RemoteEngine(Address(f"{server.url}/v1/")).close()
    with pytest.raises(MidspanError, match="check the `engine` setting"):
        RemoteEngine(Address(f"{server.url}/elsewhere"))


def test_neither_a_redirect_nor_a_proxy_takes_the_code_elsewhere(server, monkeypatch):
    class Redirecting(Handler):
        protocol_version = "HTTP/1.1"

        def send(self, _):
            super().send(Reply(b"", 307, {"Location": f"ws://127.0.0.1:{server.port}/msgpack"}))

    with fake_server(None) as other:
        other.RequestHandlerClass = Redirecting
        with pytest.raises(UnreachableError, match="redirect"):
            RemoteEngine(Address(other.url))
        monkeypatch.setenv("http_proxy", other.url)
        monkeypatch.setenv("no_proxy", "")
        server.engine().close()


def test_the_messages_of_the_first_release_are_read_whole():
    lines = Path(__file__).with_name("wire-v1.hex").read_text().split()
    sent = [wire.unpack(bytes.fromhex(line)) for line in lines]
    snippets, cost = (Snippet("a.py", "b = 1"),), Cost(1, 2, 3, 4, 5.5, 6, 7, 8)
    request = Request("é = ", "\n", "python", Trigger.AUTOMATIC, snippets, 2.5, 0.25)
    completion = Completion("b", "", 0.75, ("c",), cost, "slow", "beam", ("denoiser",))
    assert [wire.FROM_CLIENT.validate_python(fields) for fields in sent[:2]] == [
        wire.Complete(id=1, request=request),
        wire.Cancel(id=1),
    ]
    assert [wire.FROM_SERVER.validate_python(fields) for fields in sent[2:]] == [
        wire.Status(state="loading", model="small", message="Downloading", fraction=0.5),
        wire.Completed(id=1, completion=completion),
        wire.Refusal(id=1, cause="busy", message="Try again"),
    ]


@pytest.mark.parametrize(
    "fields", [{"max_lines": 0}, {"max_lines": 257}, {"path": "p" * 1025}, {"indent": " " * 1025}]
)
def test_a_field_out_of_bounds_is_refused_and_our_client_never_sends_one(server, engine, fields):
    with server.socket() as socket:
        send(socket, type="complete", id=1, request={"prefix": "x", **fields})
        refusal = reply(socket)
    assert refusal["cause"] == "invalid" and min(fields) in refusal["message"]
    assert engine.complete(Request("x", **fields)).text == TEXT
