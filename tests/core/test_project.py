"""The project's index: what it holds, what it finds for a cursor, and what it must not."""

import os
from pathlib import Path

import pytest

from midspan.core.grammars import GRAMMARS
from midspan.core.languages import file_name_for
from midspan.core.privacy import Privacy
from midspan.core.project.context import CHARS_PER_TOKEN, context_for
from midspan.core.project.cursor import Cursor
from midspan.core.project.definitions import DATA_LANGUAGES, definitions
from midspan.core.project.index import Index
from midspan.core.project.indexer import Indexer, Limits
from midspan.core.project.passages import Found
from midspan.core.project.search import Search
from midspan.core.project.store import File, Store, entry_for
from tests.core.made_up_credentials import leaked, made_up_credentials

JS = "import {no} from 'x'\nexport const Rate = 2\nclass Cart { total() { let local } }"
SAMPLES = {
    "c": "#define Rate 2\nstruct Cart { int n; };\nint *total(int no) { int local; }",
    "cpp": "const int Rate = 2;\nclass Cart {};\nint Cart::total(int no) { int local; }",
    "csharp": "class Cart { const int Rate = 2; int total(int no) { int local; } }",
    "go": "package p\nconst Rate = 2\ntype Cart struct{}\nfunc total(no int) { var local int }",
    "java": "class Cart { static int Rate = 2; int total(int no) { int local; } }",
    "javascript": JS,
    "javascriptreact": JS,
    "kotlin": "val Rate = 2\nclass Cart {\n  init {\n    val local = 1\n  }\n"
    "  fun total(no: Int) {\n    val local = 1\n  }\n}\n",
    "lua": "function Rate() end\nfunction Cart() end\nfunction M.total(no) local x = 1 end",
    "php": "<?php function Rate() {} class Cart { function total($no) { $local = 1; } }",
    "python": "import no\nRate = 2\nclass Cart:\n    def total(self):\n        local = 1",
    "ruby": "Rate = 2\nclass Cart\n  def total(no)\n    local = 1\n  end\nend",
    "rust": "const Rate: u8 = 2; struct Cart; impl Cart { fn total(no: u8) { const local: u8 = 1; } }",  # noqa: E501
    "shellscript": "Rate=2\nCart=3\ntotal() { local=1; }",
    "swift": "let Rate = 2\nstruct Cart {\n  init(no: Int) { let local = 1 }\n"
    "  var size: Int { let local = 1 }\n}\nextension Cart {\n  func total(no: Int) {}\n}\n",
    "typescript": JS,
    "typescriptreact": JS,
}


BILLING = """class Ledger:
    def charge_account(self, account,
                       amount):
        return account.debit(amount, reason="monthly")

def invoice_total(lines):
    return sum(line.price for line in lines)
"""


class Project:
    def __init__(self, folder, files, limits=None):
        self.root, self.database = folder / "shop", folder / "index.sqlite"
        self.write(files)
        self.indexer = Indexer(Store(self.database), self.root, Privacy([self.root]), limits)
        self.index = Index(Store(self.database), Privacy([self.root]), self.root)
        self.search = Search(self.index)
        self.sweep()

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(text.encode() if isinstance(text, str) else text)

    def sweep(self):
        list(self.indexer.sweep(str(self.root / "app" / "main.py")))

    def open(self, name, text):
        file = File(str(self.root / name), "python")
        self.index.buffers.add([entry_for(file, text)])
        self.index.open_paths |= {file.path: Path(file.path)}
        return file

    def cursor(self, marked, name="app/main.py", language="python"):
        return Cursor.at(str(self.root / name), language, *marked.split("|"))

    def hints(self, *where):
        return self.search.hints(self.cursor(*where))

    def names(self, *where):
        word = self.cursor(*where).word
        return [name for name, _ in self.hints(*where).names if name.startswith(word)]

    def context(self, marked, recent=(), budget_tokens=400):
        found = context_for(self.search, self.cursor(marked), recent, budget_tokens)
        return {Path(file.path).name: snippet.text for snippet, file in found.items()}


@pytest.mark.parametrize("language", sorted(GRAMMARS.keys() - DATA_LANGUAGES))
def test_definitions_are_found_and_local_names_are_not(language):
    found = {one.name: one for one in definitions(SAMPLES[language], language)}
    assert {"Rate", "Cart", "total"} <= found.keys()
    assert not {"no", "local"} & found.keys()
    assert "total" in found["total"].signature


