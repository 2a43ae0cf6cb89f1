"""Code from other files."""

from pathlib import PurePath

import pytest

from midspan.core.grammars import GRAMMARS
from midspan.lsp.definitions import definitions
from midspan.lsp.snippets import CHARS_PER_TOKEN, Source, choose_snippets, names_near
from tests.lsp.editor import INVOKED, eventually

SCRIPT = [{"after": "", "text": "x"}]

JS = "import {no} from 'x'\nexport const Rate = 2\nclass Cart { total() { let local } }"
SAMPLES = {
    "c": "#define Rate 2\nstruct Cart { int n; };\nint *total(int no) { int local; }",
    "cpp": "const int Rate = 2;\nclass Cart {};\nint Cart::total(int no) { int local; }",
    "csharp": "class Cart { const int Rate = 2; int total(int no) { int local; } }",
    "go": "package p\nconst Rate = 2\ntype Cart struct{}\nfunc total(no int) { var local int }",
    "java": "class Cart { static int Rate = 2; int total(int no) { int local; } }",
    "javascript": JS,
    "javascriptreact": JS,
    "lua": "function Rate() end\nfunction Cart() end\nfunction M.total(no) local x = 1 end",
    "php": "<?php function Rate() {} class Cart { function total($no) { $local = 1; } }",
    "python": "import no\nRate = 2\nclass Cart:\n    def total(self):\n        local = 1",
    "ruby": "Rate = 2\nclass Cart\n  def total(no)\n    local = 1\n  end\nend",
    "rust": "const Rate: u8 = 2; struct Cart; impl Cart { fn total(no: u8) { const local: u8 = 1; } }",  # noqa: E501
    "shellscript": "Rate=2\nCart=3\ntotal() { local=1; }",
    "typescript": JS,
    "typescriptreact": JS,
}


@pytest.mark.parametrize("language", GRAMMARS)
def test_definitions_are_found_and_local_names_are_not(language):
    found = definitions(SAMPLES[language], language)
    assert {"Rate", "Cart", "total"} <= found.keys()
    assert not {"no", "local"} & found.keys()
    assert "total" in found["total"]


def test_snippets_are_ranked_and_fit_the_budget():
    near = names_near("far_name()\n" + "\n" * 10 + "close_name(", ")")
    known = {"far_name": "def far_name(): ...", "close_name": "def close_name(): ...", "x": "x = 1"}
    sources = [
        Source(PurePath("edited.py"), "edited.py", {}, "just = typed", edited_at=3),
        Source(PurePath("unrelated.py"), "unrelated.py", {}, "nothing = shared"),
        Source(PurePath("lib.py"), "lib.py", known),
    ]

    def chosen(budget_tokens):
        return [snippet.text for _, snippet in choose_snippets(near, sources, budget_tokens)]

    assert chosen(100) == ["def close_name(): ...", "def far_name(): ...", "just = typed"]
    assert chosen(30 // CHARS_PER_TOKEN) == ["def close_name(): ..."]


def snippets_for(editor, buffer):
    buffer.items(INVOKED)
    return {each["name"]: each["text"] for each in editor.calls("invoked")[-1]["snippets"]}


def test_nothing_is_gathered_by_default(editor):
    editor.open("prices.py", "def net_price(gross): ...|")
    buffer = editor.open("shop.py", "net_price(|")
    buffer.items()
    eventually(lambda: editor.calls("prepare"))
    assert snippets_for(editor, buffer) == {}


def test_definitions_come_from_files_on_disk_until_they_are_ignored(editor):
    editor.configure(context_tokens=200, prefetch=False)
    for folder in ("lib", "build"):
        (editor.root / folder).mkdir()
        (editor.root / folder / "taxes.py").write_text(f"def vat_for(country):\n    '{folder}'\n")
    (editor.root / ".gitignore").write_text("build/\n")
    buffer = editor.open("main.py", "from lib.taxes import vat_for\nrate = vat_for(|")
    snippets = eventually(lambda: snippets_for(editor, buffer))
    assert snippets == {"lib/taxes.py": "def vat_for(country):\n    'lib'"}
    (editor.root / "lib" / ".midspanignore").write_text("taxes.py")
    assert snippets_for(editor, buffer) == {}


def test_an_edit_in_another_file_brings_a_new_answer(editor):
    editor.configure(context_tokens=200, prefetch=False)
    other = editor.open("limits.go", "package p\nconst MaxRows = 1|", "go")
    buffer = editor.open("main.go", "package p\nvar n = MaxRows + |", "go")
    eventually(lambda: snippets_for(editor, buffer))
    other.type("7")
    eventually(lambda: "MaxRows = 17" in snippets_for(editor, buffer)["limits.go"])
