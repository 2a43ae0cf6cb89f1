"""`midspan serve` as a user starts it, and language servers whose engine is in another process."""

import json
import os
import signal
import socket
import stat
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil
import pytest

from midspan.cli.completers import MIDSPAN
from midspan.cli.flags import engine_flags
from midspan.cli.serve import command, server_options
from midspan.core.completion import Request, Trigger
from midspan.core.errors import MidspanError
from midspan.core.schema import Settings
from midspan.core.settings import load_settings
from midspan.serve import shared
from tests.lsp.editor import INVOKED, PATIENCE_S, Editor, eventually
from tests.serve.running import InProcess, InThread
from tests.serve.scripted import COMMAND, TEXT, noted


@pytest.fixture
def home(tmp_path_factory, monkeypatch):
    """Short enough for a socket's path. Every engine that loads under it is ended afterwards."""
    home = tmp_path_factory.mktemp("h")
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    monkeypatch.setenv("SCRIPTED_NOTES", str(home / "notes"))
    yield home
    for pid in noted(home / "notes", "load"):
        with suppress(psutil.NoSuchProcess):
            if COMMAND[1] in psutil.Process(pid).cmdline():
                os.kill(pid, signal.SIGKILL)


@pytest.fixture
def window(home):
    """Opens editors on the real `midspan lsp`, in which importing torch fails."""
    editors = []

    def window(env=None, **settings):
        editors.append(editor := Editor(home, env=env, command=[*COMMAND, "lsp"]))
        editor.initialize({"prefetch": False, **settings})
        return editor

    yield window
    for editor in editors:
        editor.stop()


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def messages(editor):
    return [status["message"] for status in editor.received("didChangeStatus")]


def test_it_listens_on_loopback_needs_a_key_once_set_and_stops_quietly(tmp_path):
    server = InProcess(tmp_path, env={"MIDSPAN_API_KEY": "sesame"})
    try:
        assert server.ask().status_code == 401
        with closing(server.engine()) as engine:
            assert engine.complete(Request("x")).text == TEXT
            server.process.send_signal(signal.SIGINT)
            assert server.process.wait(PATIENCE_S) == 0
    finally:
        server.stop()
    listening = f"Listening on http://127.0.0.1:{server.port}"
    assert server.log().splitlines() == [listening, "Loading the script", "Ready"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--host 0.0.0.0", "other machines could reach 0.0.0.0, so set MIDSPAN_API_KEY"),
        ("--port {taken}", "cannot listen on 127.0.0.1, port {taken}: Address already in use"),
        ("--tls-cert {file}", "TLS needs a PEM certificate"),
        ("--port 0 --model missing", "unknown model 'missing'"),
    ],
)
def test_what_stops_it_is_said_in_one_line(flags, said):
    with socket.create_server(("127.0.0.1", 0)) as other:
        names = {"taken": other.getsockname()[1], "file": __file__}
        arguments = [flag.format(**names) for flag in flags.split()]
        result = subprocess.run(
            [*COMMAND, "serve", *arguments], capture_output=True, text=True, check=False, timeout=60
        )
    [line] = [line for line in result.stderr.splitlines() if not line.startswith("Listening")]
    assert result.returncode == 1 and line.startswith(f"midspan: {said.format(**names)}")


def test_the_model_goes_by_the_name_of_what_was_loaded(tmp_path):
    server = InProcess(tmp_path, "--model=auto")
    try:
        replies = server.ask(), server.post("/completion", {"prompt": "x"})
        assert {each.json()["model"] for each in (*replies, server.http.get("/v1/health"))} == {
            "small"
        }
        assert [each["id"] for each in server.http.get("/v1/models").json()["data"]] == ["small"]
        with closing(server.engine()) as engine:
            assert engine.description.startswith("small, on ")
    finally:
        server.stop()


def test_http_requests_are_gated_only_if_the_user_says_so():
    assert server_options(load_settings()[0], "").http_defaults == Request("")
    settings, _ = load_settings(flags={"eagerness": Settings().eagerness, "max_lines": 3})
    typing = Request("", trigger=Trigger.AUTOMATIC, max_lines=3)
    assert server_options(settings, "").http_defaults == typing


def test_a_workspace_cannot_name_an_engine(tmp_path):
    (tmp_path / ".midspan.toml").write_text('engine = "http://localhost:1"\n')
    settings, [problem] = load_settings(tmp_path)
    assert settings.engine == "in-process" and "cannot be set by a workspace" in problem


@pytest.mark.parametrize(
    "engine", ["Shared", "box:8012", "ftp://box", "http://", "http://box:x", "http://a:b@box"]
)
def test_a_wrong_engine_is_named(engine):
    settings, [problem] = load_settings(flags={"engine": engine})
    assert settings.engine == "in-process" and "`engine`" in problem


def test_the_shared_engine_is_given_the_editors_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "auto").mkdir()
    (tmp_path / "mine.safetensors").touch()
    wanted = Settings(adapter="mine.safetensors", verify="off", cache=False, threads=3)
    wanted = wanted.model_copy(update={"temperature": 0.7})
    given = command.make_context("serve", engine_flags(wanted)).params
    settings, _ = load_settings(flags={key: given.get(key) for key in Settings.model_fields})
    anchored = wanted.model_copy(update={"adapter": str(tmp_path / "mine.safetensors")})
    assert settings.model_dump() == anchored.model_dump()


