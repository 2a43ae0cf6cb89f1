"""The Ray Serve application on a real local Ray, with two scripted replicas."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from ray.serve.exceptions import BackPressureError

from midspan.cli.cluster import build
from midspan.core.completion import Request
from midspan.core.errors import BusyError, MidspanError
from midspan.core.service import Load
from midspan.serve.client import Address, RemoteEngine
from midspan.serve.cluster import Replicas
from midspan.serve.gateway import Gateway
from tests.lsp.editor import PATIENCE_S, eventually
from tests.serve.running import Reachable
from tests.serve.scripted import TEXT, noted
from tests.serve.test_identity import ANN, BO, bearing, salt_of
from tests.serve.test_plugins import LLAMA_VIM, events

KEY = "sesame"
USERS = [f"user {number}" for number in range(20)]


@pytest.fixture(scope="module")
def cluster():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # Not under pytest's folder, whose path is too long for Ray's sockets.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        notes = Path(folder, "notes")
        env = {"MIDSPAN_API_KEY": KEY, "SCRIPTED_NOTES": str(notes), "SCRIPTED_THREADS": "4"}
        command = [sys.executable, Path(__file__).with_name("local_ray.py"), folder, str(port)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=os.environ | env, **pipes) as driver:
            (giving_up := threading.Timer(5 * PATIENCE_S, driver.terminate)).start()
            is_deployed = b"deployed\n" in driver.stdout
            giving_up.cancel()
            assert is_deployed
            threading.Thread(target=driver.stdout.read, daemon=True).start()
            cluster = Reachable(f"http://127.0.0.1:{port}", KEY)
            cluster.http.headers["authorization"] = f"Bearer {KEY}"
            cluster.notes, cluster.driver = notes, psutil.Process(driver.pid)
            try:
                cluster.wait_until_ready()
                yield cluster
            finally:
                cluster.http.close()
                for process in [*cluster.driver.children(recursive=True), cluster.driver]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()


@pytest.mark.parametrize(
    ("args", "named"), [({"replicas": "0"}, "replicas"), ({"modle": "small"}, "is it `model`")]
)
def test_a_wrong_argument_stops_the_deployment(args, named):
    with pytest.raises(MidspanError, match=named):
        build(args)


def test_a_front_is_ready_while_any_replica_is():
    async def states_after(*rounds):
        async def results_async(**_):
            if isinstance(replies, Exception):
                raise replies
            return replies

        broadcast = SimpleNamespace(results_async=results_async)
        engines = Replicas(SimpleNamespace(broadcast=lambda _: broadcast))
        gateway, states = Gateway("auto", 60), []
        for replies in rounds:  # noqa: B007
            await engines.poll(gateway)
            states.append((gateway.status.state, gateway.status.model, gateway.load().passes))
        return states

    dead, alive, other = OSError(), ("small", Load(passes=2)), ("dcoder", Load(passes=1))
    rounds = [], [alive, alive], TimeoutError(), [dead, alive], [dead, dead], [alive, other]
    assert asyncio.run(states_after(*rounds)) == [
        ("loading", "auto", 0),
        ("ready", "small", 4),
        ("ready", "small", 4),
        ("ready", "small", 2),
        ("loading", "small", 0),
        ("ready", "dcoder or small", 3),
    ]


def test_rays_back_pressure_is_a_busy_error():
    def options(session_id):
        raise BackPressureError(num_queued_requests=64, max_queued_requests=64)

    async def ask():
        engines = Replicas(SimpleNamespace(options=options))
        await asyncio.wrap_future(engines.submit(Request("x"), "me", threading.Event()))

    with pytest.raises(BusyError):
        asyncio.run(ask())


def replica_of(cluster, user):
    return int(cluster.ask("@pid", user=user).json()["choices"][0]["text"])


def test_it_stays_on_loopback(cluster):
    for process in cluster.driver.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            hosts = {each.laddr.ip for each in process.net_connections()}
            assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}, process.cmdline()


def test_it_has_the_same_api_and_guards(cluster):
    assert f'"content":"{TEXT}"' in cluster.post("/infill", LLAMA_VIM).text
    assert events(cluster.ask(stream=True))[0]["choices"][0]["text"] == TEXT
    assert cluster.http.get("/v1/models").json()["data"][0]["id"] == "scripted"
    assert cluster.ask("@raise").json()["error"]["type"] == "failed"
    assert cluster.ask("x" * (1 << 20)).status_code == 413
    assert cluster.post("/infill", LLAMA_VIM, authorization="Bearer no").status_code == 401
    assert cluster.post("/infill", LLAMA_VIM, origin="null").status_code == 403
    with closing(cluster.engine()) as engine:
        assert engine.complete(Request("x")).text == TEXT
    with pytest.raises(MidspanError, match="MIDSPAN_API_KEY"):
        RemoteEngine(Address(cluster.url, "no"))
    eventually(lambda: cluster.metric("midspan_cache_bytes") == 2 * 4096)


def test_a_client_keeps_to_one_replica_and_clients_spread(cluster):
    replicas = defaultdict(set)
    for user in USERS * 2:
        replicas[user].add(replica_of(cluster, user))
    assert all(len(pids) == 1 for pids in replicas.values())
    assert set().union(*replicas.values()) == set(noted(cluster.notes, "load"))


def test_a_replica_gets_each_clients_own_salt(cluster):
    ann, bo = (bearing(secret, KEY) for secret in (ANN, BO))
    assert salt_of(cluster, ann) == salt_of(cluster, ann) != salt_of(cluster, bo)
    assert salt_of(cluster, bearing("", KEY)) != salt_of(cluster, bearing("", KEY))


def test_cancelling_reaches_the_replica(cluster):
    with closing(cluster.engine()) as engine, ThreadPoolExecutor(1) as pool:
        for turn in range(4):  # As many as a replica has threads.
            cancel, waits = threading.Event(), len(noted(cluster.notes, "wait"))
            # An equal request would share the last one's work, if it overtook the cancellation.
            reply = pool.submit(engine.complete, Request(f"{turn}@wait"), cancel)
            eventually(lambda waits=waits: len(noted(cluster.notes, "wait")) > waits)
            cancel.set()
            reply.result()
        assert pool.submit(engine.complete, Request("x")).result(PATIENCE_S / 2).text == TEXT


def test_killing_a_replica_under_load_loses_no_answer_and_ray_replaces_it(cluster):
    victim, survivor = noted(cluster.notes, "load")
    by_replica = {replica_of(cluster, user): user for user in USERS}
    stop, statuses = threading.Event(), []

    def keep_asking(user):
        while not stop.is_set():
            statuses.append(cluster.ask("@slow", user=user).status_code)

    with ThreadPoolExecutor(4) as pool:
        loads = [pool.submit(keep_asking, user) for user in [by_replica[victim]] * 3]
        loads.append(pool.submit(keep_asking, by_replica[survivor]))
        try:
            eventually(lambda: len(statuses) > 20)
            os.kill(victim, signal.SIGKILL)
            before = len(statuses)
            assert replica_of(cluster, by_replica[victim]) != victim
            eventually(lambda: len(statuses) > before + 20)
        finally:
            stop.set()
    assert not any(each.exception() for each in loads) and set(statuses) == {200}

    [replacement] = eventually(lambda: noted(cluster.notes, "load")[2:])
    eventually(lambda: {replica_of(cluster, user) for user in USERS} == {survivor, replacement})