@pytest.mark.parametrize(
    ("language", "text"),
    [
        *((name, SAMPLES[name]) for name in ("python", "java", "rust", "typescript", "csharp")),
        *((name, SAMPLES[name]) for name in ("kotlin", "swift")),
        ("go", "package p\nfunc (c *Cart[T]) total() {}"),
    ],
)
def test_a_member_knows_its_type(language, text):
    assert [one.owner for one in definitions(text, language) if one.name == "total"] == ["Cart"]


@pytest.mark.parametrize(
    ("marked", "first"),
    [
        ("from billing import |", {"Ledger", "invoice_total"}),
        ("from shop.billing import (\n    Ledger,\n    inv|\n)", {"invoice_total"}),
        ("billing.inv|", {"invoice_total"}),
        ("class Till(Ledger):\n    def pay(self):\n        self.cha|", {"charge_account"}),
        ("x = inv|", {"inventory_size"}),
    ],
)
def test_the_fitting_scope_comes_first(tmp_path, marked, first):
    popular = {f"use{n}.py": "print(inventory_size, page.chapter_title)" for n in range(5)}
    stock = {"stock.py": "inventory_size = 3\nchapter_title = ''"}
    project = Project(tmp_path, {"shop/billing.py": BILLING, **stock, **popular})
    assert set(project.names(marked)[: len(first)]) == first


def test_another_packages_module_of_the_same_name_is_no_scope(tmp_path):
    popular = {f"use{n}.py": "inventory_size = 3" for n in range(5)}
    project = Project(tmp_path, {"shop/billing.py": BILLING, **popular})
    assert project.names("from shop.billing import inv|")[0] == "invoice_total"
    assert project.names("from stripe.billing import inv|")[0] == "inventory_size"


@pytest.mark.parametrize(
    ("marked", "scope"),
    [
        ("from logging import get|", {"getLogger"}),
        ("from celery import |", set()),
        ("from ..store.celery import |", {"get_broker"}),
        ("from store.celery import |", {"get_broker"}),
        ("from store import |", {"celery", "get_broker", "VERSION"}),
    ],
)
def test_a_python_import_has_the_scope_that_python_would_give_it(tmp_path, marked, scope):
    files = {
        "tools/logging.py": "def get_audit_trail(): ...",
        "store/__init__.py": "from .celery import get_broker\nVERSION = 1",
        "store/celery.py": "def get_broker(): ...",
    }
    names = Project(tmp_path, files).hints(marked).resolution("").names.keys()
    assert names & {"getLogger", "get_audit_trail", "get_broker", "celery", "VERSION"} == scope


def test_private_files_do_not_use_up_the_limits(tmp_path):
    files = {".midspanignore": "a.py", "a.py": "inv_a = 1", "b.py": "inv_b = 1"}
    assert Project(tmp_path, files, Limits(files=1)).names("inv|") == ["inv_b"]


def test_an_import_in_braces_takes_its_scope_from_after_the_cursor(tmp_path):
    files = {"tax.ts": "export function vatFor() {}", "a.ts": "export const other = 1"}
    marked = "import { | } from '../tax'"
    assert Project(tmp_path, files).names(marked, "app/b.tsx", "typescriptreact") == ["vatFor"]


def test_what_followed_the_same_words_comes_first_and_in_the_same_language(tmp_path):
    others = {"bank.py": "account = open_account()", "bank.go": "x := account.debit(amount, 1)"}
    passages = (
        Project(tmp_path, {"billing.py": BILLING, **others}).hints("account.debit(|").passages
    )
    assert 'reason="monthly"' in passages[0] and not any(":=" in one for one in passages)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_is_the_same_however_it_was_saved(tmp_path, encoding):
    saved = BILLING.replace("\n", "\r\n").encode(encoding)
    clean, odd = (
        Project(tmp_path / name, {"billing.py": data}).hints(f"x = 1{end}account.deb|")
        for name, data, end in (("clean", BILLING, "\n"), ("odd", saved, "\r\n"))
    )
    assert clean == odd and clean.passages


