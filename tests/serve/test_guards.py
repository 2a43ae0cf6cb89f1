"""Who is let in, the limits, and what the server says of itself."""

import json
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import ConnectionClosed, InvalidStatus

from midspan.core.completion import Request
from midspan.core.errors import MidspanError, UnreachableError
from midspan.serve import limits
from midspan.serve.client import Address, RemoteEngine
from midspan.serve.server import tls_context
from tests.lsp.editor import PATIENCE_S, eventually
from tests.serve.running import reply
from tests.serve.scripted import TEXT

BODY = {"prompt": "x"}


def begin_post(server, length, body=b""):
    stream = socket.create_connection(("127.0.0.1", server.port), PATIENCE_S)
    head = f"POST /completion HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
    stream.sendall(head.encode() + body)
    return stream


def test_a_key_is_enforced_everywhere_but_on_health(start):
    server = start(key="sesame")
    for wrong in (
        "",
        "Bearer",
        "Bearer sesam",
        "Bearer sesame2",
        "Bearer sesam:e",
        "Bearer :sesame",
        "Basic sesame",
        "sesame",
        b"\xe9",
    ):
        response = server.post("/completion", BODY, authorization=wrong)
        assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
    for route in ("/metrics", "/v1/models", "/v1/health", "/nowhere", "/health/"):
        assert server.http.get(route).status_code == 401
    with pytest.raises(MidspanError, match="401; set MIDSPAN_API_KEY"):
        RemoteEngine(Address(server.url, "wrong"))
    assert server.service.asked == []

    assert server.http.get("/health").json() == {"status": "ok"}
    allowed = server.post("/completion", BODY, authorization="bearer sesame", host="gpu.example")
    assert allowed.json()["content"] == TEXT
    assert server.post("/completion", BODY, authorization="Bearer sesame", origin="null").is_error
    server.engine().close()


@pytest.mark.parametrize(
    ("header", "value", "status"),
    [
        ("origin", "https://page.example", 403),
        ("origin", "http://localhost:3000", 403),
        ("origin", "null", 403),
        ("sec-fetch-site", "cross-site", 403),
        ("host", "page.example:8012", 403),
        ("host", "localhost.page.example", 403),
        ("host", "127.0.0.1.page.example", 403),
        ("host", "page.example@localhost", 403),
        ("x-forwarded-for", "192.0.2.7", 403),
        ("host", "LOCALHOST:8012", 200),
        ("host", "[::1]:8012", 200),
        ("sec-fetch-mode", "cors", 200),  # Node's fetch, and so VS Code's extensions
    ],
)
def test_without_a_key_only_programs_on_this_machine_get_in(server, header, value, status):
    response = server.post("/completion", BODY, **{header: value})
    assert response.status_code == status
    assert server.http.get("/metrics", headers={header: value}).status_code == status
    assert "access-control-allow-origin" not in response.headers


def test_a_page_cannot_open_the_websocket_either(server):
    with pytest.raises(InvalidStatus, match="403"), server.socket(origin="https://page.example"):
        pass


def test_tls(start, tmp_path, monkeypatch):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    more = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*make.split(), *more], check=True, capture_output=True)
    with pytest.raises(MidspanError, match="--tls-key"):
        tls_context(certificate, None)

    server = start(tls=tls_context(certificate, key))
    assert server.ask().json()["choices"][0]["text"] == TEXT
    with pytest.raises(MidspanError, match="is not trusted"):
        server.engine()
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with closing(server.engine()) as engine:
        assert engine.complete(Request("x")).text == TEXT


def test_a_large_body_is_refused_before_it_is_sent(server):
    with begin_post(server, limits.MAX_MESSAGE_BYTES + 1) as stream:
        assert stream.recv(100).startswith(b"HTTP/1.1 413")


def test_the_size_limit_is_exact_and_holds_for_chunks_and_frames(server):
    largest = json.dumps(BODY).encode().ljust(limits.MAX_MESSAGE_BYTES)
    assert server.http.post("/completion", content=largest).status_code == 200
    assert server.http.post("/completion", content=iter([largest, b" "])).status_code == 413
    with server.socket() as channel, pytest.raises(ConnectionClosed):
        channel.send(largest + b" ")
        reply(channel)


