"""Which names the project's declarations allow at a cursor, which `│` marks."""

import pytest

from midspan.core.completion import Arguments
from midspan.core.languages import language_of
from midspan.core.project.cursor import Cursor
from midspan.core.project.search import Search
from tests.core.test_project import Project

FILES = {
    "shop/__init__.py": "",
    "shop/core.py": """
from dataclasses import dataclass
from enum import Enum
from typing import Literal

Phase = Literal["prefill", "decode"]

class Mode(Enum):
    FAST = 1

class SlotTable:
    def free(self, slot): ...
    def größe(self): ...

@dataclass
class Request:
    uid: int
    max_device_len: int = 0

class Decoder:
    def __init__(self, page_size: int, table: SlotTable | None = None, mode: Mode = Mode.FAST):
        self.table = table
        self.spare = SlotTable()

    @property
    @override
    def first(self) -> "Request": ...
    def run(self, *, phase: Phase) -> list[Request]: ...
""",
    "shop/scheduler.py": "class Scheduler: ...\n",
    "web/cart.ts": """
export interface Item { price: number; label?: string }
class Base { protected touch(): void {} }
export enum Size { Small, Large = 2 }
export class Cart
  extends Base {
  constructor(private readonly items: Item[], kind: "gift" | "own") { super() }
  async top(): Promise<Item> {}
}
""",
    "web/index.ts": "export * from './cart'\n",
    "web/lib/react.ts": "export function mapChildren() {}\n",
    "store/store.go": """package store
type Base struct{ ID int }
type Store struct {
\t*Base
\tName, Path string
}
type Mode int
const (
	Fast Mode = iota
	Slow
	Limit = 3
	Other
)
func (s *Store) Use(mode Mode) {}
func Open(path string) (*Store, error) {}
func (s *Store) Close() {}
""",
    "src/pool.rs": """pub struct Pool { pub jobs: Vec<Job> }
pub struct Job { pub id: u8 }
pub enum State { Idle, Busy(u8) }
impl Pool {
    pub fn new() -> Self {}
    pub fn take(&mut self, count: u8) -> Option<Job> {}
}
""",
    "src/lib.rs": "mod pool;\nuse std::fmt;\npub use pool::Pool;\n",
    "src/plan.rs": """pub struct Plan<'a> { limit: u8 }
impl<'a> Plan<'a> {
    pub fn limit<T>(self, limit: T) -> Self {}
}
""",
    "org/shop/Size.java": "package org.shop;\nenum Size { SMALL; int grams() {} }\n",
    "org/shop/Order.java": """package org.shop;
public class Order {
    private Line line;
    public Line first(int at) {}
}
""",
    "org/shop/Line.java": "package org.shop;\npublic record Line(int price) {}\n",
    "Shop/Bill.cs": """namespace Shop {
    public class Bill : Paper {
        public int Total { get; set; }
    }
    public class Paper { public void Print(int copies) {} }
}
""",
}
PY = "from shop.core import Decoder, Request, SlotTable\n\n"
TS = "import { Cart, Item, Size } from './cart'\n\n"
GO = 'package main\n\nimport "example.org/shop/store"\n\n'
RUST = "use crate::pool::{Job, Pool, State};\n\n"
JAVA = "import org.shop.Order;\n\nclass App {\n    Order order;\n    void f() {\n        "
REQUEST, TABLE, ITEM = "uid max_device_len", "free größe", "price label"
JAVA_OBJECT = " equals hashCode toString getClass clone notify notifyAll wait class this new"
SCRIPT_OBJECT = " toString valueOf hasOwnProperty constructor"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("names"), FILES)


def hints_at(project, name, marked):
    path = project.root / name
    cursor = Cursor.at(str(path), language_of(path), *marked.split("│"))
    return project.search.hints(cursor)


def resolved(project, name, marked):
    return hints_at(project, name, marked).resolution("")


