"""The extension in one session of real VS Code, with the editor's default settings.

Each test leaves a screenshot in pytest's temporary folder, under `vscode0/screenshots`.
"""

import re
import sys

import pytest

from tests.editors.cases import (
    ARM_TEXTS,
    ARMS,
    CALLER,
    CASES,
    GUARDED,
    HANDLED,
    MAIL,
    NEWSLETTER,
    REAL_HOLE,
    SCRIPT,
    WALK,
    wait_until_indexed,
)
from tests.editors.rig import (
    MODEL_PATIENCE_S,
    REAL_SERVER,
    ScriptedServer,
    wait_for,
    write_server_wheel,
)
from tests.editors.vscode import vscode, write_json

pytestmark = pytest.mark.editor

AREA = "area = width * height\nprint(area)\nexit()"


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vscode")
    server = ScriptedServer(folder, SCRIPT)
    with vscode(folder, server.command) as editor:
        type_until_asked(editor, server, "first.txt")
        yield editor, server


@pytest.fixture
def server(session):
    return session[1]


@pytest.fixture
def editor(session, request):
    editor, server = session
    server.forget()
    yield editor
    editor.screenshot(request.node.name)
    editor.press("Escape", "Escape")


@pytest.fixture
def other_server(editor, server):
    """Switches the server's command, and back afterwards."""
    yield lambda command: editor.configure(server_command=command)
    server.forget()
    editor.configure(server_command=server.command)
    wait_for(lambda: server.params_of("initialized"))


def type_until_asked(editor, server, file_name):
    """A VS Code that has just started asks for no suggestions until it has been idle."""

    def type_and_read():
        editor.type(" ")
        editor.page.wait_for_timeout(500)
        return server.has_answered()

    editor.open(file_name, "|")
    wait_for(type_and_read)


def suggest(editor, file_name, marked_text, typed, screen):
    editor.open(file_name, marked_text)
    editor.type(typed)
    wait_for(editor.screen, screen)
    editor.close_popup()
    wait_for(editor.screen, screen)


def last_settings(server):
    sent = server.params_of("workspace/didChangeConfiguration")
    return sent[-1]["settings"]["midspan"] if sent else None


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_ghost_text_is_what_tab_saves(editor, server, case):
    screen = case.saved.replace("\r", "").replace("\f", "␌").rstrip()
    suggest(editor, case.file_name, case.before, case.typed, screen)
    assert editor.has_ghost()
    editor.screenshot(f"{case.name}_ghost")
    editor.press("Tab")
    editor.expect_saved(case.saved)
    (accepted,) = wait_for(lambda: server.params_of("workspace/executeCommand"))
    shown = server.params_of("textDocument/didShowCompletion")
    assert accepted["arguments"] in [each["item"]["command"]["arguments"] for each in shown]
    assert re.fullmatch(r"midspan: \d+ ms", editor.status())


@pytest.fixture
def arena(editor, server):
    def switch(mode):
        def write_and_read():
            # A VS Code that has just started is not yet watching the file.
            # The pair is read from decorations, and a next edit would add its own.
            editor.configure(server_command=server.command, arena=mode, arms=ARMS, next_edits=False)
            editor.page.wait_for_timeout(1000)
            return (last_settings(server) or {}).get("arena")

        wait_for(write_and_read, mode)
        type_until_asked(editor, server, f"before_{mode}.txt")

    yield switch
    editor.configure(server_command=server.command)
    wait_for(lambda: last_settings(server), {})


def test_the_arenas_pair_mode(editor, server, arena):
    arena("pair")
    for slot, key in enumerate(["Tab", "Shift+Tab", "Escape"]):
        editor.open(f"pair{slot}.txt", "bug =|\r\nthe next line\r\n")
        editor.type(" ")
        texts = wait_for(editor.stacked_texts, lambda texts: len(texts) == 2)
        editor.screenshot("pair")
        assert not editor.has_ghost()
        arms = sorted(ARM_TEXTS, key=lambda arm: texts.index(ARM_TEXTS[arm]))
        editor.press(key)
        wait_for(editor.stacked_texts, [])
        if key != "Escape":
            editor.page.get_by_text(f"you chose {arms[slot]} over {arms[1 - slot]}").wait_for()
            wait_for(lambda: len(server.arena_events("vote")), slot + 1)
            vote = server.arena_events("vote")[-1]
            assert [vote["top"], vote["bottom"], vote["slot"]] == [*arms, slot]
        editor.type(";")
        editor.expect_saved(f"bug = {[*texts, ''][slot]};\r\nthe next line\r\n")
    assert len(server.arena_events("vote")) == 2


