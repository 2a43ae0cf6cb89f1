"""Installing the plugin, doing without it, and servers that are missing, crash or are real."""

import shutil
import subprocess
import sys

import pytest

from tests.editors.cases import CASES, REAL_HOLE, SCRIPT
from tests.editors.neovim import PLUGIN, VERSIONS, neovim
from tests.editors.rig import (
    MODEL_PATIENCE_S,
    REAL_SERVER,
    REPOSITORY,
    ScriptedServer,
    documented,
    offline_installer,
    wait_for,
    write_server_wheel,
    write_wheel,
)

pytestmark = pytest.mark.editor

each_version = pytest.mark.parametrize("editor", VERSIONS, indirect=True)


@pytest.fixture
def editor(request, tmp_path):
    with neovim(getattr(request, "param", "0.12"), tmp_path) as editor:
        yield editor


@pytest.fixture
def server(tmp_path):
    return ScriptedServer(tmp_path, SCRIPT)


def use_built_in_client(editor, command):
    config = documented("lua", "inline_completion")
    editor.lua(config.replace('{ "midspan", "lsp" }', "..."), command)


def health(editor):
    editor.command("checkhealth midspan")
    return wait_for(editor.text, lambda text: "options" in text or "option " in text)


def test_the_built_in_client_needs_no_plugin(editor, server):
    use_built_in_client(editor, server.command)
    for case in CASES:
        editor.open(case.file_name, case.before)
        editor.press(case.typed)
        wait_for(editor.screen, case.saved.replace("\f", "^L").splitlines())
        editor.press("<Tab>")
        wait_for(editor.text, case.saved.replace("\r", "").rstrip("\n"))
        assert editor.saved() == case.saved
    wait_for(lambda: len(server.params_of("workspace/executeCommand")), len(CASES))


@pytest.mark.weights
def test_the_built_in_client_on_real_weights(editor):
    use_built_in_client(editor, REAL_SERVER)
    editor.command("autocmd LspProgress end let g:loaded = 1")
    editor.open(REAL_HOLE.file_name, REAL_HOLE.before)
    # This client does not ask again by itself once the model has loaded.
    wait_for(lambda: editor.nvim.vars.get("loaded"), patience_s=MODEL_PATIENCE_S)
    editor.press(REAL_HOLE.typed)
    wait_for(editor.screen, REAL_HOLE.saved.splitlines(), MODEL_PATIENCE_S)
    editor.press("<Tab>")
    wait_for(editor.text, REAL_HOLE.saved.rstrip("\n"))


@pytest.mark.weights
def test_the_plugin_on_real_weights(editor):
    editor.set_up_plugin(cmd=REAL_SERVER)
    editor.open(REAL_HOLE.file_name, REAL_HOLE.before)
    editor.press(REAL_HOLE.typed)
    wait_for(editor.is_suggesting, patience_s=MODEL_PATIENCE_S)
    editor.press("<Tab>")
    assert editor.saved() == REAL_HOLE.saved


def test_the_documented_vim_pack_spec_installs_it(editor, server, tmp_path):
    clone = tmp_path / "midspan"
    shutil.copytree(PLUGIN, clone / "editors/nvim")
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Add"]):
        subprocess.run(["git", *arguments], cwd=clone, check=True, capture_output=True)
    spec = documented("lua", "vim.pack.add").replace("REPOSITORY_URL", clone.as_uri())
    editor.lua("vim.fn.confirm = function() return 1 end")
    editor.lua(spec.replace("setup()", "setup({ cmd = ... })"), server.command)
    editor.open("t.py", "ret|\n")
    wait_for(editor.screen, ["return"])
    editor.command("help midspan-keys")
    assert editor.nvim.current.line.startswith("KEYS")


def test_the_plugin_installs_its_server(editor, server, tmp_path):
    clone, wheels = tmp_path / "my clone", tmp_path / "wheels"
    shutil.copytree(PLUGIN, clone / "editors/nvim")
    shutil.copy(REPOSITORY / "run.py", clone)
    (clone / "constraints.txt").touch()
    (clone / "pyproject.toml").write_text(
        'build-system = { requires = [], build-backend = "backend", backend-path = ["."] }'
    )
    write_wheel(wheels, "pip", "")
    editor.lua(
        "for name, value in pairs(...) do vim.env[name] = value end", offline_installer(wheels)
    )
    editor.lua("vim.opt.runtimepath:append(...)", str(clone / "editors/nvim"))
    editor.lua("require('midspan').setup()")
    editor.command("edit t.py")
    wait_for(editor.notifications, lambda text: "run :Midspan install" in text)

    editor.command("Midspan install")
    wait_for(editor.notifications, lambda text: "was not installed" in text)

    wheel = write_server_wheel(tmp_path, server.command)
    (clone / "backend.py").write_text(
        "import shutil\n"
        "def build_editable(folder, *_):\n"
        f"    shutil.copy({str(wheel)!r}, folder)\n"
        f"    return {wheel.name!r}\n"
    )
    editor.command("only | Midspan install")
    wait_for(editor.notifications, lambda text: "midspan: the server is installed" in text)
    editor.press("iret")
    wait_for(editor.screen, ["return"])


def test_a_warning_in_insert_mode_shows_at_once_and_is_kept(editor, server):
    editor.set_up_plugin(cmd=server.command)
    editor.open("t.py", "ret|\n")
    wait_for(editor.is_suggesting)
    editor.set_up_plugin(cmd=server.command, settings={"debonce_ms": 1})
    wait_for(editor.message, lambda text: "debonce_ms" in text)
    assert editor.notifications() == ""
    editor.normal_mode()
    wait_for(editor.notifications, lambda text: "debonce_ms" in text)
    assert editor.message() == ""