@pytest.mark.parametrize(
    ("name", "marked", "names", "is_complete"),
    [
        ("a.py", PY + "def f(req: Request):\n    return req.max_│", REQUEST, True),
        ("a.py", PY + "def f(t: Optional[SlotTable]):\n\treturn t.│", TABLE, True),
        ("a.py", PY + "d = Decoder(\n    4,\n)\nx = d.table.│", TABLE, True),
        ("a.py", PY + "x = Decoder(1).spare.│", TABLE, True),
        ("a.py", PY + 'def f(d: "Decoder"):\n    print(f"{d.first.│', REQUEST, True),
        ("a.py", PY + "for r in Decoder(1).run():\n    x = r.│", REQUEST, False),
        (
            "a.py",
            PY + "class T(SlotTable):\n  def f(self):\n    self.n = 1\n    x = self.│",
            f"{TABLE} f n",
            True,
        ),
        ("a.py", PY + "class T(SlotTable):\n  def f(self):\n    self.│", f"{TABLE} f", False),
        (
            "a.py",
            PY + "class T(SlotTable, Other):\n  def f(self):\n    x = self.│",
            f"{TABLE} f",
            False,
        ),
        ("a.py", PY + "def f(t: SlotTable):\n  if isinstance(t, Big):\n    x = t.│", TABLE, False),
        ("a.py", PY + "def f(r: Request): ...\ndef g(r):\n    return r.│", "", False),
        ("a.py", PY + "def f(r: Request):\n    return map(lambda r: r.│", "", False),
        ("a.py", "from flask import Request\ndef f(r: Request):\n    return r.│", "", False),
        ("a.py", "class Meter:\n  def __init__(self, window_s): ...\nMeter(win│", "window_s", True),
        ("a.py", PY + "Decoder(\n    4,\n    mode=1,\n    │\n)", "table", True),
        ("a.py", PY + "Request(│)", REQUEST, True),
        ("a.py", PY + "Decoder(4, mode=│", "Mode", False),
        ("a.py", PY + 'Decoder(4).run(phase="d│', "prefill decode", True),
        ("a.py", "from shop.scheduler import │", "Scheduler", True),
        ("a.py", "from shop.│", "core scheduler", False),
        (
            "web/a.ts",
            TS + "function f(c: Cart | null) {\n  c?.│\n}",
            "touch items top" + SCRIPT_OBJECT,
            True,
        ),
        (
            "web/a.ts",
            TS
            + "async function f(c: Cart) {\n  const i = await c.top()\n  if (i.│\n    g()\n  }\n}",
            ITEM,
            False,
        ),
        ("web/a.ts", TS + "const item: Item = { price: 1, │ }", "label", True),
        ("web/a.ts", TS + "new Cart([], '│", "gift own", True),
        ("web/a.ts", TS + "let size = Size.│", "Small Large", False),
        (
            "a.go",
            GO + 'func f() {\n\ts, err := store.Open("")\n\ts.│\n}',
            "ID Base Name Path Close Use",
            True,
        ),
        ("a.go", GO + "func f() {\n\tstore.│", "Base Store Open Mode Fast Slow Limit Other", True),
        ("a.go", GO + 'var s = &store.Store{\n\tName: "",\n\t│\n}', "ID Base Path", True),
        (
            "src/a.rs",
            RUST + "fn f() {\n    let mut p = Pool::new();\n    p.take(1)?.│\n}",
            "id",
            False,
        ),
        ("src/a.rs", RUST + "fn f(p: &mut Pool) {\n    p.│\n}", "jobs new take", False),
        ("src/a.rs", RUST + "const S: State = State::│", "Idle Busy", False),
        ("src/a.rs", "use crate::pool::{Job, │", "Pool Job State", False),
        ("App.java", JAVA + "order.first(0).│\n    }\n}", "price" + JAVA_OBJECT, True),
        ("App.java", "import static org.shop.Order.│", "line first", False),
        ("App.java", "import org.shop.│", "Order Line Size", False),
        (
            "A.cs",
            "class A {\n  void F() {\n    var b = new Bill();\n    b.│\n  }\n}",
            "Total Print",
            False,
        ),
        ("A.cs", "class A {\n  Bill b = new Bill { │ };\n}", "Total", False),
    ],
)
def test_names(project, name, marked, names, is_complete):
    for text in (marked, "\ufeff\r\n" + marked.replace("\n", "\r\n")):
        found = resolved(project, name, text)
        assert (set(found.names), found.is_complete) == (set(names.split()), is_complete)


GO_MODE = "package main\ntype Mode int\nconst (\n\tOn Mode = iota\n\tOff\n)\nfunc f(m Mode) {\n\t"


