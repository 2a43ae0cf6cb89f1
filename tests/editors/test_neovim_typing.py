"""The plugin under a typist's hands. One Neovim of each version serves all of these tests."""

import subprocess

import pytest

from tests.editors.cases import (
    CALLER,
    CASES,
    GUARDED,
    HANDLED,
    MAIL,
    NEWSLETTER,
    SCRIPT,
    WALK,
    wait_until_indexed,
)
from tests.editors.neovim import VERSIONS, neovim
from tests.editors.rig import ScriptedServer, wait_for

pytestmark = pytest.mark.editor

AREA = ["area = width * height", "print(area)", "exit()"]


@pytest.fixture(scope="module", params=VERSIONS)
def session(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvim")
    server = ScriptedServer(folder, SCRIPT)
    with neovim(request.param, folder) as editor:
        editor.set_up_plugin(cmd=server.command)
        yield editor, server


@pytest.fixture
def server(session):
    return session[1]


@pytest.fixture
def editor(session):
    editor, server = session
    editor.command("%bwipeout! | messages clear")
    server.forget()
    yield editor
    assert "Error" not in editor.nvim.call("execute", "messages")


def suggest(editor, marked_text, typed="", file_name="t.py"):
    editor.open(file_name, marked_text)
    editor.press(typed)
    wait_for(editor.is_suggesting)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_ghost_text_is_what_tab_saves(editor, server, case):
    suggest(editor, case.before, case.typed, case.file_name)
    assert editor.screen() == case.saved.replace("\f", "^L").splitlines()
    assert editor.text() == case.before.replace("|", case.typed).replace("\r", "").rstrip("\n")
    editor.press("<Tab>")
    assert editor.saved() == case.saved
    (accepted,) = wait_for(lambda: server.params_of("workspace/executeCommand"))
    shown = server.params_of("textDocument/didShowCompletion")
    assert accepted["arguments"] in [each["item"]["command"]["arguments"] for each in shown]


@pytest.mark.parametrize("above", ["x = 1\n" * 50_000, "x " * 1_000_000], ids=["lines", "one_line"])
def test_a_big_file(editor, above):
    editor.nvim.command("set nowrap")
    suggest(editor, above + "|\n", "ret", "big.txt")
    editor.press("<Tab>")
    is_right = editor.saved() == above + "return\n"
    assert is_right


def test_the_tail_of_the_line_shows_after_the_last_line(editor):
    suggest(editor, "|  # tail\n", "area = ")
    assert editor.screen() == [*AREA[:2], "exit()  # tail"]


def test_tab_accepts_a_suggestion_that_starts_with_a_tab(editor):
    suggest(editor, "if bad {\n|\n}\n", file_name="t.go")
    assert editor.screen()[1] == " " * 8 + "return err"
    editor.press("<Tab>")
    assert editor.saved() == "if bad {\n\treturn err\n}\n"


@pytest.mark.parametrize(
    ("options", "step"), [("noet", "\t"), ("et sw=2", "  "), ("et sw=0", "   ")]
)
def test_the_buffers_indentation_reaches_the_engine(editor, options, step):
    editor.open(f"indent{len(step)}.txt", "if flat:|\n")
    editor.command(f"setlocal tabstop=3 {options}")
    editor.press("o")
    wait_for(editor.is_suggesting)
    editor.press("<Tab>")
    assert editor.saved() == f"if flat:\n{step}pass\n"


def test_typing_through_and_backspacing_ask_nothing(editor, server):
    suggest(editor, "|\n", "area = ")
    server.forget()
    for keys, text in [("wid", "area = wid"), ("<BS>", "area = wi")]:
        editor.press(keys)
        assert (editor.text(), editor.screen()) == (text, AREA)
    assert server.params_of("textDocument/inlineCompletion") == []


def test_a_quick_accept_leaves_no_letter(editor):
    suggest(editor, "|\n", "ret")
    editor.press("u<Tab>")
    assert editor.saved() == "return\n"


def test_a_contradicted_suggestion_is_not_accepted_in_the_same_burst(editor):
    suggest(editor, "|\n", "ret", "t.txt")
    editor.press("x<Tab>y")
    assert editor.screen() == ["retx    y"]
    assert editor.saved() == "retx\ty\n"


def test_a_late_answer_never_eats_typed_text(editor, server):
    editor.open("t.js", "|\n")
    editor.press("let t = to")
    wait_for(lambda: server.params_of("textDocument/inlineCompletion"))
    server.forget()
    editor.press("p")
    wait_for(server.has_answered)
    assert editor.screen() == ["let t = top"]


def test_an_edit_elsewhere_asks_again(editor, server):
    suggest(editor, "|\nreturn lo\n", "ret")
    server.forget()
    editor.nvim.current.buffer[1] = "return hi"
    wait_for(server.has_answered)


def test_accepting_by_word_and_line(editor, server):
    suggest(editor, "|\n", "area = ")
    steps = [
        ("<M-Right>", "area = width"),
        ("<M-Right>", "area = width *"),
        ("<M-Down>", AREA[0]),
        ("<M-Down>", "\n".join(AREA[:2])),
        ("<Tab>", "\n".join(AREA)),
    ]
    for key, text in steps:
        editor.press(key)
        assert (editor.text(), editor.screen()) == (text, AREA)
    wait_for(lambda: server.params_of("workspace/executeCommand"))
    partial = server.params_of("textDocument/didPartiallyAcceptCompletion")
    assert [each["acceptedLength"] for each in partial] == [5, 7, 14, 26]


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("設定を読む。次に保存する", "設定"),
        ("这是一个没有空格的句子", "这是一个"),
        ("🚀🌍", "🚀"),
        ("cafe\u0301s au lait", "cafe\u0301s"),
        ("\n    return x", "\n    return"),
        ("):\n    pass", "):"),
        ("  ", "  "),
    ],
)
def test_a_word_is_short_and_whole(editor, text, word):
    assert editor.lua("return require('midspan.pieces').word(...)", text) == word


