import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from huggingface_hub.constants import HF_HUB_CACHE

from midspan.cli import complete
from midspan.cli.main import main
from midspan.core.completion import Completion

MIDSPAN = [sys.executable, "-P", "-c", "from midspan.cli.main import main; main()"]
SOURCE = "s = 'é'\nif s:\n\tn = le<|cursor|>\n"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs `midspan complete` in this process, on an engine that records its request."""

    def run(content, *arguments, name="a.py"):
        requests = []
        engine = SimpleNamespace(
            complete=lambda request: requests.append(request) or Completion("n")
        )
        monkeypatch.setattr(complete, "load_with_progress", lambda settings, serves: engine)
        if content is not None:
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        monkeypatch.setattr(sys, "argv", ["midspan", "complete", str(tmp_path / name), *arguments])
        with pytest.raises(SystemExit) as exit_:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=exit_.value.code, out=out, err=err, requests=requests)

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "latin-1"])
def test_every_encoding_gives_the_same_request(run, encoding):
    result = run(SOURCE.encode(encoding))
    [request] = result.requests
    assert (request.prefix, request.suffix) == tuple(SOURCE.split("<|cursor|>"))
    assert (request.language, result.out, result.err) == ("python", "n\n", "")


@pytest.mark.parametrize(
    ("content", "arguments", "sides"),
    [
        ("ab\r\ncd\r\n", "--line 2 --column 2", ("ab\nc", "d\n")),
        ("ab\rcd", "--line 1", ("ab", "\ncd")),
        ("a\fb\u2028c\n🚀d", "--line 2 --column 2", ("a\fb\u2028c\n🚀", "d")),
        ("ab\n", "--line 2 --column 1", ("ab\n", "")),
        ("", "--line 1 --column 1", ("", "")),
        ("", "", ("", "")),
    ],
)
def test_lines_and_columns_count_from_one(run, content, arguments, sides):
    [request] = run(content, *arguments.split()).requests
    assert (request.prefix, request.suffix) == sides


def test_an_automatic_request_follows_the_eagerness(run, monkeypatch):
    monkeypatch.setenv("MIDSPAN_EAGERNESS", "0.2")
    for flags, eagerness in (([], 0.2), (["--eagerness", "1"], 1)):
        [request] = run(SOURCE, "--automatic", *flags).requests
        assert (request.trigger, request.eagerness) == ("automatic", eagerness)
    assert run(SOURCE, "--eagerness", "2").code == 2


def test_max_lines_follows_the_language_unless_the_flag_is_given(run, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "midspan").mkdir()
    (tmp_path / "midspan/config.toml").write_text("[languages.python]\nmax_lines = 5")
    assert run(SOURCE).requests[0].max_lines == 5
    assert run(SOURCE, "--max-lines", "1").requests[0].max_lines == 1
    assert run(SOURCE, "--max-lines", "0").code == 2


def test_the_path_starts_at_the_projects_root(run, tmp_path):
    (tmp_path / "src").mkdir()
    assert run(SOURCE, name="src/a.py").requests[0].path == "a.py"
    (tmp_path / ".git").mkdir()
    assert run(SOURCE, name="src/../src/a.py").requests[0].path == "src/a.py"


def test_the_projects_own_settings_hold(run, tmp_path):
    assert run(SOURCE, name="a.py").requests[0].hints
    (tmp_path / ".midspan.toml").write_text("project = false")
    assert run(SOURCE, name="a.py").requests[0].hints is None


def test_json_has_the_text_and_its_cost(run):
    answer = json.loads(run(SOURCE, "--json").out)
    assert (answer["text"], answer["cost"]["passes"]) == ("n", 0)


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (None, "", "No such file"),
        (b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x03\0>\0\x01", "--line 1", "binary"),
        ("x = 1", "", "no cursor"),
        (SOURCE * 2, "", "2 <|cursor|> markers"),
        ("x = 1", "--line 2", "line 2 is out of range"),
        ("x = 1", "--line 0", "line 0 is out of range"),
        ("x = 1", "--line 1 --column 7", "column 7 is out of range"),
        ("x = 1", "--column 1", "needs --line"),
        ("x = 1", "--line one", "not a valid integer"),
    ],
)
def test_bad_input_gets_one_line(run, content, arguments, message):
    result = run(content, *arguments.split())
    assert result.code and not result.out and not result.requests
    assert message in result.err and result.err.count("\n") == 1


def test_a_file_of_secrets_is_not_read(run):
    result = run("TOKEN=canary<|cursor|>", name=".env")
    assert result.code and "secrets" in result.err and not result.requests


@pytest.mark.parametrize(
    ("rules", "text"),
    [(".midspanignore", "a.py"), (".midspan.toml", "exclude = 'a.py'"), (".midspan.toml", "=")],
)
def test_a_private_file_is_refused(run, tmp_path, rules, text):
    (tmp_path / rules).write_text(text)
    result = run(SOURCE)
    assert result.code and rules in result.err and not result.requests


def test_a_link_to_a_secret_is_refused(run, tmp_path):
    (tmp_path / "a.py").symlink_to(tmp_path / ".env")
    result = run(SOURCE)
    assert result.code and "secret" in result.err and not result.requests


@pytest.mark.parametrize("flag", ["--eagerness", "--temperature"])
def test_nan_is_refused_in_one_line_that_points_to_the_help(run, flag):
    result = run(SOURCE, flag, "nan")
    assert (result.code, result.requests, result.err.count("\n")) == (2, [], 1)
    assert result.err.endswith("nan is not a number (see `midspan complete --help`)\n")


@pytest.fixture
def no_network():
    """An environment whose model hub is a port of ours that accepts nothing."""
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        yield os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{unlistening.getsockname()[1]}"}


def midspan(*arguments, source="x<|cursor|>", env=None):
    command = [*MIDSPAN, *arguments]
    return subprocess.run(
        command, input=source, env=env, capture_output=True, encoding="utf-8", check=False
    )


@pytest.mark.parametrize(
    ("model", "message"), [("small", "could not be downloaded"), ("smol", "unknown model 'smol'")]
)
def test_a_model_that_cannot_be_had_gets_one_line(tmp_path, no_network, model, message):
    env = no_network | {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    result = midspan("complete", "-", "--model", model, env=env)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1), (
        result.stderr
    )
    assert message in result.stderr


@pytest.mark.weights
@pytest.mark.parametrize("model", ["block-small", "auto"])
def test_a_cached_model_completes_offline(block_small, no_network, tmp_path, model):
    source = "def total(values):\n    result = 0\n    for <|cursor|>\n        result += value\n"
    source += "    return result\n"
    only = "models--HuggingFaceTB--SmolLM2-135M"
    (tmp_path / only).symlink_to(Path(HF_HUB_CACHE, only))
    env = no_network | {"HF_HUB_CACHE": str(tmp_path)}
    result = midspan("complete", "-", "--language=python", "--model", model, source=source, env=env)
    assert (result.returncode, result.stdout, result.stderr) == (0, "value in values:\n", "")
