"""The search that runs between keys, through the real server and its real indexing process."""

import sys
import time
from functools import partial

from tests.lsp.editor import SCRIPTED_SERVER, eventually

RECORDING_SERVER = f"""
import runpy
from midspan.core.project.index import Index

scripted, begin = runpy.run_path({str(SCRIPTED_SERVER)!r}), Index.begin

def recorded(index, may_lag=False):
    if may_lag:
        scripted["record"]("foreseen")
    begin(index, may_lag)

Index.begin = recorded
scripted["main"]()
"""


def test_a_key_is_searched_ahead_but_gets_nothing_that_has_gone_since(launch, tmp_path):
    command = sys.executable, "-c", RECORDING_SERVER, tmp_path / "script.json"
    editor = launch([{"after": "", "text": "x"}], {"XDG_CACHE_HOME": tmp_path / "cache"}, command)
    editor.initialize({"prefetch": False})
    changes = {
        "ignored": lambda path: (editor.root / ".midspanignore").write_text(path.name),
        "excluded": lambda path: editor.configure(prefetch=False, exclude=[path.name]),
        "deleted": lambda path: path.unlink(),
        "rewritten": lambda path: path.write_text("class Stock: ...\n"),
    }
    for name in changes:
        (editor.root / f"{name}.py").write_text(f"class Stock:\n    def in_{name}_file(): ...\n")

    def next_key(buffer, name):
        """Whether its search was done ahead, and whether it found the other file's method."""
        time.sleep(0.1)
        foreseen = len(editor.calls("foreseen"))
        buffer.replace_suffix(buffer.after + " ")
        buffer.items()
        hints = [one["hints"] for one in editor.calls("automatic")][-1:]
        return len(editor.calls("foreseen")) > foreseen, f"in_{name}_file" in str(hints)

    def is_prepared(buffer, name):
        return next_key(buffer, name) == (True, True)

    for name, change in changes.items():
        buffer = editor.open("main.py", f"from {name} import Stock\nStock().in_|")
        eventually(partial(is_prepared, buffer, name))
        change(editor.root / f"{name}.py")
        assert not next_key(buffer, name)[1], name
