"""Code from other files: through the real server, and its real indexing process."""

import json
import shutil
import sys
import time
from functools import partial

import apsw
import psutil
import pytest

from midspan.core.languages import file_name_for
from midspan.core.settings import load_settings
from tests.core.made_up_credentials import leaked, made_up_credentials
from tests.lsp.editor import INVOKED, eventually
from tests.serve.fake_server import fake_server, saying

SCRIPT = [{"after": "", "text": "x"}]
REMOTE_ARM = {"arena": "blind", "arms": {"a": {}, "b": {"url": "http://far", "api": "openai"}}}


def hints_for(editor, buffer):
    """Typing the same key again makes a new question."""
    buffer.replace_suffix(buffer.after + " ")
    buffer.items(INVOKED)
    return editor.calls("invoked")[-1]["hints"]


def names_for(editor, buffer):
    return {name for name, _ in hints_for(editor, buffer)["names"]}


def test_the_index_follows_buffers_the_disk_and_the_rules(start, tmp_path):
    editor = start(*SCRIPT)
    (editor.root / "lib").mkdir()
    (editor.root / "lib" / "stock.py").write_text("def invoice_canary(): ...\n")
    billing = editor.open("billing.py", "def invoice_total|(): ...")
    buffer = editor.open("main.py", "inv|")
    eventually(lambda: names_for(editor, buffer) == {"invoice_canary", "invoice_total"})

    billing.type("s")
    billing.items()
    (editor.root / "new.py").write_text("invoice_date = 1\n")
    eventually(lambda: names_for(editor, buffer) > {"invoice_totals", "invoice_date"})

    revision = hints_for(editor, buffer)["revision"]
    assert is_indexed(tmp_path, b"invoice_canary") and not is_indexed(tmp_path, b"invoice_total")
    assert {path.stat().st_mode & 0o077 for path in (tmp_path / "cache").rglob("index/**/*")} == {0}
    (editor.root / "lib" / ".midspanignore").write_text("stock.py")
    assert "canary" not in json.dumps(hints_for(editor, buffer))
    assert hints_for(editor, buffer)["revision"] != revision
    eventually(lambda: not is_indexed(tmp_path, b"invoice_canary"))

    [indexer] = psutil.Process(editor.process.pid).children()
    editor.process.kill()
    eventually(lambda: not indexer.is_running() or indexer.status() == psutil.STATUS_ZOMBIE)


def test_windows_share_the_index_but_not_their_buffers_and_mend_it_when_damaged(start, tmp_path):
    first = start(*SCRIPT)
    (first.root / "stock.py").write_text("invoice_saved = 1\n")
    first.open("stock.py", "invoice_unsaved = 1|")
    buffer = first.open("main.py", "inv|")
    eventually(lambda: names_for(first, buffer) == {"invoice_unsaved"})
    second = start(*SCRIPT)
    buffer = second.open("main.py", "inv|")
    eventually(lambda: names_for(second, buffer) == {"invoice_saved"})
    [database] = (tmp_path / "cache").rglob("index.sqlite")
    assert not is_indexed(tmp_path, b"unsaved")

    # Only a search reads the words, so the indexing process cannot notice this by itself.
    apsw.Connection(str(database)).execute("DROP TABLE words")
    eventually(lambda: hints_for(second, buffer) and not database.exists())
    eventually(lambda: names_for(second, buffer) == {"invoice_saved"})


def test_suggestions_need_no_index(start, tmp_path):
    editor = start(*SCRIPT)
    buffer = editor.open("main.py", "inv|")
    [indexer] = eventually(psutil.Process(editor.process.pid).children)
    indexer.kill()
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)
    assert buffer.ghost(INVOKED) == "x"


def test_only_a_rest_brings_the_context(editor):
    editor.configure()
    editor.open("prices.py", "def net_price(gross): ...|")
    buffer = editor.open("till.py", "net_price(|")
    eventually(lambda: hints_for(editor, buffer)["passages"])
    buffer.items()
    [context] = eventually(
        lambda: [c["hints"]["context"] for c in editor.calls("prepare") if c["hints"]["context"]]
    )
    assert context == [{"name": "prices.py", "text": "def net_price(gross): ...\n"}]
    assert hints_for(editor, buffer)["context"] is None