@pytest.mark.parametrize(
    ("name", "marked", "names"),
    [
        ("a.go", GO_MODE + "f(│\n}", "On Off"),
        ("a.go", GO_MODE + "if m == O│ {\n\t}\n}", "On Off"),
        ("a.go", GO_MODE + "switch m {\n\tcase On, │\n\t}\n}", "On Off"),
        ("a.go", GO + "func f(s store.Store) {\n\ts.Use(│\n}", "store"),
        ("a.go", GO + "func f(s store.Store) {\n\ts.Use(store.│\n}", "Fast Slow"),
        ("src/a.rs", RUST + "fn f<'a>(job: &'a Job) {\n    job.│\n}", "id"),
        ("src/a.rs", "fn f(plan: Plan) {\n    plan.limit(1).│\n}", "limit"),
        ("src/a.rs", RUST + "fn f() {\n    Job::default().│\n}", "id"),
        ("src/a.rs", "use crate::{fmt, pool::│", "Pool Job State"),
        ("org/shop/A.java", "class A {\n  int n = Size.SMALL.│\n}", "SMALL grams"),
        ("web/a.ts", "import { │ } from 'react'", ""),
        ("web/a.ts", "import tools from './lib/react'\ntools.│", "mapChildren"),
        ("web/a.ts", "class A<\n  T = () => void,\n> extends B<T> {\n  a$ = 1\n}\nnew A().│", "a"),
        ("a.py", "class A(B):\n  def __init__(self, a):\n    super().__init__(│", "a"),
        ("a.py", PY + "Request(  # │", ""),
        ("a.py", "class M(type):\n  b = 1\nclass A(metaclass=M):\n  a = 1\nx = A.│", "a b"),
        ("a.py", 'class A:\n  kind: Literal["x"]\na: A = {"│', ""),
        (
            "org/shop/A.java",
            "class A {\n Line at() {}\n A at(int n) {}\n A a = at(1).│\n}",
            "price",
        ),
        ("a.py", PY + "def f(table: SlotTable):\n    table().│", TABLE),
        ("a.py", "from shop.core import Request │", ""),
        ("a.py", "from shop.core import Request as │", ""),
    ],
)
def test_names_that_are_only_evidence(project, name, marked, names):
    found = resolved(project, name, marked)
    assert (set(found.names), found.is_complete) == (set(names.split()), False)


@pytest.mark.parametrize(
    ("name", "marked", "some"),
    [
        ("src/a.rs", "use crate::│", {"pool", "Pool"}),
        ("src/a.rs", "use super::{│", {"Pool", "fmt"}),
        ("web/a.ts", "import { │ } from './index'", {"Cart", "Item"}),
        ("web/a.ts", "import { Cart, │ } from './cart'", {"type", "Item"}),
        ("a.go", GO + "var all []store.│", {"Store"}),
    ],
)
def test_a_module_offers_what_it_hands_on(project, name, marked, some):
    assert some <= resolved(project, name, marked).names.keys()


def test_a_name_that_is_handed_on_is_not_its_namesake_beside_the_importer(tmp_path):
    files = {
        "lib/__init__.py": "from .models import Item\n",
        "lib/models.py": "class Item:\n    def load(self): ...\n",
        "checks/fakes.py": "class Item:\n    path = 1\n",
    }
    found = resolved(Project(tmp_path, files), "checks/a.py", "from lib import Item\nx = Item().│")
    assert set(found.names) == {"load"} and found.is_complete


def test_no_list_is_complete_within_a_long_string(project):
    assert not resolved(project, "a.go", GO + "var text = `\n\n[store.│\n`\n").is_complete


@pytest.mark.parametrize("prepares", [False, True])
def test_work_kept_from_earlier_lines_changes_no_answer(project, prepares):
    lines = [
        *("def f(a: Request, b: SlotTable):", "    c = a", "    a = b", "    if c:"),
        *("        c = Decoder(1)", "    b = c.first", "def g(c: SlotTable):", "    a = c"),
    ]
    path, kept = str(project.root / "a.py"), Search(project.index)
    for count in (*range(1, len(lines) + 1), 2):
        above = PY + "\n".join(lines[:count])
        indent = " " * (8 if lines[count - 1] == "    if c:" else 4)
        if prepares:
            typed = [Cursor.at(path, "python", above + end, "") for end in ("", f"\n{indent}")]
            kept.prepare(*typed)
        for name in "abc":
            cursor = Cursor.at(path, "python", f"{above}\n{indent}x = {name}.", "")
            fresh = Search(project.index).hints(cursor)
            assert kept.hints(cursor, is_key=True).resolution("") == fresh.resolution("")


def test_pythons_own_library_gives_its_names_and_a_package_is_foreign(project):
    marked = "from pathlib import Path\ndef f(p: Path):\n    p.read_│"
    assert resolved(project, "a.py", marked).names["read_text"] == "("
    assert {"Deque"} == resolved(project, "a.py", "from typing import De│").names.keys() & {
        "Deque",
        "Decoder",
    }
    assert resolved(project, "a.py", "import pytest\npytest.approx│").is_foreign


