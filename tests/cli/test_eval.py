import json
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from midspan.cli import eval as cli_eval
from midspan.cli import measuring
from midspan.core.completion import Completion, CutPoint, Trigger
from midspan.engine.decoding.chooser import Calibration
from midspan.engine.loading.presets import find_preset
from tests.bench.rigs import LINE, write_code

TEST = "def check(candidate):\n    assert candidate(2) == 4\n"


class Knowing:
    description = "small"

    def __init__(self):
        self.requests = []

    def complete(self, request, cancel=None):
        self.requests.append(request)
        typed = request.prefix.rpartition("\n")[2]
        return Completion(LINE[len(typed) :] if typed else "    return x + x\nmore(")


@pytest.fixture
def completer(tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    knowing = Knowing()
    monkeypatch.setattr(measuring, "load_with_progress", lambda settings, serves: knowing)
    return knowing


@pytest.fixture
def task_file(tmp_path):
    hole = {"prompt": "def double(x):\n", "suffix": "", "canonical_solution": "    return x * 2\n"}
    tasks = [
        {"task_id": "tested", "test": TEST, "entry_point": "double", **hole},
        {"task_id": "untested", "language": "[red]", **hole},
        {"task_id": "last", **hole},
    ]
    (tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    return tmp_path / "tasks.jsonl"


def run(*arguments):
    result = CliRunner().invoke(cli_eval.command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_a_file_is_asked_as_an_editor_would(completer, task_file):
    report = json.loads(run(task_file, "--json", "--limit", 2))
    assert [outcome["passed"] for outcome in report["outcomes"]] == [True, None]
    assert report["overall"]["pass_at_1"]["value"] == 1
    assert report["overall"]["exact_match"]["value"] == 0
    assert list(report["languages"]) == ["[red]", "python"]
    assert {(each.suffix, each.trigger) for each in completer.requests} == {("\n", Trigger.INVOKED)}


def test_the_table_shows_names_as_they_are(completer, task_file):
    table = run(task_file)
    assert table.startswith("loaded: small; eagerness: 1.0; seed: 0; trigger: invoked;")
    assert "[red]" in table
    assert "100.0% (21-100)" in table


def test_a_folder_is_sampled(completer, tmp_path):
    report = json.loads(run(write_code(tmp_path / "code"), "--limit", 5, "--json", "--automatic"))
    assert (report["overall"]["tasks"], report["overall"]["exact_match"]["value"]) == (5, 1)
    assert {request.trigger for request in completer.requests} == {Trigger.AUTOMATIC}


@pytest.mark.parametrize(("flags", "asked"), [([], 2), (["--no-cache"], 3), (["--fresh"], 3)])
def test_only_the_same_settings_resume(completer, task_file, flags, asked):
    run(task_file, "--limit", 2)
    completer.requests.clear()
    run(task_file, *flags)
    assert len(completer.requests) == asked


class Doubting(Knowing):
    """Right every other time, and always 90% sure."""

    def complete(self, request, cancel=None):
        text = super().complete(request).text if request.prefix.count("\n") % 2 else "wrong"
        self.eagerness = request.eagerness
        return Completion(text, confidence=0.9, stops=(CutPoint(len(text), 0.9),))


def test_one_run_shows_each_eagerness_and_calibrates(completer, monkeypatch, tmp_path):
    doubting, folder = Doubting(), write_code(tmp_path / "code")
    doubting.pipeline = SimpleNamespace(calibration=(used := Calibration(0.8, 0.3)))
    monkeypatch.setattr(measuring, "load_with_progress", lambda settings, serves: doubting)
    report = json.loads(run(folder, "--automatic", "--eagerness", 0.3, "--json"))
    assert [row["eagerness"] for row in report["showing"]] == [0, 0.2, doubting.eagerness]
    assert report["reliability"]["calibration_error"] == pytest.approx(0.4, abs=0.05)

    printed = run(folder, "--automatic", "--calibrate")
    assert doubting.eagerness == 1 and "\neagerness " in printed
    assert run(folder, "--automatic", "--calibrate") == printed  # From the journal.
    (tmp_path / "mine.toml").write_text(f"checkpoint = 'a/b'\n{printed.rpartition(': ')[2]}")
    fitted = find_preset(f"{tmp_path}/mine.toml").calibration_for("auto")
    raw = Calibration(1 / used.slope, -used.bias / used.slope)(0.9)
    assert fitted(raw) == pytest.approx(0.5, abs=0.05)


def test_bodies_are_judged_whole(completer, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/a.py").write_text("def f():\n    a = 1\n    return a\n")
    report = json.loads(run(tmp_path / "code", "--bodies", "--json"))
    assert report["outcomes"][0]["expected"] == "a = 1\n    return a"
    assert (report["bodies"]["parse"]["value"], report["showing"]) == (1, [])
    assert "several lines" in run(tmp_path / "code", "--bodies")