def test_the_arenas_blind_mode(editor, server, arena):
    arena("blind")
    editor.open("blind.txt", "bug =|\n")
    editor.type(" ")
    wait_for(editor.has_ghost)
    editor.press("Tab")
    [accepted] = wait_for(
        lambda: [each for each in server.arena_events("accepted") if each["mode"] == "blind"]
    )
    editor.expect_saved(f"bug = {ARM_TEXTS[accepted['arm']]}\n")
    assert accepted["id"] in [each["id"] for each in server.arena_events("shown")]


def test_inside_an_auto_closed_bracket(editor):
    # VS Code loads a language's brackets some time after its first file opens.
    editor.open("first.py", "|\n")
    wait_for(lambda: editor.type("(") or editor.screen().endswith(")"))
    suggest(editor, "bracket.py", "|\n", "print(", "print(len(xs))")
    editor.press("Tab")
    editor.expect_saved("print(len(xs))\n")


def test_beside_the_popup_tab_takes_ghost_text_until_an_entry_is_chosen(editor):
    text = "nettle = netting\n"
    focused = editor.page.locator(".suggest-widget .monaco-list-row.focused .label-name")

    def show_both(file_name):
        editor.open(file_name, f"{text}ne|\n")
        editor.press("Control+Space")
        wait_for(editor.has_popup)
        editor.type("t")
        wait_for(editor.screen, f"{text}net_due + 1")
        assert editor.has_popup()

    # This comes first, or the other file's change would be offered here as a next edit.
    show_both("arrow.go")
    first = focused.inner_text()
    editor.press("ArrowDown")
    wait_for(editor.has_ghost, False)
    chosen = wait_for(focused.inner_text, lambda entry: entry != first)
    editor.press("Tab")
    editor.expect_saved(f"{text}{chosen}\n")

    show_both("tab.go")
    editor.press("Tab")
    editor.expect_saved(f"{text}net_due + 1\n")


def test_the_suggestion_continues_the_popups_entry(editor):
    # Typed quickly, the half word itself may head VS Code's list, which lags behind the keys.
    editor.open("popup.txt", "shipping_cost\nshi|\n")
    editor.press("Control+Space")
    wait_for(editor.has_popup)
    wait_for(editor.screen, "shipping_cost\nshipping_cost * 2")
    editor.press("Tab")
    wait_for(editor.has_popup, False)
    wait_for(editor.has_ghost)
    editor.press("Tab")
    editor.expect_saved("shipping_cost\nshipping_cost * 2\n")


def test_the_suggestion_outlasts_the_popup(editor):
    screen = "net_due\nnet_due + 1"
    suggest(editor, "outlasts.txt", "net_due\n|\n", "net", screen)
    editor.press("Control+Space")
    wait_for(editor.has_popup)
    editor.close_popup()
    wait_for(editor.screen, screen)
    editor.press("Tab")
    editor.expect_saved(f"{screen}\n")


def test_tab_accepts_a_suggestion_that_starts_with_a_tab(editor):
    editor.open("indent.go", "if bad {\n|\n}\n")
    editor.press("Alt+\\")
    wait_for(editor.has_ghost)
    editor.press("Tab")
    editor.expect_saved("if bad {\n\treturn err\n}\n")


def test_the_editors_indentation_reaches_the_engine(editor, server):
    # VS Code's own default for YAML is two spaces, where the server's is four.
    editor.open("indent.yaml", "if flat:\n|\n")
    wait_for(lambda: server.params_of("textDocument/didOpen"))
    editor.press("Alt+\\")
    wait_for(editor.has_ghost)
    editor.press("Tab")
    editor.expect_saved("if flat:\n  pass\n")


def test_a_quick_accept_leaves_no_letter(editor):
    suggest(editor, "quick.txt", "|\n", "ret", "return")
    editor.press("u", "Tab")
    editor.expect_saved("return\n")


def test_a_late_answer_never_eats_typed_text(editor, server):
    editor.open("late.txt", "|\n")
    editor.type("let t = to")
    editor.page.wait_for_timeout(300)
    server.forget()
    editor.type("p")
    wait_for(server.has_answered)
    assert editor.screen() == "let t = top"