def test_the_very_next_key_disowns_a_context_whose_source_became_private(editor):
    editor.configure()
    editor.open("rates/vat.go", "package rates\nvar Canary = 1|", "go").items()
    buffer = editor.open("till.go", "|", "go")
    buffer.items()
    eventually(lambda: "Canary" in json.dumps(editor.calls("prepare")))
    revision = hints_for(editor, buffer)["revision"]
    (editor.root / "rates").mkdir()
    (editor.root / "rates" / ".midspanignore").write_text("vat.go")
    assert hints_for(editor, buffer)["revision"] != revision


def test_keys_leave_the_indexs_changes_to_idle_time_but_never_a_new_rule(start):
    editor = start(*SCRIPT)
    (editor.root / "stock.py").write_text("invoice_canary = 1\n")
    buffer = editor.open("main.py", "inv|")
    eventually(lambda: names_for(editor, buffer) == {"invoice_canary"})

    def names_for_key():
        buffer.replace_suffix(buffer.after + " ")
        buffer.items()
        asked = [one for one in editor.calls("automatic") if one["prefix"] == "inv"]
        return {name for name, _ in asked[-1]["hints"]["names"]}

    (editor.root / "new.py").write_text("invoice_date = 1\n")
    eventually(lambda: time.sleep(0.2) or "invoice_date" in names_for_key())
    (editor.root / ".midspanignore").write_text("stock.py")
    assert names_for_key() == {"invoice_date"}


def is_indexed(tmp_path, marker):
    files = (tmp_path / "cache").rglob("index.sqlite*")
    return any(marker in path.read_bytes() for path in files)


def test_a_file_that_the_editor_calls_secret_leaves_the_index(start, tmp_path):
    editor = start(*SCRIPT)
    (editor.root / "vars.sh").write_text("token_canary=1\n")
    buffer = editor.open("main.sh", "echo $tok|", "shellscript")
    eventually(lambda: "token_canary" in names_for(editor, buffer))
    editor.open("vars.sh", "token_canary=1\n|", "dotenv")
    assert "canary" not in json.dumps(hints_for(editor, buffer))
    eventually(lambda: not is_indexed(tmp_path, b"token_canary"))


def test_a_file_that_moves_to_a_private_folder_leaves_the_context_and_the_index(start, tmp_path):
    editor = start(*SCRIPT)
    editor.configure(context_tokens=200, prefetch=False, exclude=["customer/"])
    (editor.root / "rates.py").write_text("def vat_for(canary): ...\n")
    buffer = editor.open("main.py", "rate = vat_for(|")
    eventually(lambda: snippets_for(editor, buffer))
    revision = hints_for(editor, buffer)["revision"]
    (editor.root / "customer").mkdir()
    (editor.root / "rates.py").rename(editor.root / "customer" / "rates.py")
    hints = hints_for(editor, buffer)
    assert hints["revision"] != revision and "canary" not in json.dumps(hints)
    assert snippets_for(editor, buffer) == {}
    eventually(lambda: not is_indexed(tmp_path, b"canary"))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("local/settings.py", "canary = 1|"),
        ("vendor/library.py", "canary = 1|"),
        ("keys.py", f'KEY = """-----BEGIN RSA PRIVATE KEY-----\n{"A" * 64}"""\ncanary = 1|'),
    ],
    ids=["ignored", "vendored", "holding a key"],
)
def test_opening_a_file_does_not_bring_in_what_the_index_leaves_out(editor, name, text):
    editor.configure(context_tokens=200, prefetch=False)
    (editor.root / ".gitignore").write_text("local/\n")
    editor.open(name, text).items()
    editor.open("plain.py", "canal = 1|").items()
    buffer = editor.open("main.py", "cana|")
    eventually(lambda: "canal" in names_for(editor, buffer) and snippets_for(editor, buffer))
    assert "canary" not in json.dumps([hints_for(editor, buffer), snippets_for(editor, buffer)])


def test_switched_off_it_sends_nothing_and_ends_its_process(start):
    editor = start(*SCRIPT)
    buffer = editor.open("main.py", "inv|")
    children = psutil.Process(editor.process.pid).children
    eventually(children)
    (editor.root / ".midspan.toml").write_text("project = false")
    assert hints_for(editor, buffer) is None
    eventually(lambda: not children())


def test_a_server_gets_no_other_files_code_until_the_user_says_so(editor):
    editor.open("rates.py", "def rate_of_canary(): ...|")
    buffer = editor.open("quote.py", "rate_o|")
    editor.configure(engine="http://far", send_project=True)
    eventually(lambda: "rate_of_canary" in names_for(editor, buffer))
    editor.configure(engine="http://far")
    assert "canary" not in json.dumps(hints_for(editor, buffer))


