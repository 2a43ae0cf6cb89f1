import os

from midspan.core.auditions import typing_path
from tests.engine.loading.machines import award
from tests.lsp.editor import eventually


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
