"""The ways in which each language declares a name, in half-typed files. `│` is the cursor."""

import time

import pytest

from midspan.core.project.brackets import flattened
from midspan.core.project.definitions import definitions
from midspan.core.project.local_names import CLOSERS
from tests.core.test_project import Project
from tests.core.test_resolver import resolved

FILES = {
    "app/__init__.py": "from .models import *\n",
    "app/parts/__init__.py": "",
    "app/parts/wheels/__init__.py": "",
    "app/lazy.py": "known = 1\ndef __getattr__(name): ...\n",
    "app/schema.py": "# @generated\nclass Row: ...\n",
    "app/models.py": """
if TYPE_CHECKING:
\tfrom app.lazy import known  # It's (for now) the only one.
LOW, HIGH = 1, 2
class Address:
    street: str
class User:
    def __init__(self, name, address: Address):
        self.name=name
        self.address = address
        (self.born, self.died) = 1, 2
    def pair(self) -> tuple[Address, "User"]: ...
    async def fetch(self) -> Address: ...
class Box(Generic[T]):
    def get(self) -> T: ...
class Row(Model):
    title = CharField()
def build(cls, amount): ...
class Point:
    size: int
    def __new__(cls, radius): ...
""",
    "web/types.ts": """
export interface Address { street: string }
export interface User { name: string; address?: Address; meta: { seen: number } }
export interface Bag { [key: string]: number; size: number }
export const ROLES = {
  admin: 'a',
  nested: { inner: 1 },
} as const
export namespace css { export function toColor(a) {} }
export function make({ width }: { width: number; height: number }) {}
export function send(user: User, to: Partial<Address>) {}
export const { left, right } = pair()
export class Log { constructor(@Inject() private user: User) {} ; open(): Log {} }
export type Place = { kind: 1 } | Address
export default Log
""",
    "web/nested.ts": "export const { first, inner: { second } } = load()\n",
    "web/legacy.js": "const inner = 1\nexports.outer = inner\n",
    "web/broken.ts": "export const first = 1\nexport const second = ;;) {\nexport class Last {}\n",
    "web/Button.tsx": """import { User } from './types'
export interface Props { label: string; owner: User; size?: 'small' | 'large' }
export function Button({ label, owner }: Props) {}
export const Chip = ({ text, onClose }) => {}
""",
    "db/db.go": """package db
type User struct {
\tName string
}
type cache[T any] struct{ Hits int }
type Repo struct {
\tcache[User]
\tSize int
}
func (r Repo) Find(id int) (*User, error) {}
type Admin struct{ User }
var Low, High = 1, 2
""",
    "shop.go": "package shop\ntype Engine struct{}\n",
    "api/api.go": "package api\ntype Reply struct{ Code int }\n",
    "api/api.pb.go": "package api\nfunc (r Reply) GetCode() int {}\nfunc Register() {}\n",
    "src/lib.rs": "pub mod model;\npub mod net;\n",
    "src/net/mod.rs": "pub mod tcp;\npub fn dial() {}\n",
    "src/net/tcp.rs": "pub struct Conn { pub port: u16 }\n",
    "src/model.rs": """pub struct User { pub tags: Vec<Tag>, pub best: Option<Tag> }
pub struct Tag { pub label: String }
""",
    "org/shop/User.java": "package org.shop;\nclass User { List<Tag> tags() {} class Role {} }\n",
    "org/shop/Tag.java": "package org.shop;\nclass Tag { String label; }\n",
    "org/shop/Item.java": "package org.shop;\nimport lombok.Data;\n@Data class Item { int cost; }",
    "Shop/User.cs": """public record Tag(string Label);
public class User {
    public Tag Tag { get; init; }
    public List<Tag> Tags { get; } = new();
    public async Task<Tag> LoadAsync(int retries = 1, bool force = false) {}
}
public static class Greetings { public static void Greet(this User user, int times) {} }
""",
}
PY_TOP = "from app.models import Address, Box, Point, Row, User, build\n"
TS_TOP = """import { Bag, Log, Place, ROLES, User, css, make, send } from './types'
import { Button, Chip, Props } from './Button'
"""
STARTS = {
    "a.py": PY_TOP + "async def f(u: User, us: list[User], by_id: dict[int, User], o):\n    ",
    "web/a.tsx": TS_TOP + "function f(u: User, us: User[], o: any) {\n    ",
    "cmd/a.go": 'import (\n"x.org/shop/api"\n"x.org/shop/db"\n)\nfunc f(r db.Repo, o any) {\n    ',
    "src/a.rs": "use crate::{model::User, net::{self, tcp::Conn}};\nfn f(u: User, c: Conn) {\n    ",
    "org/shop/A.java": "class A {\n  void f(User u, Object o) {\n    ",
    "Shop/A.cs": "class A : User {\n  async void F(User u, object o) {\n    ",
}
IN_FUNCTION = {
    "a.py": [
        ("x = u.│", "name born died"),
        ("u.nick = 1\n    x = u.│", "nick"),
        ("u = u.│", "name"),
        ("(await u.fetch()).│", "street"),
        ("a, b = u.pair()\n    a.│", "street"),
        ("a, b = u.pair()\n    b.│", "name"),
        ("for k, v in by_id.items():\n        v.│", "name"),
        ("for i, v in enumerate(us):\n        v.│", "name"),
        ("x = [v for v in us if v.│]", "name"),
        ("us.sort(key=lambda v: v.│)", "name"),
        ("if (a := u.address):\n        a.│", "street"),
        ("a = u.address or None\n    a.│", "street"),
        ("a = cast(User, o)\n    a.│", "name"),
        ("b: Box[User] = o\n    b.get().│", "name"),
        ("print(f(1,\n        u.│", "name"),
        ("Row(│", "title"),
        ("a: Union[User, None] = o\n    a.│", "name"),
        ("build(User, │", "amount"),
        ("a: User | Address = o\n    a.│", "name street"),
        ("Point(│", "radius"),
    ],
    "web/a.tsx": [
        ("u.meta.│", "seen"),
        ("u.│", "hasOwnProperty"),
        ("us.filter((v) => v.ok).map(v => v.│", "name"),
        ("us.forEach((v, i) => {\n        v.│", "name"),
        ("o.on((v: User) => v.│", "name"),
        ("const { address: a } = u\n    a.│", "street"),
        ("const { │ } = u", "name"),
        ("const [a] = us\n    a.│", "name"),
        ("(o as User).│", "name"),
        ("const a = u.address ?? {}\n    a.│", "street"),
        ("const c = { port: 1 }\n    c.│", "port"),
        ("let a: Place\n    a.│", "kind street"),
        ("let a: User & { age: 1 }\n    a.│", "name age"),
        ("ROLES.nested.│", "inner"),
        ("css.│", "toColor"),
        ("new Log().│", "user"),
        ("make({ │", "width height"),
        ("send(u, { │", "street"),
        ("const all: User[] = [{ │", "name"),
        ('return <Button label="a" │ />', "owner size"),
        ("return (\n        <Button\n            label={o}\n            │", "owner"),
        ('return <Button size="│', "small large"),
        ("return <Chip │", "text onClose"),
        ("return <p>Don't {u.│}</p>", "name"),
        ("function g({ owner }: Props) {\n        owner.address.│", "street"),
        ("function g({\n        a,\n    }: {\n        a: User\n    }) {\n        a.│", "name"),
        ("function g({ │ }: Props) {}", "owner"),
    ],
    "cmd/a.go": [
        ("r.│", "Hits Size"),
        ("db.│", "Low High"),
        ("var v db.Admin\n    v.│", "Name"),
        ("if v, _ := r.Find(1); v.│", "Name"),
        ("o.(*db.User).│", "Name"),
        ("v := new(db.User)\n    v.│", "Name"),
        ("v := make([]db.User, 1)\n    v[0].│", "Name"),
        ("v := []*db.User{\n        {\n            │", "Name"),
        ("go func(v *db.User) { v.│", "Name"),
        ("all := []struct {\n        id int\n    }{}\n    for _, v := range all {\n\tv.│", "id"),
    ],
    "src/a.rs": [
        ("c.│", "port"),
        ("if let Some(t) = &u.best {\n        t.│", "label"),
        ("net::tcp::│", "Conn"),
        ("u.tags.iter().map(|t| t.│", "label"),
        ("u.tags\n        .iter()\n        .for_each(|t| {\n            t.│", "label"),
        ("let Some(t) = &u.best else { return };\n    t.│", "label"),
        ("let User { tags, .. } = u;\n    tags[0].│", "label"),
    ],
    "org/shop/A.java": [
        ("for (var t : u.tags()) t.│", "label"),
        ("u.tags().stream().map(t -> t.│", "label"),
        ("((User) o).│", "tags"),
        ("if (o instanceof User v && v.│", "tags"),
        ("make(User::│", "new"),
    ],
    "Shop/A.cs": [
        ("u.Tag.│", "Label"),
        ("u.│", "Greet"),
        ("base.│", "Tags"),
        ("u.LoadAsync(│", "force"),
        ("(await u.LoadAsync()).│", "Label"),
        ("u.Tags.Where(t => t.│", "Label"),
        ("u.Tags.First().│", "Label"),
        ("var v = new User\n    {\n        │", "Tag"),
        ("if (o is User v && v.│", "Tag"),
        ("var v = o as User;\n    v?.│", "Tag"),
    ],
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("forms"), FILES)


