import json
import re

import pytest
from click.testing import CliRunner

from midspan.cli import eval as cli_eval
from midspan.cli import measuring
from midspan.core.completion import Completion

PADDING = "".join(f"n{n} = {n}\n" for n in range(16))
FILES = {
    "billing.py": "def invoice_total(): ...\n",
    "a.py": f"{PADDING}owed = billing.invoice_total()\n",
    "b.py": f"{PADDING}owed = billing.invoice_total()\nonly_here = unique_words(42)\n",
    "vault.py": "def invoice_canary(): ...\n",
    ".midspanignore": "vault.py",
    ".git": "",
}


class Copying:
    """Finishes the line from the hints, and knows nothing else."""

    description = "copying"

    def __init__(self):
        self.requests = []

    def complete(self, request, cancel=None):
        self.requests.append(request)
        head = request.prefix.rpartition("\n")[2]
        lines = "\n".join(request.hints.passages if request.hints else ()).split("\n")
        return Completion(next((one[len(head) :] for one in lines if one.startswith(head)), ""))


@pytest.fixture
def completer(tmp_path, monkeypatch):
    (tmp_path / "shop").mkdir()
    for name, text in FILES.items():
        (tmp_path / "shop" / name).write_text(text)
    copying = Copying()
    monkeypatch.setattr(measuring, "load_with_progress", lambda settings, serves: copying)
    return copying


def run(*arguments):
    return CliRunner().invoke(cli_eval.command, list(map(str, arguments)))


def test_each_hole_is_asked_without_and_with_the_index_which_lacks_its_line(tmp_path, completer):
    report = json.loads(run(tmp_path, "--project", "--rested", "--json").stdout)
    names = report["gains"]["name"]["all"]
    assert names["holes"] == 2 and names["gains"]["project"]["value"] == 1
    [unique] = [one for one in report["trials"] if one["task_id"] == "shop/b.py:18"]
    assert not any(unique["is_right"].values())
    assert [bool(one.hints and one.hints.context) for one in completer.requests[:3]] == [0, 0, 1]
    assert "canary" not in repr(completer.requests)
    assert re.search(r"project\n-.*\npython .* 100.0%", run(tmp_path / "shop", "--project").stdout)


@pytest.mark.parametrize(("flags", "eagerness"), [([], 1), (["--eagerness", 0.5], 0.5)])
def test_the_model_and_the_eagerness_used_are_named(tmp_path, completer, flags, eagerness):
    setup = json.loads(run(tmp_path, "--project", "--automatic", "--json", *flags).stdout)["setup"]
    assert (setup["loaded"], setup["eagerness"]) == ("copying", eagerness)
    assert {request.eagerness for request in completer.requests} == {eagerness}


def test_each_use_is_credited_with_what_is_lost_without_it(tmp_path, completer):
    report = json.loads(run(tmp_path, "--project", "--rested", "--each-use", "--json").stdout)
    gains = {added: one["value"] for added, one in report["gains"]["name"]["all"]["gains"].items()}
    assert [gains[use] for use in ("names", "lines", "window", "context")] == [0, 1, 0, 0]


@pytest.mark.parametrize(
    "arguments",
    [("shop/a.py", "--project"), ("shop", "--rested"), ("shop", "--project", "--edits")],
)
def test_a_wrong_use_is_named(tmp_path, completer, arguments):
    result = run(tmp_path / arguments[0], *arguments[1:])
    assert result.exit_code == 2 and "--project" in result.stderr