@pytest.mark.parametrize("remote", [{"engine": "ollama"}, {"engine": "https://far"}, REMOTE_ARM])
def test_a_workspace_cannot_send_other_files_to_a_server(tmp_path, remote):
    wishes = "send_project = true\ncontext_tokens = 900\n[languages.go]\ncontext_tokens = 900"
    (tmp_path / ".midspan.toml").write_text(wishes)
    settings, _ = load_settings(tmp_path, remote)
    assert not settings.sends_project
    assert settings.context_tokens == settings.for_language("go").context_tokens == 0
    assert load_settings(tmp_path, {**remote, "context_tokens": 50})[0].context_tokens == 50
    local, _ = load_settings(tmp_path, {"engine": "shared"})
    assert local.sends_project and local.context_tokens == 900


def snippets_for(editor, buffer):
    buffer.items(INVOKED)
    return {each["name"]: each["text"] for each in editor.calls("invoked")[-1]["snippets"]}


def test_a_keystroke_has_no_snippets_by_default(editor):
    editor.open("prices.py", "def net_price(gross): ...|")
    buffer = editor.open("shop.py", "net_price(|")
    buffer.items()
    eventually(lambda: editor.calls("prepare"))
    assert snippets_for(editor, buffer) == {}


def test_definitions_come_from_files_on_disk_until_they_are_ignored(start):
    editor = start(*SCRIPT)
    editor.configure(context_tokens=200, prefetch=False)
    for folder in ("lib", "build"):
        (editor.root / folder).mkdir()
        # The passage equals the signature, as a search during indexing may find only the latter.
        (editor.root / folder / "taxes.py").write_text(f"def vat_for({folder}_country):\n")
    (editor.root / ".gitignore").write_text("build/\n")
    buffer = editor.open("main.py", "from lib.taxes import vat_for\nrate = vat_for(|")
    snippets = eventually(lambda: snippets_for(editor, buffer))
    assert snippets == {"lib/taxes.py": "def vat_for(lib_country):\n"}
    (editor.root / "lib" / ".midspanignore").write_text("taxes.py")
    assert snippets_for(editor, buffer) == {}


def test_an_edit_in_another_file_brings_a_new_answer(editor):
    editor.configure(context_tokens=200, prefetch=False)
    other = editor.open("limits.go", "package p\nconst MaxRows = 1|", "go")
    buffer = editor.open("main.go", "package p\nvar n = MaxRows + |", "go")
    eventually(lambda: snippets_for(editor, buffer))
    other.type("7")
    eventually(lambda: "MaxRows = 17" in snippets_for(editor, buffer).get("limits.go", ""))


def test_no_credential_of_another_file_reaches_a_server(launch, tmp_path):
    planted = made_up_credentials()
    in_python = [one for one in planted if one.kind != "private key" and one.language == "python"]
    command = [sys.executable, "-P", "-c", "from midspan.cli.main import main; main()", "lsp"]
    editor = launch(env={"XDG_CACHE_HOME": tmp_path / "cache"}, command=command)
    for number, one in enumerate(planted):
        name = f"{number}{file_name_for(one.language)}"
        (editor.root / name).write_text(f"{one.text}\nsaved_line = client.connect(url)\n")
    with fake_server(saying("1")) as server:
        editor.initialize({"engine": f"openai+{server.url}", "context_tokens": 2000})

        def is_sent(text):
            buffer.replace_suffix(buffer.after + " ")
            buffer.items(INVOKED)
            return text in repr(server.requests)

        buffer = editor.open("main.py", "client = connect(|")
        eventually(lambda: is_sent("saved_line"))
        for start in range(0, len(in_python), 4):
            texts = [one.text for one in in_python[start : start + 4]]
            other = editor.open(f"open{start}.py", "\n".join(["|", *texts[2:]]))
            other.type("\n".join([*texts[:2], f"unsaved_{start} = 1"]))
            other.type("2")
            eventually(partial(is_sent, f"unsaved_{start} = 12"))
    assert leaked(planted, repr(server.requests)) == []


def test_a_cache_that_cannot_be_written_shows_in_the_status_and_open_files_still_help(
    start, tmp_path
):
    (tmp_path / "cache").write_text("A file where the folder should be")
    editor = start(*SCRIPT)
    editor.open("billing.py", "def invoice_total|(): ...")
    buffer = editor.open("main.py", "inv|")
    eventually(lambda: "invoice_total" in names_for(editor, buffer))
    eventually(lambda: "Only open files are indexed" in editor.status()["message"])