@pytest.mark.parametrize(
    ("name", "marked", "some"),
    [
        *((name, STARTS[name] + a, b) for name, cases in IN_FUNCTION.items() for a, b in cases),
        ("a.py", "from app import │", "User HIGH"),
        ("a.py", "from app.models import │", "known"),
        ("web/a.ts", "import { │ } from './types'", "css right"),
        ("web/a.ts", "export { │ } from './types'", "default"),
        ("src/a.rs", "use crate::{\n    net::{dial},\n    model::{User, │", "Tag"),
        ("tests/a.rs", "use shop::model::│", "Tag"),
        ("cmd/a.go", 'import "x.org/shop"\nvar a shop.│', "Engine"),
        ("a.py", "class B:\n    size = 1\ndef f(one: B):\n    one.│", "size"),
        ("A.java", "import org.shop.User.│", "Role"),
        ("A.java", "import static org.shop.│", "User"),
    ],
)
def test_names_are_found_however_the_file_ends(project, name, marked, some):
    flat, opened = flattened(marked, "rust")
    closed = marked + "".join(f"\n{CLOSERS.get(flat[at], '')}" for at in reversed(opened))
    for text in (marked, closed, marked.replace("    ", "\t").replace("\n", "\r\n")):
        assert set(some.split()) <= resolved(project, name, text).names.keys()


