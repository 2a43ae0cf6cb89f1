import json
import re
import subprocess

import pytest
from click.testing import CliRunner

from midspan.cli import eval as cli_eval
from midspan.cli import measuring
from midspan.core.auditions import changed_record, read_record
from midspan.core.completion import Completion
from midspan.core.edits.question import Rewrite
from midspan.core.errors import MidspanError
from tests.core.editing import Rules

SOURCE = "def mean(values):\n    total = 0\n    check(values)\n    total += 1\n    return other\n"


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setattr(measuring, "load_with_progress", lambda settings, serves: Rules())
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    for name in ("total", "amount"):
        (tmp_path / "mean.py").write_text(SOURCE.replace("total", name))
        commit(tmp_path)
    return tmp_path


def commit(folder):
    git = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.run([*git, "add", "*.py"], check=True)
    subprocess.run([*git, "commit", "-qm", "Change"], check=True)


def run(*arguments):
    return CliRunner().invoke(
        cli_eval.command, ["--edits", *map(str, arguments)], catch_exceptions=False
    )


def test_a_history_is_replayed_beside_the_plain_rule(repository):
    scores = json.loads(run(repository, "--json").stdout)["scores"]["python"]
    names = "exact", "touched", "plain_rule_exact", "plain_rule_touched"
    assert [scores[name]["value"] for name in names] == [1, 0, 1, 0]
    assert scores["first_offers"]["next"]["value"] == 1
    assert re.search(r"next[^%]*\npython .*100.0%", run(repository).stdout)


def test_private_files_are_skipped(repository):
    (repository / ".midspanignore").write_text("mean.py\n")
    with pytest.raises(MidspanError, match="no commit"):
        run(repository)


def test_a_folder_without_a_history_is_refused(tmp_path):
    with pytest.raises(MidspanError, match="not a git repository"):
        run(tmp_path)


class Renamer:
    """It weighs no proposal, so the rules offer nothing with it."""

    description = "renamer"

    def complete(self, request, cancel=None):
        lines = tuple(one.replace("total", "amount") for one in request.next_edit.sites[0].old)
        return Completion("", rewrite=Rewrite(0, lines) if request.next_edit.original else None)


@pytest.mark.parametrize(
    ("model", "copies", "wins"), [(Renamer, 10, True), (Renamer, 1, False), (Rules, 10, False)]
)
def test_a_model_writes_unasked_once_it_has_beaten_the_rules(
    repository, monkeypatch, model, copies, wins
):
    monkeypatch.setenv("XDG_DATA_HOME", str(repository / "data"))
    with changed_record() as record:
        record.edit_writers = {"another": True, model.description: not wins}
    monkeypatch.setattr(measuring, "load_with_progress", lambda settings, serves: model())
    line_tasks = cli_eval.line_tasks
    monkeypatch.setattr(cli_eval, "line_tasks", lambda *given: line_tasks(*given) * copies)
    figures = json.loads(run(repository, "--model-writes", "--json").stdout)["model"]
    assert figures["gain"]["value"] == (0.5 if model is Renamer else -0.5)
    assert figures["writes_unasked"] == wins
    assert read_record().edit_writers == {"another": True, model.description: wins}


def test_a_signatures_calls_are_followed_into_other_files(repository):
    caller = "from mail import send\ndef f(user):\n    send(\n        1,%s\n    )\n"
    for parameter, value, other in (("", "", ""), (", user", "\n        user,", ", 7")):
        (repository / "mail.py").write_text(f"def send(a{parameter}):\n    pass\nsend(1{other})\n")
        (repository / "caller.py").write_text(caller % value)
        commit(repository)
    calls = json.loads(run(repository, "--json").stdout)["calls"]
    shares = {n: (c["calls"], c["reached"]["value"], c["exact"]["value"]) for n, c in calls.items()}
    assert shares["all"] == (2, 1, 0.5)
    assert shares["of several lines"] == shares["in closed files"] == (1, 1, 1)
