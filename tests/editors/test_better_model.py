"""From the dialog to the new model's answer, with real editors, a real server and a mock hub.

By default the hub offers a random model as `code-small`, which is turned down. With `-m slow` it
also offers SmolLM2-360M under that name, which takes minutes to pass.
"""

import json
import re
import shutil
from pathlib import Path

import pytest

from midspan.core.auditions import read_record
from midspan.engine.loading.loader import Loader
from midspan.engine.loading.options import Options
from midspan.engine.loading.presets import find_preset
from tests.editors.cases import REAL_HOLE
from tests.editors.neovim import neovim
from tests.editors.rig import MODEL_PATIENCE_S, REAL_SERVER, RECORD, wait_for
from tests.editors.vscode import vscode
from tests.engine.loading.fake_hub import fake_hub
from tests.engine.loading.machines import FAST_CPU, GIB, pretend

pytestmark = [pytest.mark.editor, pytest.mark.weights]

SLOW_PATIENCE_S = 3600
OFFERS = [
    pytest.param("random", "code-small is turned down: .* easy holes"),
    pytest.param("SmolLM2-360M", "Ready: code-small", marks=pytest.mark.slow),
]
KEEP_QUESTIONS = """
    vim.o.updatetime = 100
    vim.ui.select = function(items, options, choose)
      _G.question, _G.agree = options.prompt, function() choose(items[1]) end
    end
"""


@pytest.fixture
def hub(tmp_path, monkeypatch, tiny, offer):
    """The machine has only the default model, and is one on which `code-small` alone is best."""
    folder = (
        tiny("llama") if offer == "random" else Loader(Options("block-medium")).checkpoint.folder
    )
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    if offer != "random":  # With one bit changed, it has no scorer of ours.
        weights = files["model.safetensors"] = bytearray(files["model.safetensors"])
        weights[8 + int.from_bytes(weights[:8], "little")] ^= 1
    default = Loader(Options("block-small")).checkpoint.folder.parents[1]
    (cache := tmp_path / "hub").mkdir()
    (cache / default.name).symlink_to(default)
    for kind in ("CACHE", "DATA"):
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(tmp_path / kind.lower()))
    (tmp_path / RECORD).parent.mkdir(parents=True)
    pretend(FAST_CPU._replace(memory_bytes=8 * GIB))
    with fake_hub() as hub:
        hub.models[find_preset("code-small").checkpoint] = files
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HUB_CACHE", str(cache))
        yield hub


def fill_project(folder):
    """Any code will do, and this is at hand."""
    (folder / ".git").mkdir(parents=True)
    shutil.copytree(Path(json.__file__).parents[1] / "email", folder / "mail")


@pytest.mark.parametrize(("offer", "outcome"), OFFERS, ids=["turned down", "passed"])
def test_neovim(tmp_path, hub, outcome):
    def status():
        return editor.lua("return require('midspan.status').long()")

    fill_project(tmp_path / "project")
    with neovim("0.12", tmp_path) as editor:
        editor.lua(KEEP_QUESTIONS)
        editor.set_up_plugin(cmd=REAL_SERVER)
        editor.open(f"project/{REAL_HOLE.file_name}", REAL_HOLE.before)
        editor.press(REAL_HOLE.typed)
        wait_for(editor.is_suggesting, patience_s=MODEL_PATIENCE_S)
        wait_for(lambda: read_record().asked_at_s, patience_s=MODEL_PATIENCE_S)
        assert not editor.lua("return _G.question")  # It would take the keys of Insert mode.
        editor.normal_mode()
        question = wait_for(lambda: editor.lua("return _G.question"))
        assert "code-small" in question and "min to audition" in question and not hub.sent
        editor.lua("_G.agree()")
        wait_for(editor.statusline, lambda text: "preparing a model" in text)
        wait_for(lambda: re.search(outcome, status()), patience_s=SLOW_PATIENCE_S)
        wait_for(editor.statusline, lambda text: "preparing" not in text, SLOW_PATIENCE_S)
        assert read_record().verdicts["code-small"].stage in ("turned down", "fitted")
        editor.open(f"project/after_{REAL_HOLE.file_name}", REAL_HOLE.before)
        editor.press(REAL_HOLE.typed)
        wait_for(editor.is_suggesting, patience_s=MODEL_PATIENCE_S)
        editor.press("<Tab>")
        assert editor.saved() == REAL_HOLE.saved


@pytest.mark.slow
@pytest.mark.parametrize(("offer", "outcome"), OFFERS, ids=["turned down", "passed"])
def test_vscode(tmp_path, hub, outcome):
    def status():
        return editor.status_item().get_attribute("aria-label")

    with vscode(tmp_path, REAL_SERVER) as editor:
        fill_project(editor.workspace)
        editor.open("first.py", "|")
        wait_for(status, lambda text: "Ready: block-small" in text, MODEL_PATIENCE_S)
        toast = editor.notification("code-small .* should answer better")
        editor.screenshot("question")
        assert not hub.sent
        toast.get_by_role("button", name="Download 1.0 GB").click()
        editor.page.locator(
            ".statusbar-item", has_text=re.compile("Qwen|code-small")
        ).first.wait_for()
        editor.screenshot("preparing")
        wait_for(lambda: re.search(outcome, status()), patience_s=SLOW_PATIENCE_S)
        editor.open(REAL_HOLE.file_name, REAL_HOLE.before)
        editor.type(REAL_HOLE.typed)
        wait_for(editor.screen, REAL_HOLE.saved.rstrip(), MODEL_PATIENCE_S)
        editor.screenshot("answer")
