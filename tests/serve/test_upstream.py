"""Asking someone else's server, as an arm of the arena does."""

import contextlib
import threading

import pytest

from midspan.cli.completers import build_server_arm
from midspan.core.completion import Request, Snippet, Trigger
from midspan.core.errors import BusyError, MidspanError, TimedOutError
from midspan.core.schema import ArmSettings
from midspan.serve.dialects import PREFIX_CHARS, Params, endpoint_url, request_body
from tests.serve.fake_server import Reply, fake_server, saying

SNIPPETS = (Snippet("best.py", "e = 5"), Snippet("x.py", "d = 4"))
PROMPT = "# x.py\nd = 4\n\n# best.py\ne = 5\n\na = 1\nb = "
REQUEST = Request("a = 1\r\nb = ", "\r\nc = 3", "python", snippets=SNIPPETS)


@contextlib.contextmanager
def connected(reply, api="openai", timeout_s=5, **options):
    with fake_server(reply) as server:
        arm = ArmSettings(api=api, url=server.url, **options)
        with contextlib.closing(build_server_arm(arm, timeout_s, 900)) as completer:
            yield completer, server


@pytest.mark.parametrize(
    ("api", "path", "reply", "fields"),
    [
        (
            "openai",
            "/v1/completions",
            {"choices": [{"text": "2"}]},
            {"prompt": PROMPT, "suffix": "\nc = 3", "max_tokens": 64},
        ),
        (
            "mistral",
            "/v1/fim/completions",
            {"choices": [{"message": {"role": "assistant", "content": "2"}}]},
            {"prompt": PROMPT, "suffix": "\nc = 3", "max_tokens": 64},
        ),
        (
            "llama.cpp",
            "/infill",
            {"content": "2<|endoftext|>junk"},
            {
                "input_prefix": "a = 1\n",
                "prompt": "b = ",
                "input_suffix": "\nc = 3",
                "input_extra": [
                    {"filename": "x.py", "text": "d = 4\n"},
                    {"filename": "best.py", "text": "e = 5\n"},
                ],
                "n_predict": 64,
                "cache_prompt": True,
                "n_probs": 1,
            },
        ),
    ],
)
def test_each_api(api, path, reply, fields, monkeypatch):
    monkeypatch.setenv("SOME_KEY", "k-1\n")
    options = {"model": "m", "key_env": "SOME_KEY"}
    with connected(Reply(reply), api, **options) as (completer, server):
        assert completer.complete(REQUEST).text == "2"
    [request] = server.requests
    assert request["path"] == path
    assert request["headers"]["Authorization"] == "Bearer k-1"
    common = {"model": "m", "temperature": 0, "stream": True, "stop": ["\n"]}
    assert request["body"] == common | fields


@pytest.mark.parametrize(
    ("api", "given", "used"),
    [
        ("openai", "http://h:1/", "http://h:1/v1/completions"),
        ("openai", "https://h/v1/", "https://h/v1/completions"),
        ("openai", "https://h/beta?version=2", "https://h/beta/completions?version=2"),
        ("mistral", "https://h/v1", "https://h/v1/fim/completions"),
        ("openai", "https://h/v1/fim/completions", "https://h/v1/fim/completions"),
        ("llama.cpp", "http://h/infill", "http://h/infill"),
        ("llama.cpp", "http://h:1/v1/", "http://h:1/infill"),
        ("llama.cpp", "http://h/llama/v1", "http://h/llama/infill"),
        ("ollama", "http://h:1/v1", "http://h:1/api/generate"),
        ("ollama", "http://api/api/generate", "http://api/api/generate"),
        ("vllm", "http://h/qwen/v1/completions", "http://h/qwen/v1/completions"),
    ],
)
def test_a_host_a_base_or_a_route_will_do(api, given, used):
    assert endpoint_url(api, given) == used


def test_a_long_prefix_is_cut_at_a_point_that_typing_does_not_move():
    text = "".join(f"x{i} = {i}\n" for i in range(1000)) + "\ud800"
    before, after = (
        request_body("openai", "", Request(t), Params(64))["prompt"] for t in (text, text + "y")
    )
    assert after == before + "y"
    assert PREFIX_CHARS / 2 < len(after.encode()) <= PREFIX_CHARS


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Reply({"error": "canary"}, 500), "status 500"),
        (Reply({"error": "canary"}, 401), "check the key"),
        (Reply({"error": "canary"}), "sent no completion"),
        (Reply(b"<html>canary"), "sent no completion"),
        (Reply(b"[" * 100_000), "sent no completion"),
        (Reply(b"x" * 2**21), "over 1 MB"),
        (Reply(b"{canary", headers={"Content-Length": 99}), "broke off"),
        (Reply(status=307, headers={"Location": "/canary"}), "status 307"),
    ],
)
def test_a_failure_is_one_line_and_the_next_request_is_served(reply, message):
    with connected(reply) as (completer, server):
        with pytest.raises(MidspanError, match=message) as caught:
            completer.complete(REQUEST)
        assert "canary" not in str(caught.value)
        server.reply = saying("2")
        assert completer.complete(REQUEST).text == "2"
        assert len(server.requests) == 2


def test_an_arm_writes_one_line_even_in_an_empty_block():
    with connected(saying("total = sum(xs)\n    return total\n"), max_tokens=20) as (arm, server):
        assert arm.complete(Request("def add(xs):\n    ", "\n", "python")).text == "total = sum(xs)"
    assert server.requests[0]["body"]["max_tokens"] == 20


def test_a_server_that_has_stopped():
    with connected(saying("2")) as (completer, server):
        server.shutdown()
        server.server_close()
        with pytest.raises(MidspanError, match="cannot be reached"):
            completer.complete(REQUEST)


@pytest.mark.parametrize(("retry_after", "requests"), [("30", 1), ("0", 2)])
def test_a_429_is_respected_for_as_long_as_it_asks(retry_after, requests):
    with connected(Reply(status=429, headers={"Retry-After": retry_after})) as (completer, server):
        for _ in range(2):
            with pytest.raises(BusyError):
                completer.complete(REQUEST)
    assert len(server.requests) == requests


def test_a_time_out():
    with (
        connected(Reply(hangs=True), timeout_s=0.2) as (completer, _),
        pytest.raises(TimedOutError, match=r"within 0\.2 s"),
    ):
        completer.complete(REQUEST)


def test_cancelling_hangs_up():
    with connected(Reply(hangs=True), timeout_s=30) as (completer, server):
        cancel = threading.Event()
        threading.Thread(target=lambda: server.asked.wait(30) and cancel.set()).start()
        assert completer.complete(REQUEST, cancel).reason == "the request was cancelled"
        assert server.hung_up.wait(30)


def test_nothing_is_sent_when_the_editor_is_only_idle():
    with connected(saying("2")) as (completer, server):
        assert completer.complete(Request("a", trigger=Trigger.PREPARE)).text == ""
    assert not server.requests


def test_code_for_this_machine_skips_the_proxy(monkeypatch):
    with fake_server(saying("proxied")) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        with connected(saying("direct")) as (completer, _):
            assert completer.complete(REQUEST).text == "direct"


@pytest.mark.parametrize(("key", "message"), [("", "is not set"), ("a\nb", "no key has")])
def test_a_missing_or_mangled_key_is_named(key, message, monkeypatch):
    monkeypatch.setenv("SOME_KEY", key)
    with pytest.raises(MidspanError, match=message), connected(saying("2"), key_env="SOME_KEY"):
        pass