@pytest.mark.parametrize(("depth", "status"), [(16, 200), (17, 400), (400_000, 400)])
def test_the_nesting_limit(server, depth, status):
    content = '{"prompt":"[[[[","x":' + "[" * (depth - 1) + "]" * (depth - 1) + "}"
    assert server.http.post("/completion", content=content).status_code == status


def test_a_body_that_never_comes_gives_up_its_place(server, monkeypatch):
    monkeypatch.setattr(limits, "BODY_TIMEOUT_S", 0.05)
    with begin_post(server, 100, b"{") as stream:
        assert stream.recv(100).startswith(b"HTTP/1.1 408")


def test_requests_and_connections_in_flight_are_limited(server, monkeypatch):
    monkeypatch.setattr(limits, "MAX_HTTP_IN_FLIGHT", 2)
    monkeypatch.setattr(limits, "MAX_CHANNELS", 1)
    with ThreadPoolExecutor(2) as pool:
        held = [pool.submit(server.ask, f"{number}@wait") for number in range(2)]
        eventually(lambda: len(server.service.asked) == 2)
        refused = server.ask()
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert server.http.get("/health").status_code == 200
        server.service.release.set()
    assert [each.result().status_code for each in held] == [200, 200]
    eventually(lambda: server.metric("midspan_connections") == 0)
    with closing(server.engine()), pytest.raises(UnreachableError, match="429"):
        server.engine()


def test_a_plugin_that_hangs_up_cancels(server):
    body = b'{"prompt":"@wait"}'
    with begin_post(server, len(body), body):
        eventually(lambda: server.service.asked)
    eventually(lambda: server.service.cancelled)


def test_clients_on_one_address_can_name_themselves(server):
    server.ask()
    server.ask(user="ann")
    server.ask(id_slot=1)
    server.post("/completion", BODY, **{"x-session-id": "bo"})
    server.ask(user="ann")
    clients = [client for _, client in server.service.asked]
    assert len(set(clients)) == 4 and clients[1] == clients[4]


def test_while_loading_everything_says_503(start):
    server = start(is_loaded=False)
    health = server.http.get("/health")
    assert (health.status_code, health.json()) == (503, {"status": "loading"})
    named = server.http.get("/v1/models"), server.http.get("/v1/health")
    for response in (server.ask(), server.ask(stream=True), server.ask(max_tokens=0), *named):
        assert (response.status_code, response.json()["error"]["type"]) == (503, "loading")
    assert server.metric("midspan_ready") == 0
    server.may_load.set()
    server.wait_until_ready()
    assert server.ask().status_code == 200


def test_a_slow_request_times_out_and_a_stuck_engine_ends_the_server(start):
    server = start(timeout_s=0.5)
    assert server.ask("@wait").status_code == 504
    eventually(lambda: server.service.cancelled)
    assert server.ask("@stuck").status_code == 504
    assert eventually(lambda: server.failure) == "The engine has been stuck for 1 s"


def test_an_engine_that_reports_progress_is_not_stuck(start):
    server = start(timeout_s=0.3)
    assert server.ask("@moves").status_code == 504
    time.sleep(0.7)
    assert server.http.get("/health").status_code == 200


def test_metrics_count_outcomes_and_show_the_engines_load(start):
    server = start()
    server.ask("canary-91")
    server.ask("@raise")
    server.ask(n=2)
    with closing(server.engine()) as engine:
        engine.complete(Request("x"))
        text = server.http.get("/metrics").text
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    for outcome in ("answered", "failed", "invalid"):
        assert samples["midspan_requests_total", "openai", outcome] == 1
    assert samples["midspan_answer_seconds_count", "msgpack"] == 1
    assert (samples["midspan_connections",], samples["midspan_cache_bytes",]) == (1, 4096)
    assert samples["midspan_passes_total",] >= 3 and "canary" not in text
