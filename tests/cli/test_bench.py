import json
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from midspan.cli import bench as cli_bench
from midspan.cli import completers
from midspan.core.completion import Completion
from tests.bench.rigs import LINE, knowing_rules, llama_stand_in, scripted_server, write_code


@pytest.fixture
def calls(tmp_path, monkeypatch):
    command, calls = scripted_server(tmp_path, monkeypatch, knowing_rules())
    monkeypatch.setattr(cli_bench, "SERVER_COMMAND", command)
    monkeypatch.chdir(write_code(tmp_path / "code"))
    return calls


def run(*arguments):
    result = CliRunner().invoke(cli_bench.command, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_every_scenario_runs_by_default(calls):
    with llama_stand_in() as (url, _):
        report = run("--holes", "1", "--keys", "2", "--against", url)
    assert report.startswith("loaded: scripted; eagerness: 0.5;")
    for line in ("idle, sides", "busy, sides", "automatic", "ratios to idle", "instant", "p50 s"):
        assert line in report
    assert report.count("p50 ratios to llama.cpp") == 3
    assert max(map(len, report.splitlines()[1:])) <= 80


def test_one_scenario_as_json(calls):
    report = json.loads(run(".", "--scenario", "idle", "--holes", "1", "--json"))
    assert list(report) == ["version", "setup", "idle"]
    assert (report["setup"]["model"], report["setup"]["loaded"]) == ("auto", "scripted")
    assert report["setup"]["eagerness"] == 1
    assert list(report["idle"]["sides"]["midspan"]) == ["cold", "warm", "next line", "memory"]


def test_automatic_requests_know_the_project_and_have_the_reported_eagerness(calls, tmp_path):
    (tmp_path / "code/.midspan.toml").write_text("[languages.python]\neagerness = 0.1")
    report = json.loads(run("--scenario=automatic", "--holes=1", "--eagerness=0.7", "--json"))
    asked = calls("automatic")
    assert {call["eagerness"] for call in asked} == {report["setup"]["eagerness"]} == {0.7}
    assert all(call["prefix"].startswith(LINE) for call in asked)
    assert any(call["hints"] and call["hints"]["passages"] for call in asked)
    assert report["automatic"]["sides"]["midspan"]["cold"]["answered"] == 1


def test_keys_are_counted_for_both_sides(calls, monkeypatch):
    def complete(request):
        return Completion(LINE[len(request.prefix.rpartition("\n")[2]) :])

    engine = SimpleNamespace(description="knowing", complete=complete)
    monkeypatch.setattr(completers, "build_local", lambda settings, progress: engine)
    with llama_stand_in() as (url, _):
        report = json.loads(run("keys", "--lines=2", "--json", "--against", url))
    assert (report["setup"]["loaded"], report["setup"]["eagerness"]) == ("knowing", 0.5)
    saved = [report[side]["keys_saved"]["value"] for side in ("midspan", "llama.cpp")]
    assert saved == [pytest.approx(1 - 1 / len(LINE.strip())), 0]


def test_the_server_alone_is_timed_in_every_case():
    figures = json.loads(run("server", "--keys", "2", "--soak", "10", "--json"))
    assert [timing["samples"] for timing in figures["timings"].values()] == [2] * 7
    assert figures["rss_after_mb"] > 10


def test_help_shows_the_options_and_the_other_benchmarks():
    options, commands = run("--help").split("Commands:")
    assert "--against" in options
    names = [line.split()[0] for line in commands.strip().splitlines()]
    assert names == ["cpu", "drafts", "edits", "gpu", "keys", "project", "serve", "server"]