@pytest.mark.parametrize(
    ("name", "marked"),
    [
        ("a.py", "from app.lazy import │"),
        ("a.py", "from app.schema import │"),
        ("a.py", "from app.parts import │"),
        ("a.py", STARTS["a.py"] + "with User() as a:\n        x = a.│"),
        ("a.py", STARTS["a.py"] + "match u:\n        case Admin():\n            x = u.│"),
        ("a.py", STARTS["a.py"] + "User(lambda a, │"),
        ("a.py", STARTS["a.py"] + "User.__init__(self, │"),
        ("web/a.tsx", TS_TOP + "function f(u: User) {\n  if (isAdmin(u)) u.│\n}"),
        ("a.py", "class Meta(ABCMeta):\n    def make(self):\n        x = self.│"),
        ("a.py", "class Maker:\n    def make(self, cls):\n        x = cls.│"),
        ("a.py", "class SizeMixin:\n    def grow(self):\n        x = self.│"),
        ("web/a.ts", "interface A { 'size': 1; b: 2 }\nfunction f(a: A) {\n  a.│\n}"),
        ("web/a.ts", "import { │ } from './nested'"),
        ("web/a.ts", "import { │ } from './legacy'"),
        ("web/a.ts", "import { │ } from './broken'"),
        ("web/a.tsx", TS_TOP + "function f(b: Bag) {\n  b.│\n}"),
        ("web/a.tsx", TS_TOP + "Log.│"),
        ("web/a.tsx", TS_TOP + "new Log().open.│"),
        ("web/a.tsx", TS_TOP + "const a = <Button │ />"),
        ("cmd/a.go", STARTS["cmd/a.go"] + "api.│\n}"),
        ("cmd/a.go", STARTS["cmd/a.go"] + "var v api.Reply\n    v.│\n}"),
        ("cmd/a.go", STARTS["cmd/a.go"] + "v := map[int]db.User{│}\n}"),
        ("org/shop/A.java", STARTS["org/shop/A.java"] + "new Item().│\n  }\n}"),
        ("org/shop/A.java", "class A {\n  Tag make() {\n    │\n  }\n}"),
    ],
)
def test_no_list_is_complete_where_a_name_may_come_from_elsewhere(project, name, marked):
    assert not resolved(project, name, marked).is_complete


