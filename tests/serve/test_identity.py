"""Which requests share a cache salt. The engine keeps everything apart by it."""

import json
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx2
import pytest

from midspan.cli.completers import build_service
from midspan.core.completion import Request
from midspan.core.schema import Settings
from midspan.serve import app, guard
from midspan.serve.client import Address, RemoteEngine
from tests.engine.tiny import CODE
from tests.lsp.editor import PATIENCE_S, eventually

ANN, BO = "a1" * 16, "b2" * 16
BODIES = {
    "/infill": {"input_prefix": "", "prompt": "@salt", "input_suffix": ""},
    "/completion": {"prompt": "@salt"},
    "/v1/completions": {"segments": {"prefix": "@salt"}},
    "/beta/completions": {"prompt": "@salt"},
    "/v1/fim/completions": {"prompt": "@salt"},
}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists sockets' owners")


def bearing(secret, key="sesame"):
    return {"authorization": f"Bearer {key}:{secret}" if secret else f"Bearer {key}"}


def salt_of(server, headers=None, route="/completion", **fields):
    """Each request has a connection of its own, as llama.vim's has."""
    headers = {"connection": "close", **(headers or {})}
    reply = server.post(route, BODIES[route] | fields, **headers).json()
    return reply.get("content") or reply["choices"][0]["text"]


def salt_over(engine, cache_salt=""):
    return engine.complete(Request("@salt", cache_salt=cache_salt)).text


@pytest.fixture
def team(start):
    return start(key="sesame", threads=2)


def test_a_secret_after_the_teams_key_is_one_client_on_every_route(team):
    anns, bos = ({salt_of(team, bearing(who), route) for route in BODIES} for who in (ANN, BO))
    assert len(anns) == len(bos) == 1 and anns != bos


@pytest.mark.parametrize(
    ("headers", "fields"),
    [
        ({}, {}),
        ({}, {"user": "ann"}),
        ({}, {"id_slot": 0}),
        ({}, {"cache_salt": "ann"}),
        ({"x-session-id": "ann"}, {}),
        ({"x-forwarded-for": "192.0.2.7"}, {}),
        (bearing(ANN[1:]), {}),
    ],
)
def test_what_a_teammate_could_claim_shares_nothing(team, headers, fields, caplog):
    salts = {salt_of(team, bearing("") | headers, **fields) for _ in range(3)}
    assert len(salts) == 3 and caplog.text.count("KEY:SECRET") == 1


def test_part_of_a_key_with_a_colon_is_no_secret(start):
    server = start(key=f"team:{ANN}")
    assert salt_of(server, bearing(ANN, "team")) != salt_of(server, bearing(ANN, "team"))


def test_a_proxys_one_connection_is_not_one_client(team):
    kept_open = bearing("") | {"connection": "keep-alive"}
    assert salt_of(team, kept_open) != salt_of(team, kept_open)


def test_vllms_cache_salt_is_a_secret_too(team):
    ann, again, bo = (salt_of(team, bearing(""), cache_salt=who) for who in (ANN, ANN, BO))
    assert ann == again != bo


def test_names_divide_a_clients_cache(team):
    named = {}, {"user": "x"}, {"user": "y"}, {"id_slot": 1}, {"cache_salt": "x"}, {"user": "x"}
    salts = [salt_of(team, bearing(ANN), **fields) for fields in named]
    assert len(set(salts)) == 5 and salts[1] == salts[-1]


def test_a_websocket_is_a_client_whatever_it_claims(team, monkeypatch):
    monkeypatch.setattr("midspan.serve.client.uuid4", lambda: "one name")
    with closing(team.engine()) as ann, closing(team.engine()) as bo:
        assert salt_over(ann) == salt_over(ann) != salt_over(bo)
        assert salt_over(bo, salt_over(ann)) != salt_over(ann)
        assert salt_over(ann, "short") != salt_over(bo, "short")
        assert salt_over(ann, ANN) == salt_over(bo, ANN)
    with closing(RemoteEngine(Address(team.url, f"sesame:{ANN}"))) as engine:
        assert salt_over(engine) == salt_over(engine)


@on_linux
def test_without_a_key_the_servers_own_account_needs_no_secret(server, monkeypatch):
    own = salt_of(server)
    assert own == salt_of(server, {"authorization": "Bearer TERM"}) != salt_of(server, user="x")
    uid = os.geteuid()
    monkeypatch.setattr(os, "geteuid", lambda: uid + 1)  # Now the peer is another account.
    assert len({own, salt_of(server), salt_of(server)}) == 3
    assert salt_of(server, bearing(ANN, "any")) == salt_of(server, bearing(ANN, "any"))


@on_linux
def test_a_forwarded_request_cannot_borrow_the_accounts_connection(server):
    with socket.create_connection(("127.0.0.1", server.port)) as owners:
        claim = {"x-forwarded-for": f"127.0.0.1:{owners.getsockname()[1]}"}
        assert len({salt_of(server), salt_of(server, claim), salt_of(server, claim)}) == 3


def test_where_accounts_cannot_be_looked_up_nothing_is_shared(server, monkeypatch, tmp_path):
    monkeypatch.setattr(guard, "TCP_TABLES", [tmp_path / "missing"])
    assert salt_of(server) != salt_of(server)


def test_a_right_guess_at_anothers_text_costs_what_a_wrong_one_does(start, tiny):
    settings = Settings(model=str(tiny("llama")), device="cpu")
    server = start(key="sesame", build=lambda progress: build_service(settings, progress))

    def prompt_tokens(secret, pin):
        body = {"prompt": f"{CODE}pin = {pin}\nprint(", "suffix": ")\n", "stop": "\n", "user": "x"}
        reply = server.post("/v1/completions", body, **bearing(secret))
        return reply.json()["usage"]["prompt_tokens"]

    cold = prompt_tokens(ANN, 4711)
    assert prompt_tokens(ANN, 4711) < cold / 4
    assert [prompt_tokens(BO, 4711), prompt_tokens("", 4711), prompt_tokens("", 4712)] == [cold] * 3


def test_equal_requests_of_two_clients_are_not_merged(team):
    def ask(secret):
        url, body = f"{team.url}/completion", json.dumps({"prompt": "@wait"})
        httpx2.post(url, content=body, headers=bearing(secret), trust_env=False, timeout=PATIENCE_S)

    with ThreadPoolExecutor(2) as pool:
        pool.map(ask, (ANN, BO))
        try:
            eventually(lambda: len(team.service.asked) == 2)
        finally:
            team.service.release.set()


def test_each_client_is_prefilled_under_its_own_salt_and_a_stranger_not_at_all(team, monkeypatch):
    monkeypatch.setattr(app, "PREFILL_AFTER_S", 0.3)
    _, *salts = (salt_of(team, bearing(who)) for who in ("", ANN, BO))
    eventually(lambda: len(team.service.prepared) >= 2)
    assert [request.cache_salt for request, _ in team.service.prepared] == salts