def test_a_request_made_by_hand_shows_while_it_runs(editor):
    editor.open("by_hand.txt", "slow =|\n")
    editor.press("Alt+\\")
    wait_for(editor.status, "midspan: thinking")
    wait_for(editor.screen, "slow = 1")
    wait_for(editor.status, lambda text: text.endswith(" ms"))


def test_accepting_by_word_and_line(editor, server):
    suggest(editor, "parts.py", "|\n", "area = ", AREA)
    for key, saved in [
        ("Control+ArrowRight", "area = width\n"),
        ("Control+ArrowDown", "area = width * height\n\n"),
    ]:
        editor.press(key)
        editor.expect_saved(saved)
        wait_for(editor.screen, AREA)
    partial = server.params_of("textDocument/didPartiallyAcceptCompletion")
    taken = [each["item"]["insertText"][: each["acceptedLength"]] for each in partial]
    assert taken[0] == "width"
    assert taken[1].endswith("* height\n")


def test_a_japanese_word_is_short(editor):
    suggest(editor, "japanese.py", "# 注:|\n", " ", "# 注: 設定を読む。次に保存する")
    for saved in ("# 注: 設定\n", "# 注: 設定を\n"):
        editor.press("Control+ArrowRight")
        editor.expect_saved(saved)
        wait_for(editor.has_ghost)


def test_cycling_and_dismissing(editor):
    suggest(editor, "cycle.txt", "|\n", "colour = ", "colour = red")
    editor.press("Alt+]")
    wait_for(editor.screen, "colour = green")
    editor.press("Escape")
    wait_for(editor.screen, "colour =")


def test_a_dismissed_suggestion_stays_away_when_the_popup_asks_again(editor, server):
    suggest(editor, "again.txt", "net_due\n|\n", "net", "net_due\nnet_due + 1")
    editor.press("Escape")
    wait_for(editor.has_ghost, False)
    server.forget()
    editor.press("Control+Space")
    wait_for(server.has_answered)
    editor.page.wait_for_timeout(1000)
    assert editor.screen() == "net_due\nnet"


def test_a_dismissed_suggestion_stays_away_when_a_model_has_loaded(editor, server):
    def has_loaded():
        states = [status["state"] for status in server.params_of("didChangeStatus")]
        return "loading" in states and states[-1] == "ready"

    suggest(editor, "dismissed.txt", "|\n", "colour = ", "colour = red")
    editor.press("Escape")
    wait_for(editor.screen, "colour =")
    server.forget()
    editor.run("midspan: Restart Server")
    wait_for(has_loaded)
    editor.page.wait_for_timeout(2000)
    assert editor.screen() == "colour ="

    editor.press("Alt+\\")
    wait_for(editor.screen, "colour = red")


def test_an_untitled_file(editor):
    editor.press("Control+Alt+n")
    editor.page.locator(".monaco-editor.focused[data-uri^=untitled]").wait_for()
    editor.type("area = ")

    # VS Code sets up a new editor's inline suggestions only once it is idle.
    def retype_and_read():
        editor.press("Backspace", "Space")
        editor.page.wait_for_timeout(1000)
        return editor.screen()

    wait_for(retype_and_read, AREA)


def test_a_notebook_cell_sees_the_cells_above(editor):
    cells = [
        {"cell_type": "code", "metadata": {}, "outputs": [], "source": [source]}
        for source in ("tax_pct = 19", "rate =")
    ]
    metadata = {"language_info": {"name": "python"}}
    path = editor.workspace / "tax.ipynb"
    write_json(path, {"nbformat": 4, "nbformat_minor": 2, "metadata": metadata, "cells": cells})
    editor.pick(str(path), path.name)
    editor.page.locator(".cell-editor-part .view-line", has_text="rate").click()
    editor.press("End", "Space")
    wait_for(editor.screen, "rate = tax_pct / 100")
    editor.run("midspan: Show Last Prompt")
    wait_for(editor.screen, lambda text: re.fullmatch(r"tax_pct = 19\s+rate = <\|cursor\|>", text))