def test_each_accept_is_one_undo_step(editor):
    suggest(editor, "|\n", "area = ")
    editor.press("<M-Right><Tab> # end<Esc>")
    for text in ("\n".join(AREA), "area = width", "area = ", ""):
        editor.press("u")
        assert editor.text() == text


def test_dot_repeats_what_was_accepted(editor):
    suggest(editor, "|\n\n", "ret")
    editor.press("<Tab> 1<Esc>j.")
    assert editor.text() == "return 1\nreturn 1"


def test_cycling_wraps_both_ways(editor):
    suggest(editor, "|\n", "colour = ")
    for key, shown in [("<M-]>", "green 2/3"), ("<M-[>", "red 1/3"), ("<M-[>", "blue 3/3")]:
        editor.press(key)
        wait_for(lambda: " ".join(editor.screen()[0].split()[2:]), shown)
    editor.press("<Tab>")
    assert editor.saved() == "colour = blue\n"


def test_dismiss_then_trigger(editor, server):
    suggest(editor, "|\n", "ret")
    editor.press("<C-]>")
    assert editor.screen() == ["ret"]
    editor.press("<M-\\>")
    wait_for(editor.screen, ["return"])
    assert server.params_of("textDocument/inlineCompletion")[-1]["context"]["triggerKind"] == 1


@pytest.mark.parametrize(("key", "then"), [("", "slow = 1"), ("x", "slow =x"), ("<Esc>", "slow =")])
def test_a_request_made_by_hand_shows_while_it_runs(editor, key, then):
    editor.open(f"slow{len(key)}.py", f"slow =|\n# {key}\n")
    editor.press("<M-\\>")
    wait_for(lambda: editor.screen()[0], "slow = midspan: thinking…")
    editor.press(key)
    wait_for(lambda: editor.screen()[0], then)


@pytest.mark.parametrize("key", ["<Esc>", "<C-c>", "<Left>"])
def test_leaving_erases_the_ghost_and_frees_tab(editor, key):
    suggest(editor, "|\n", "ret")
    editor.press(key)
    wait_for(editor.screen, ["ret"])
    assert editor.nvim.current.buffer.api.get_keymap("i") == []


def test_tab_keeps_the_users_own_mapping(editor):
    editor.open("t.py", "|\n")
    editor.lua("vim.keymap.set('i', '<Tab>', function() return '@' end, {expr=true, buffer=true})")
    editor.press("<Tab>ret")
    wait_for(editor.is_suggesting)
    editor.press("<Tab><Tab>")
    assert editor.saved() == "@return@\n"


def test_accept_works_in_an_expression_mapping(editor):
    suggest(editor, "|\n", "ret")
    editor.nvim.command("inoremap <buffer> <expr> <C-l> v:lua.require'midspan'.accept() ? '' : '!'")
    editor.press("<C-l><C-l>")
    assert editor.saved() == "return!\n"


def test_the_popup_menu_wins_once_an_entry_is_selected(editor):
    suggest(editor, "|\nretry retain\n", "ret")
    editor.nvim.command("setlocal completeopt=menu,noselect,noinsert")
    editor.press("<C-n>")
    assert editor.nvim.call("pumvisible")
    wait_for(lambda: editor.screen()[0], "return")
    editor.press("<Down>")
    wait_for(lambda: editor.screen()[0], "ret")
    editor.press("<Up>")
    wait_for(editor.is_suggesting)
    editor.press("<Tab>")
    assert not editor.nvim.call("pumvisible")
    assert editor.saved() == "return\nretry retain\n"


def test_a_secret_file_is_off_and_says_why(editor, server):
    editor.open(".env", "|\n")
    editor.press("TOKEN=<M-\\>")
    wait_for(editor.message, lambda text: "secret" in text.lower())
    assert (editor.screen(), editor.statusline()) == (["TOKEN="], "midspan: off")


def test_a_buffer_renamed_to_a_secret_goes_off(editor):
    suggest(editor, "|\n", "TOKEN=", "settings.txt")
    editor.command("file id_rsa")
    editor.press("A")
    wait_for(editor.statusline, "midspan: off")
    assert editor.screen() == ["TOKEN="]