@pytest.mark.parametrize("padding", [0, 2000])
def test_the_cursors_own_line_is_withheld(tmp_path, padding):
    filler = "".join(f"filler_{n} = {n}\n" for n in range(padding))
    above = f"def handle_user_exception(error):\n    raise error\n{filler}"
    project = Project(tmp_path, {"app/main.py": f"{above}handle_unique_answer(secret_argument)\n"})
    hints = project.hints(f"{above}handle_u|\n")
    assert "unique" not in repr(hints) + repr(project.context(f"{above}handle_u|\n"))
    assert ("handle_user_exception" in dict(hints.names)) == bool(padding)


def test_it_follows_saves_renames_deletions_and_buffers(tmp_path):
    project = Project(tmp_path, {"billing.py": BILLING})
    project.write({"billing.py": "def invoice_number(): ..."})
    project.sweep()
    assert project.names("inv|") == ["invoice_number"]
    path = (project.root / "billing.py").rename(project.root / "bills.py")
    project.sweep()
    assert (project.names("billing.|"), project.names("bills.|")) == ([], ["invoice_number"])
    project.open("bills.py", "def invoice_draft(): ...")
    assert project.names("inv|") == ["invoice_draft"]
    assert "number" not in repr(project.hints("invoice_number(inv|"))
    project.index.buffers.remove(str(path))
    assert project.names("inv|") == ["invoice_number"]
    path.unlink()
    project.sweep()
    assert not project.hints("invoice_number(inv|").passages + tuple(project.names("inv|"))


def test_ignored_generated_linked_and_odd_files_are_left_out(tmp_path):
    (tmp_path / "outside.py").write_text("mark_outside = 1")
    files = {
        ".gitignore": "build/",
        "build/a.py": "mark_built = 1",
        "lib/.gitignore": "b.py",
        "lib/b.py": "mark_nested = 1",
        "node_modules/c.py": "mark_foreign = 1",
        "d.py": "# Generated by a tool\nmark_generated = 1",
        "e.py": b"mark_binary\0\1\2",
        "f.py": "mark_huge = 1\n" * 80_000,
        os.fsdecode(b"caf\xe9.py"): "mark_unnamed = 1",
        "kept.py": "mark_kept = 1",
    }
    project = Project(tmp_path, files)
    (project.root / "link.py").symlink_to(tmp_path / "outside.py")
    project.sweep()
    assert project.names("mark|") == ["mark_kept"]


@pytest.mark.parametrize("limits", [Limits(files=2), Limits(total_bytes=30)])
def test_past_a_limit_the_nearest_files_stay(tmp_path, limits):
    files = {"a/a.py": "mark_far1 = 1", "app/b.py": "mark_near = 1", "app/c/d.py": "mark_next = 1"}
    assert set(Project(tmp_path, files, limits).names("mark|")) == {"mark_near", "mark_next"}


def test_a_file_that_becomes_private_is_in_no_answer_at_once_and_then_in_no_byte(tmp_path):
    files = {f"app/other{n}.py": BILLING for n in range(20)}
    project = Project(tmp_path, {"lib/deep/vault.py": "def canary_7731(key): ...", **files})
    recent = [Found(project.open("lib/deep/open.py", ""), "canary_7731")]

    def said():
        return repr([project.hints("vault.can|"), project.context("canary_7731(|", recent)])

    assert said().count("canary_7731") >= 3
    project.write({"lib/.midspanignore": "deep/"})
    assert "canary" not in said()
    project.sweep()
    assert not any(b"ry_7731" in path.read_bytes() for path in tmp_path.glob("index.sqlite*"))


@pytest.mark.parametrize(
    "marked", ['" OR NEAR(a* b) ^|', "x = '\0\ud83d é|", "|", "a." * 9000 + "|"]
)
def test_any_text_is_only_text_to_the_search(tmp_path, marked):
    project = Project(tmp_path, {"billing.py": BILLING})
    assert "invoice_total" in project.names(f"{marked[:-1]}\ninv|")
    assert not project.hints(marked).passages


def test_the_context_has_far_headers_imports_signatures_and_recent_code(tmp_path):
    filler = "".join(f"        filler_{n} = {n}\n" for n in range(300))
    own = "from billing import Ledger\nclass Till:\n    def pay(self):\n"
    marked = f"{own}{filler}        ledger.charge_account(|"
    project = Project(tmp_path, {"billing.py": BILLING})
    recent = [Found(project.open("notes.py", ""), "just = typed")]
    context = project.context(marked, recent)
    assert context["main.py"] == own and context["notes.py"] == "just = typed\n"
    assert (
        "def charge_account(self, account,\n                       amount):"
        in context["billing.py"]
    )
    assert 0 < len("".join(project.context(marked, recent, 40).values())) <= 40 * CHARS_PER_TOKEN