def test_a_secret_file_is_off_and_says_why(editor):
    editor.open(".env", "|\n")
    editor.type("TOKEN=")
    wait_for(editor.status, "midspan: off")
    editor.run("midspan: Why Was There No Suggestion?")
    editor.notification("secret")
    assert editor.screen() == "TOKEN="


def test_toggle(editor, server):
    editor.open("toggle.txt", "|\n")
    editor.run("midspan: Turn On or Off")
    wait_for(editor.status, "midspan: off")
    assert last_settings(server) == {"enabled": False}
    editor.run("midspan: Turn On or Off")
    wait_for(lambda: last_settings(server), {"enabled": True})
    editor.type("area = ")
    wait_for(editor.screen, AREA)


def test_a_workspace_may_tune_but_not_name_a_program_or_expose_files(editor, server):
    editor.configure(server_command=server.command, exclude=["mine"])
    wait_for(lambda: last_settings(server), lambda sent: sent and "exclude" in sent)
    theirs = {"server_command": ["false"], "model": "x/y", "exclude": ["theirs"], "debounce_ms": 1}
    settings_file = editor.workspace / ".vscode/settings.json"
    write_json(settings_file, {f"midspan.{name}": value for name, value in theirs.items()})
    wait_for(lambda: last_settings(server), lambda sent: "debounce_ms" in sent)
    sent = last_settings(server)
    assert (sent["exclude"], "model" in sent) == (["theirs", "mine"], False)
    assert server.params_of("shutdown") == []
    settings_file.unlink()


def test_a_wrong_setting_is_named_as_plain_text(editor, server):
    editor.configure(server_command=server.command, languages={"c": {"[x](command:y)": 1}})
    assert editor.notification("command:y").locator("a[href^=command]").count() == 0
    editor.configure(server_command=server.command)


def test_a_killed_server_comes_back_and_restart_ends_the_old_one(editor, server):
    server.process().kill()
    wait_for(lambda: server.params_of("initialized"))
    old = server.process()
    editor.run("midspan: Restart Server")
    wait_for(lambda: len(server.params_of("initialized")), 2)
    wait_for(old.is_running, False)
    suggest(editor, "restarted.txt", "|\n", "area = ", AREA)


def test_a_server_that_keeps_exiting_is_given_up(editor, other_server, tmp_path):
    starts = tmp_path / "starts"
    other_server([sys.executable, "-c", f"open({str(starts)!r}, 'a').write('x'); exit(3)"])
    editor.notification("keeps exiting")
    assert (editor.status(), starts.read_text()) == ("midspan: error", "xxxxx")


def test_a_missing_server_is_installed_but_never_by_name(editor, server, other_server, tmp_path):
    editor.run("Notifications: Clear All Notifications")
    other_server([])
    editor.notification("was not found").get_by_role("button", name="Install").click()
    source = editor.page.locator(".quick-input-box input")
    source.fill("midspan")
    editor.page.get_by_text("midspan is not on PyPI").first.wait_for()
    source.fill(str(write_server_wheel(tmp_path, server.command)))
    editor.press("Enter")
    wait_for(lambda: server.params_of("initialized"), patience_s=240)
    suggest(editor, "installed.txt", "|\n", "area = ", AREA)
    editor.run("midspan: Run Doctor")
    editor.page.locator(".panel .view-line", has_text=re.compile(r"ran\sdoctor")).wait_for()
    editor.run("View: Toggle Panel Visibility")


def test_the_key_leads_to_a_call_that_needs_a_value(editor):
    """It comes before the tests that leave renames unfinished, whose offers would go first."""
    editor.open("caller.py", CALLER)
    editor.type(", uid")
    wait_for(editor.stacked_texts, ["Tab"])
    editor.press("Tab")
    wait_for(editor.stacked_texts, [])
    editor.type(", 7")
    editor.expect_saved(CALLER.replace("|", ", uid").replace("4", "4, 7"))


def test_one_key_mends_three_calls_and_opens_the_file_of_the_last(editor):
    (closed := editor.workspace / "newsletter.py").write_text(NEWSLETTER % "")
    editor.open("mail.py", MAIL % ("", ""))
    wait_until_indexed(editor.folder, closed)
    editor.type(", user")
    editor.close_popup()
    for added in (", user", " ⏎ user,"):
        wait_for(lambda: sorted(editor.stacked_texts()), [added, "Tab"])
        editor.press("Tab", "Tab")
    wait_for(editor.stacked_texts, ["Tab: next edit in newsletter.py:4"])
    assert editor.screen() + "\n" == MAIL.replace("|", ", user") % (", user", "\n        user,")
    editor.press("Tab")
    wait_for(lambda: sorted(editor.stacked_texts()), [", user", "Tab"])
    editor.press("Tab")
    wait_for(lambda: editor.screen() + "\n", NEWSLETTER % ", user")
    assert closed.read_text() == NEWSLETTER % ""