def test_unnamed_buffers_do_not_mix(editor):
    for typed, screen in [("area = ", AREA), ("ret", ["return"])]:
        editor.command("enew | setfiletype python")
        editor.press("i" + typed)
        wait_for(editor.screen, screen)
    editor.command("bprevious")
    editor.press("A")
    wait_for(editor.screen, AREA)


def test_each_repository_is_a_root_of_the_one_server(editor, server):
    for name in ("api", "api-v2"):
        (editor.folder / name / ".git").mkdir(parents=True)
    (editor.folder / "api-v2/.midspanignore").write_text("t.py\n")
    suggest(editor, "|\n", "ret", "api/t.py")
    editor.open("api-v2/t.py", "ret|\n")
    wait_for(editor.statusline, "midspan: off")
    assert editor.lua("return #vim.lsp.get_clients()") == 1


def test_toggle(editor):
    editor.open("t.py", "ret|\n")
    editor.command("Midspan toggle")
    editor.press("A")
    wait_for(editor.statusline, "midspan: off")
    assert editor.screen() == ["ret"]
    editor.command("Midspan toggle")
    editor.press("A")
    wait_for(editor.screen, ["return"])
    wait_for(editor.statusline, lambda text: text.endswith(" ms"))


def test_the_last_prompt_opens_in_a_window(editor):
    suggest(editor, "landmark = 1\n|\n", "ret")
    editor.command("Midspan prompt")
    wait_for(lambda: editor.nvim.current.buffer.options["buftype"], "nofile")
    assert "landmark = 1" in editor.text()


@pytest.mark.parametrize("leave", ["<Esc>", ""], ids=["normal", "insert"])
def test_one_key_finishes_a_rename(editor, leave):
    text = WALK % ("    pass\n" * 60)
    editor.open("walk.py", text)
    editor.press(f"<Esc>lcwnode{leave}")
    wait_for(lambda: editor.screen()[2], "    while currentnode is not None: <Tab>")
    for uses_left in (3, 2, 1, 0):
        wait_for(lambda: editor.lua("return require('midspan').edit_visible()"))
        if not uses_left:
            assert "<Tab> next edit ↓ line 66" in editor.screen()[4]
        editor.press("<Tab><Tab>")
        wait_for(lambda: editor.text().count("current"), uses_left)
    assert editor.saved() == text.replace("|", "").replace("current", "node")
    editor.press("u")
    wait_for(lambda: editor.text().count("current"), 1)


def test_the_key_leads_to_a_call_that_needs_a_value(editor):
    editor.open("caller.py", CALLER)
    editor.press(", uid")
    wait_for(lambda: editor.lua("return require('midspan').edit_visible()"))
    editor.press("<Tab>, 7")
    assert editor.saved() == CALLER.replace("|", ", uid").replace("4", "4, 7")


def test_one_key_mends_three_calls_and_opens_the_file_of_the_last(editor, server):
    (closed := editor.folder / "post/newsletter.py").parent.mkdir()
    subprocess.run(["git", "init", "-q", closed.parent], check=True)
    closed.write_text(NEWSLETTER % "")
    editor.open("post/mail.py", MAIL % ("", ""))
    wait_until_indexed(editor.folder, closed)
    editor.press(", user")
    wait_for(lambda: editor.screen()[4], '    deliver("hello", user) <Tab>')
    editor.press("<Tab><Tab>")
    wait_for(lambda: editor.screen()[6:8], ['        "bye", <Tab>', "        user,"])
    editor.press("<Tab><Tab>")
    wait_for(lambda: "<Tab> next edit in newsletter.py:4" in editor.screen()[6])
    assert editor.text() + "\n" == MAIL.replace("|", ", user") % (", user", "\n        user,")
    editor.press("<Tab>")
    wait_for(lambda: editor.screen()[3], '    deliver("news", user) <Tab>')
    editor.press("<Tab>")
    wait_for(lambda: editor.text() + "\n", NEWSLETTER % ", user")
    assert closed.read_text() == NEWSLETTER % ""


def test_a_block_is_drawn_and_made_as_one_undo_step(editor):
    editor.open("guarded.py", GUARDED)
    editor.press(":")
    wait_for(lambda: [row.removesuffix(" <Tab>") for row in editor.screen()], HANDLED.splitlines())
    editor.press("<Tab><Tab>")
    wait_for(lambda: editor.text() + "\n", HANDLED)
    editor.command("undo")
    assert editor.saved() == GUARDED.replace("|", ":")


def test_escape_refuses_an_edit_and_gives_the_keys_back(editor, server):
    editor.open("refused.py", WALK % "")
    editor.press("<Esc>lcwnode<Esc>")
    wait_for(lambda: "currentnode is" in editor.screen()[2])
    editor.press("<Esc>")
    wait_for(lambda: server.params_of("midspan/editDismissed"))
    assert editor.nvim.call("maparg", "<Tab>", "n") == ""
    editor.lua("require('midspan').trigger_edit()")
    wait_for(lambda: "currentnode.value" in editor.screen()[3])