def test_naming_a_shared_library_does_not_load_it(project, monkeypatch):
    monkeypatch.setattr("ctypes.cdll._dlltype", pytest.fail)
    assert not resolved(project, "a.py", "import ctypes\nctypes.cdll.msvcrt.│").names


@pytest.mark.parametrize(
    ("name", "marked", "arguments"),
    [
        ("a.py", PY + "Decoder(│", Arguments("page_size", 1, 3, True)),
        ("a.py", PY + "Decoder(g(1, 2), x.│", Arguments("table", 0, 2, False)),
        ("src/a.rs", RUST + "fn f(p: Pool) {\n    p.take(│\n}", Arguments("count", 1, 1, True)),
        ("App.java", JAVA + "order.first(1, │\n    }\n}", Arguments("", 0, 0, True)),
    ],
)
def test_a_call_knows_what_it_lacks(project, name, marked, arguments):
    assert resolved(project, name, marked).arguments == arguments


@pytest.mark.parametrize(
    ("name", "marked"),
    [
        ("a.py", 'def f(self, a, size, c=1):\n  """Do.\n\n  Args:\n    a: One.\n    │\n  """'),
        ("a.py", 'def f(a, size, c):\n  """\n  :param a: One.\n  :param │\n  """'),
        ("a.ts", "/**\n * @param a One.\n * @param │\n */\nfunction f(a: A, size: B<C, D>, c) {}"),
        (
            "A.cs",
            '/// <param name="a">One.</param>\n/// <param name="│\nint F(A a, B size, C c) {}',
        ),
    ],
)
def test_a_docstring_gets_the_parameters_that_it_lacks(project, name, marked):
    assert list(resolved(project, name, marked).names) == ["size", "c"]


def test_later_names_on_the_line_are_resolved_too(project):
    hints = hints_at(project, "a.py", PY + "def f(d: Decoder):\n    ret│")
    assert set(hints.resolution("urn d.first.").names) == set(REQUEST.split())


def test_keys_on_a_line_share_its_work_until_a_source_turns_private(tmp_path):
    project, marked = Project(tmp_path, FILES), PY + "def f(req: Request):\n    return req.%s│"
    first = resolved(project, "a.py", marked % "m")
    assert first.names and resolved(project, "a.py", marked % "ma") is first
    project.write({".midspanignore": "core.py"})
    assert not resolved(project, "a.py", marked % "max").names


def test_a_later_line_sees_a_field_or_a_method_that_was_just_added(project):
    above = "class A:\n    def f(self):\n        x = 1\n"
    steps = {
        "": "f",
        "        y = 2\n": "f",
        "        self.n = 2\n": "f n",
        "    def g(self):\n": "f n g",
    }
    for line, names in steps.items():
        above += line
        assert set(resolved(project, "a.py", f"{above}        z = A().│").names) == {*names.split()}


def test_a_keyword_needs_its_sign_unless_it_is_also_a_variable(project):
    found = resolved(project, "a.py", PY + "def f(uid):\n    return Request(│")
    assert found.names == {"uid": "", "max_device_len": "="}


def test_the_idle_context_outlines_the_type_of_a_near_variable(project):
    context = project.context(PY + "def f(t: SlotTable):\n    |")
    assert "class SlotTable:\n    def free(self, slot)" in context["core.py"]


@pytest.mark.parametrize("above", ["\tif s.ok {\n", "\tif s.ok { if s.ok {\n"])
def test_an_unclosed_brace_hides_no_method_from_a_complete_list(project, above):
    marked = (
        f"type S struct{{ ok bool }}\nfunc (s S) a() {{\n{above}\t\ts.│\n}}\nfunc (s S) b() {{}}\n"
    )
    found = resolved(project, "a.go", marked)
    assert "ok" in found.names and ("b" in found.names or not found.is_complete)


def test_types_that_are_made_of_each_other_end(project):
    marked = "class A(B):\n  a = b\nclass B(A): ...\nb = c\nc = b\nx = A.a.a.│"
    assert not resolved(project, "a.py", marked).is_complete


def test_a_huge_line_above_is_passed_over(project):
    huge = "    data = [" + "t, " * 50_000 + "]"
    found = resolved(project, "a.py", PY + f"def f(t: SlotTable):\n{huge}\n    return t.│")
    assert set(found.names) == set(TABLE.split())