def test_a_wide_context_starts_with_the_narrow_one(tmp_path):
    def module(n):
        return "".join(f"total_{n}_{i} = charge_account(ledger, amount_{i})\n" for i in range(9))

    project = Project(tmp_path, {f"m{n}.py": module(n) for n in range(20)})
    cursor = project.cursor("total = charge_account(ledger, |")
    narrow, wide = ([*context_for(project.search, cursor, (), tokens)] for tokens in (400, 2048))
    assert wide[: len(narrow)] == narrow and len(set(wide)) == len(wide)
    assert 1500 < sum(len(one.text) for one in wide) / CHARS_PER_TOKEN <= 2048


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_no_credential_enters_the_index_and_its_name_stays(tmp_path, encoding):
    planted = made_up_credentials()
    files = {
        f"{number}/{file_name_for(one.language) or 'a.txt'}": f"{one.text}\nplain_line = 1\n"
        for number, one in enumerate(planted)
    }
    saved = {name: text.replace("\n", "\r\n").encode(encoding) for name, text in files.items()}
    project = Project(tmp_path, saved)
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("index.sqlite*"))
    assert b"plain_line = 1" in stored and leaked(planted, stored.decode("latin-1")) == []
    assert set(project.names("x = MAIL_T|")) == {"MAIL_TOKEN", "MAIL_TOKEN_PROD"}
    assert project.hints('MAIL_TOKEN = "|').passages == ()
    for name in files:
        (project.root / name).unlink()
    project.sweep()
    assert not any(b"MAIL_T" in path.read_bytes() for path in tmp_path.glob("index.sqlite*"))


def test_a_search_past_its_deadline_gives_up(tmp_path):
    project = Project(tmp_path, {"billing.py": BILLING})
    project.index.deadline_s = 0
    with pytest.raises(TimeoutError):
        project.hints("inv|")


def test_a_prepared_key_leaves_a_new_buffer_to_the_next_search(tmp_path):
    project = Project(tmp_path, {"billing.py": BILLING})
    project.search.prepare(project.cursor("invoice|"), None)
    project.index.buffers = Store.for_buffers()
    project.open("dates.py", "invoice_date = 1\n")
    assert [*dict(project.search.hints(project.cursor("invoice_|"), is_key=True).names)] == [
        "invoice_total"
    ]
    assert set(project.names("invoice_|")) == {"invoice_total", "invoice_date"}


def test_a_prepared_search_is_not_used_with_another_database(tmp_path):
    project = Project(tmp_path, {"billing.py": BILLING})
    project.search.prepare(project.cursor("account.debit|"), None)
    project.index.saved = Project(tmp_path / "other", {"plain.py": "x = 1"}).index.saved
    project.index.begin()
    assert not project.search.hints(project.cursor("account.debit(|"), is_key=True).passages


def test_prepared_keys_get_the_hints_of_a_whole_search_without_one(tmp_path, monkeypatch):
    project = Project(tmp_path, {"billing.py": BILLING, "bank.py": "account = open_account()"})
    line = "total = account.debit(invoice_total(lines), 1)"
    for column in range(1, len(line) + 1):
        project.search.prepare(project.cursor(f"{line[: column - 1]}|"), None)
        cursor = project.cursor(f"{line[:column]}|")
        with monkeypatch.context() as patch:
            patch.delattr("midspan.core.project.names.Passages")
            prepared = project.search.hints(cursor, is_key=True)
        assert prepared == project.search.hints(cursor)


@pytest.mark.parametrize(
    ("name", "text"), [(".midspanignore", "billing.py"), ("billing.py", "moved = 'away'")]
)
def test_a_prepared_key_gets_nothing_of_a_file_that_has_turned_private(tmp_path, name, text):
    project = Project(tmp_path, {"billing.py": BILLING})
    project.search.prepare(project.cursor("Ledger().ch|"), None)
    cursor = project.cursor("Ledger().cha|")
    assert repr(project.search.hints(cursor, is_key=True)).count("charge_account") == 3
    project.write({name: text})
    assert "account" not in repr(project.search.hints(cursor, is_key=True))