@pytest.mark.parametrize("menu", ["blink", "cmp"])
def test_a_menu_source_takes_the_place_of_ghost_text(editor, server, menu):
    """Called as both menus call a source. Neither is in a registry, to be installed here."""
    editor.set_up_plugin(cmd=server.command)
    editor.lua(f"source = require('midspan.{menu}').new()")
    editor.open("t.py", 's = "é🚀"; n = le|\n')
    ask = """
        local complete = source.get_completions or source.complete
        complete(source, {}, function(list) entry = list.items[1] end)
        return vim.wait(1000, function() return entry end) and entry
    """
    assert wait_for(lambda: editor.lua(ask))["label"] == 'len(s + "🌍")'
    assert not editor.is_suggesting()
    editor.lua("vim.lsp.util.apply_text_edits({ entry.textEdit }, vim.fn.bufnr(), 'utf-8')")
    arguments = {"blink": "{}, entry, nothing, nothing", "cmp": "entry, nothing"}[menu]
    editor.lua(f"local function nothing() end; source:execute({arguments})")
    assert editor.saved() == 's = "é🚀"; n = len(s + "🌍")\n'
    wait_for(lambda: server.params_of("workspace/executeCommand"))


def test_the_help_tags_are_up_to_date(editor, tmp_path):
    shutil.copy(PLUGIN / "doc/midspan.txt", tmp_path)
    editor.command("helptags .")
    assert (tmp_path / "tags").read_text() == (PLUGIN / "doc/tags").read_text()


def test_the_built_in_ghost_text_is_not_drawn_on_top(editor, server):
    editor.lua("vim.lsp.inline_completion.enable()")
    editor.set_up_plugin(cmd=server.command)
    editor.open("t.py", "ret|\n")
    wait_for(editor.screen, ["return"])
    server.forget()
    # Longer than the built-in client's fixed wait.
    editor.lua("vim.wait(600)")
    assert editor.screen() == ["return"]
    assert server.params_of("textDocument/inlineCompletion") == []


@each_version
def test_a_killed_server_comes_back_and_leaves_with_the_editor(editor, server):
    editor.set_up_plugin(cmd=server.command, settings={"debounce_ms": 1})
    editor.open("t.py", "|\n")
    server.process().kill()
    wait_for(lambda: len(server.params_of("initialize")), 2)
    editor.press("ret")
    wait_for(editor.screen, ["return"])
    editor.command("Midspan restart")
    editor.press("A")
    wait_for(editor.screen, ["return"])
    sent = [each["initializationOptions"] for each in server.params_of("initialize")]
    assert sent == [{"debounce_ms": 1}] * 3
    assert "the server is running" in health(editor)
    process = server.process()
    editor.press(":qall!<CR>")
    wait_for(process.is_running, False)


@each_version
def test_a_setting_changed_while_the_server_starts_arrives(editor, server):
    editor.set_up_plugin(cmd=server.command)
    editor.command("edit t.py")
    wait_for(lambda: editor.lua("return #vim.lsp.get_clients({ _uninitialized = true })"))
    editor.command("Midspan disable")
    wait_for(editor.statusline, "midspan: off")


def test_the_first_toggle_switches_on_what_the_settings_file_switched_off(editor, server, tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / ".midspan.toml").write_text("enabled = false")
    editor.set_up_plugin(cmd=server.command)
    editor.open("t.py", "|\n")
    wait_for(editor.statusline, "midspan: off")
    editor.command("Midspan toggle")
    editor.press("Aret")
    wait_for(editor.screen, ["return"])


@each_version
def test_a_server_that_keeps_exiting_is_given_up(editor, tmp_path):
    starts = tmp_path / "starts"
    crash = f"open({str(starts)!r}, 'a').write('x'); raise SystemExit(3)"
    editor.set_up_plugin(cmd=[sys.executable, "-c", crash])
    editor.command("edit t.py")
    wait_for(editor.notifications, lambda text: "keeps exiting" in text)
    editor.press("ia<Tab>b")
    assert "keeps exiting" in health(editor)
    assert (editor.statusline(), starts.read_text()) == ("midspan: error", "xxxxx")


@each_version
def test_a_missing_server_and_wrong_options_are_named_once(editor):
    editor.set_up_plugin(cmd=["no-such-midspan", "lsp"], key={}, keys={"accept": 3})
    for name in ("a.py", "b.py"):
        editor.command(f"edit {name}")
    wait_for(editor.statusline, "midspan: error")
    problems = [
        "keys.accept must be a key or false",
        "no-such-midspan was not found",
        "unknown option key",
    ]
    assert [editor.notifications().count(problem) for problem in problems] == [1, 1, 1]
    report = health(editor)
    assert all(problem in report for problem in problems)


def test_doctor_runs_the_same_program(editor):
    editor.set_up_plugin(
        cmd=[sys.executable, "-c", "import sys; print('ran', sys.argv[1:])", "lsp"]
    )
    editor.command("Midspan doctor")
    wait_for(editor.text, lambda text: "ran ['doctor']" in text)


def test_doctor_checks_the_engine_and_the_model_that_the_editor_sets(editor):
    script = "import os, sys; print(*sys.argv[1:], os.environ['MIDSPAN_MODEL'])"
    settings = {"engine": "shared", "model": "small"}
    editor.set_up_plugin(cmd=[sys.executable, "-c", script, "lsp"], settings=settings)
    editor.command("Midspan doctor")
    wait_for(editor.text, lambda text: "doctor --engine shared small" in text)