@pytest.mark.parametrize(
    ("name", "marked", "names"),
    [
        ("web/a.ts", "import { l│ } from './types'\n\nlet a = left + o.long\n", "left"),
        ("a.py", "from app.models import (\n    LOW,\n    H│\n)\nprint(LOW, HIGH)\n", "HIGH"),
    ],
)
def test_an_import_is_of_what_the_file_uses_and_lacks(project, name, marked, names):
    found = resolved(project, name, marked)
    assert (set(found.names), found.is_complete) == ({names}, False)


@pytest.mark.parametrize(
    "binding",
    [
        "for late in items: pass",
        "with open(path) as late: pass",
        "if late := load(): pass",
        "match size:\n    case [late]: pass",
        "type late = int",
        "first, (second, late) = load()",
        "first = second = late = 0",
        "def load():\n    global late\n    late = 1",
        "".join(f"{' ' * depth}if size:\n" for depth in range(6)) + "      late = 1",
    ],
)
def test_a_complete_list_has_every_name_that_its_module_binds(tmp_path, binding):
    project = Project(tmp_path, {"parts.py": f"size = 1\n{binding}\n"})
    found = resolved(project, "a.py", "from parts import │")
    assert "size" in found.names and ("late" in found.names or not found.is_complete)


@pytest.mark.parametrize(
    "binding",
    [
        "    __slots__ = ('late',)",
        "    def load(cls): cls.late = 1",
        "    def load(self): [self.late, self.size] = 1, 2",
        "    def load(self): object.__setattr__(self, 'late', 1)",
        "    def load(self):\n        with open(path) as self.late: pass",
        "Part.late = 1",
    ],
)
def test_a_complete_list_has_every_name_that_its_class_binds(tmp_path, binding):
    project = Project(tmp_path, {"parts.py": f"class Part:\n    size = 1\n{binding}\n"})
    found = resolved(project, "a.py", "from parts import Part\nx = Part().│")
    assert "size" in found.names and ("late" in found.names or not found.is_complete)


def test_a_long_line_of_fields_is_read_in_linear_time():
    began_s = time.process_time()
    definitions("class A:\n    def f(self): return " + "self.a, " * 10_000, "python")
    assert time.process_time() - began_s < 1


def test_an_extension_method_does_not_ask_for_its_receiver(project):
    found = resolved(project, "Shop/A.cs", STARTS["Shop/A.cs"] + "u.Greet(│")
    assert (found.arguments.parameter, found.arguments.required) == ("times", 1)
