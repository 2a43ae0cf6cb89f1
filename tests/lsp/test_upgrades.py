import json
import os
import sys

from midspan.core.auditions import typing_path
from midspan.lsp.upgrades import FAILED
from tests.engine.loading.machines import award
from tests.lsp.editor import SCRIPTED_SERVER, eventually


def test_typing_is_announced_and_a_model_that_has_passed_takes_over_in_a_pause(
    start, monkeypatch, tmp_path
):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    editor = start({"text": "x"})
    buffer = editor.open("a.py", "|")
    editor.wait_until("ready")
    award("code-small")
    typing_path().touch()
    os.utime(typing_path(), (0, 0))
    eventually(lambda: buffer.ghost() and typing_path().stat().st_mtime)
    assert len(editor.calls("load")) == 1
    eventually(lambda: len(editor.calls("load")) == 2)
    editor.wait_until("ready")
    assert buffer.ghost() == "x"


def test_the_status_ends_with_the_last_note_and_only_news_is_an_alert(launch, tmp_path):
    def prepared_with(*said):
        output = "".join(f"{json.dumps(one)}\n" for one in [{"message": "", "fraction": 0}, *said])
        preparer = sys.executable, "-c", f"input(); print({output!r}, end='')"
        command = sys.executable, SCRIPTED_SERVER, tmp_path / "script.json", *preparer
        editor = launch(env={"XDG_DATA_HOME": str(tmp_path)}, command=command)
        editor.initialize(capabilities={"window": {"showMessage": {}}})
        editor.open("a.py", "|")
        return editor

    def outcome(editor):
        eventually(lambda: any("preparing" in one for one in editor.received("didChangeStatus")))
        eventually(lambda: "preparing" not in editor.received("didChangeStatus")[-1])
        alerts = [one["message"] for one in editor.received("window/showMessage")]
        return editor.status()["message"].partition(". ")[2], alerts

    editors = [
        prepared_with({"note": "old", "is_news": False}),
        prepared_with({"note": "new", "is_news": True}),
        prepared_with(),
    ]
    expected = [("old", []), ("new", ["midspan: new"]), (FAILED, [])]
    assert list(map(outcome, editors)) == expected