def test_a_block_is_drawn_and_made_as_one_undo_step(editor):
    editor.open("guarded.py", GUARDED)
    editor.type(":")
    wait_for(lambda: any("except Exception:" in text for text in editor.stacked_texts()))
    editor.screenshot("block")
    editor.press("Tab", "Tab")
    editor.expect_saved(HANDLED)
    editor.press("Control+z")
    editor.expect_saved(GUARDED.replace("|", ":"))


def test_one_key_finishes_a_rename(editor, server):
    text = WALK % ("    pass\n" * 60)
    editor.open("walk.py", text)
    editor.press("Control+Delete")
    editor.type("node")
    editor.close_popup()
    wait_for(lambda: sorted(editor.stacked_texts()), ["Tab", "node"])
    editor.screenshot("next_edit")
    for hint in ("Tab", "Tab", "Tab", "Tab: next edit ↓ line 66"):
        wait_for(lambda hint=hint: hint in editor.stacked_texts())
        changes = len(server.params_of("textDocument/didChange"))
        editor.press("Tab", "Tab")
        wait_for(lambda: len(server.params_of("textDocument/didChange")), changes + 1)
    renamed = text.replace("|", "").replace("current", "node")
    editor.expect_saved(renamed)
    editor.press("Control+z")
    editor.expect_saved(renamed.replace("return node", "return current"))


def test_tab_takes_the_edit_that_is_drawn_while_the_popup_is_open(editor):
    text = f"# nodes\n{WALK % ''}"
    editor.open("popup_walk.py", text)
    editor.press("Control+Delete")
    editor.type("node")
    editor.press("Control+Space")
    wait_for(editor.has_popup)
    wait_for(lambda: sorted(editor.stacked_texts()), ["Tab", "node"])
    editor.press("Tab", "Tab")
    editor.expect_saved(text.replace("|", "").replace("current", "node", 2))
    assert not editor.has_popup()


def test_an_edit_waits_behind_ghost_text(editor):
    editor.open("behind.py", "def f():\n    |size = 1\n    print(size)\n    ret\n")
    editor.press("Control+Delete")
    editor.type("area")
    editor.close_popup()
    editor.press("ArrowDown", "ArrowDown", "End", "Alt+\\")
    wait_for(editor.has_ghost)
    wait_for(editor.stacked_texts, [])
    editor.press("Escape")
    wait_for(lambda: sorted(editor.stacked_texts()), ["Tab", "area"])


def test_a_user_who_has_switched_the_popup_off_can_keep_it_so(editor, server):
    """It comes after the popup's other tests, since it changes the user's settings for good."""
    settings = {"midspan.server_command": server.command, "editor.quickSuggestions": False}
    write_json(editor.folder / "code/Machine/settings.json", settings)
    editor.notification("quickSuggestions").get_by_role("button", name="Use Mine").click()
    files = [editor.folder / f"code/{level}/settings.json" for level in ("User", "Machine")]
    wait_for(lambda: any("[csharp]" in file.read_text(encoding="utf-8") for file in files))
    editor.open("quiet.go", "shipping_cost\n|\n")
    editor.type("shi")
    editor.page.wait_for_timeout(2000)
    assert not editor.has_popup()


@pytest.mark.weights
def test_real_weights(editor, server, other_server):
    scripted = server.process()
    other_server(REAL_SERVER)
    wait_for(scripted.is_running, False)
    editor.run("Notifications: Clear All Notifications")
    editor.press("Control+b")
    editor.page.set_viewport_size({"width": 760, "height": 290})
    editor.open(REAL_HOLE.file_name, REAL_HOLE.before)
    editor.type(REAL_HOLE.typed)
    wait_for(editor.screen, REAL_HOLE.saved.rstrip(), MODEL_PATIENCE_S)
    editor.screenshot("real_ghost")
    editor.press("Tab")
    editor.expect_saved(REAL_HOLE.saved)