def count_own_engines():
    found = [process.info for process in psutil.process_iter(["ppid", "cmdline"])]
    return sum(it["ppid"] == os.getpid() and "--shared=e" in (it["cmdline"] or ()) for it in found)


def connect_shared(*flags):
    return shared.SharedEngine("e").connect([*COMMAND, "serve", "--shared=e", *flags])


def test_windows_that_start_at_once_get_one_private_engine_which_exits_after_them(
    home, monkeypatch
):
    monkeypatch.setenv("SCRIPTED_IDLE_S", "2")
    with ThreadPoolExecutor(3) as pool:
        engines = list(pool.map(lambda _: connect_shared(), range(3)))
    # An engine that lost the race must have given up before the winner leaves.
    eventually(lambda: count_own_engines() == 1)
    time.sleep(2.5)  # Idle but connected, for longer than it would stay alone.
    [pid] = {int(engine.complete(Request("@pid")).text) for engine in engines}
    assert noted(home / "notes", "load") == [pid]

    folder = home / "state/midspan/shared-v1"
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    if len(str(folder / "e.sock")) <= shared.MAX_SOCKET_PATH_BYTES:
        assert psutil.Process(pid).net_connections("inet") == []
    for engine in engines:
        engine.close()
    eventually(lambda: has_ended(pid))
    assert not list(folder.glob("*.sock")) and not list(folder.glob("*.json"))


def test_where_no_unix_socket_will_do_a_key_keeps_the_port_private(home, monkeypatch):
    state = home / ("long" * 30)
    monkeypatch.setenv("XDG_STATE_HOME", str(state))
    with closing(connect_shared()) as engine:
        assert engine.complete(Request("x")).text == TEXT
        port = json.loads((state / "midspan/shared-v1/e.json").read_text())["port"]
        with pytest.raises(MidspanError, match="401"):
            shared.RemoteEngine(shared.Address(f"http://127.0.0.1:{port}"))


def test_a_shared_engine_that_cannot_load_says_why(home):
    with pytest.raises(MidspanError, match=r"^unknown model 'missing'$"):
        connect_shared("--model=missing")


def test_killing_the_shared_engine_costs_one_answer(home, window):
    busy, idle = window(engine="shared"), window(engine="shared")
    waiting, resting = busy.open("a.py", "x = @wait|"), idle.open("b.py", "y = |")
    for editor in (busy, idle):
        status = editor.wait_until("ready")
        assert status["message"] == "Ready: small, on the shared engine" and "remote" not in status

    request = waiting.ask()
    [pid] = eventually(lambda: noted(home / "notes", "wait"))
    os.kill(pid, signal.SIGKILL)
    assert busy.reply(request)["result"]["items"] == []
    waiting.type(" + ")
    assert waiting.ghost(INVOKED) == TEXT
    assert "Lost the shared engine; connecting again" in messages(busy)

    eventually(lambda: any(message.startswith("Lost") for message in messages(idle)))
    idle.wait_until("ready")
    assert resting.ghost() == TEXT
    assert len(noted(home / "notes", "load")) == 2
    assert not busy.received("window/showMessage")


def test_an_editor_follows_a_teams_server_as_it_goes_and_comes_back(window):
    server = InThread(key="sesame")
    try:
        editor = window({"MIDSPAN_API_KEY": "sesame"}, engine=server.url)
        buffer = editor.open("a.py", "x = |")
        status = editor.wait_until("ready")
        assert status["remote"] and status["message"].endswith(f"127.0.0.1:{server.port}")
        assert buffer.ghost() == TEXT
        assert editor.open(".env", "TOKEN=canary-91|").ghost(INVOKED) == ""
        assert "canary" not in repr([server.service.asked, server.service.prepared])

        server.stop()
        buffer.type("1")
        assert buffer.ghost() == ""
        eventually(lambda: editor.status()["message"].startswith("Cannot reach the engine at"))
        assert editor.status()["kind"] == "Error"
        server = InThread(key="sesame", port=server.port)
        editor.wait_until("ready")
        assert buffer.ghost() == TEXT

        editor.configure(engine=server.url, enabled=False)
        server.http.headers["authorization"] = "Bearer sesame"
        eventually(lambda: server.metric("midspan_connections") == 0)
    finally:
        server.stop()


def test_a_wrong_key_is_an_alert(window):
    server = InThread(key="sesame")
    try:
        editor = window(engine=server.url)
        editor.open("a.py", "x = |")
        assert "set MIDSPAN_API_KEY" in editor.wait_until("error")["message"]
        assert editor.received("window/showMessage")
    finally:
        server.stop()


@pytest.mark.weights
def test_real_weights_answer_alike_by_every_protocol(tmp_path):
    prefix, suffix = "import collec", "\nimport os\n\ncounts = collections.Counter()\n"
    server = InProcess(tmp_path, "--verify=off", "--device=cpu", command=MIDSPAN)
    try:
        with closing(server.engine()) as engine:
            request = Request(prefix, suffix, trigger=Trigger.AUTOMATIC, eagerness=1)
            assert engine.complete(request).text == "tions"
        infill = {"input_prefix": "", "prompt": prefix, "input_suffix": suffix}
        assert server.post("/infill", infill).json()["content"] == "tions"
        assert server.ask(prefix, suffix=suffix).json()["choices"][0]["text"] == "tions"
        assert server.metric("midspan_passes_total") >= 3
    finally:
        server.stop()
