"""Signatures, keywords, blocks, fields and variants. The marks are those of test_harmless_edits."""

import re

import pytest

from midspan.core.scopes import Scopes
from midspan.engine import Edit, next_edit
from tests.core.editing import Rules, take_offers
from tests.core.test_harmless_edits import FOLLOWING, OWN, cases, check

SIGNATURES = """
== python: a call of several lines keeps its comments
def send(url«|, retries», body): pass
def f(retries):
    send(
        home,  # Where.‹|
        retries,›
        text,
    )
    send(home,‹|
         retries,›
         text)
    send(home‹|, retries›, body=text)
    send(url=home, body=text‹|, retries=retries›, **more)
== python: the last is removed
def send(url«, body|»): pass
send(
    home,  # Where.‹
    text,  # What.|›
)
send(‹body=text, |›url=home)
send(
    home‹,
    text|›
)
== python: a move, made once in each of many calls
def send(«url, body|body, url»): pass
send(‹1, 2|2, 1›)
send(‹3, 4|4, 3›)
send(‹5, 6|6, 5›)
send(‹7, 8|8, 7›)
send(‹9, 0|0, 9›)
send(‹1, 3|3, 1›)
send(‹1, 4|4, 1›)
send(‹|url=›home, body=text)
send(
    ‹home,  # Where.
    text|text,
    home›,‹|  # Where.›
)
== python: a renamed parameter moves nothing
def send(«url|to», body): pass
send(home, text)
== python: a constructor, and a member as the value
class Cart:
    def __init__(self, items«|, owner»): pass
class Shop:
    def __init__(self):
        self._owner = 1
    def open(self):
        return Cart([]‹|, self._owner›)
== python: the call's own result is no value
def send(url«|, reply»): pass
def f():
    reply = send(home)
== python: a dataclass's field
@dataclass
class Point:
    x: int«|
    y: int»
def f(y):
    return Point(1‹|, y›)
== python: another class's method, and a module's function
import os
class A:
    def join(self, a«|, b»): pass
    def f(self, b):
        self.join(1‹|, b›)
        os.path.join(1)
        ", ".join(b)
class B:
    join = print
    def f(self, b):
        self.join(1)
== java: an overload that still fits
class A {
  void put(int a«|, int b») {}
  void put(final String text) { log(); }
  void f(int b) { put("a"); }
}
== go: names that share a type, and a value by its type
import "context"
func put(«|ctx context.Context, »a, b int) {}
func f(c context.Context) {
	put(‹|c, ›1, 2)
	other.put(1, 2)
}
== rust: within a macro
fn put(a: u8«, b: u8|») {}
fn f() { assert_eq!(put(1‹, g(2, 3)|›), 4); }
== c: a prototype, and a comment before a comma
int put(int a, int b‹|, int size›);
int put(int a, int b«|, int size») { return a; }
int f(int size) { return put(1 /* a */, 2‹|, size›); }
== typescript: an argument of many lines
function run(«|signal: Signal, »job: () => void) {}
function f(signal: Signal) {
  run(‹|signal, ›() => {
    work();
  });
}
== swift: labels
func put(a: Int«|, to b: Int», c: Int) {}
func f(b: Int) { put(a: 1‹|, to: b›, c: 2) }
== python: one keyword leads to the rest
def send(url, body, retries, log=None): pass
send(
    home,
    «|body=»text,
    ‹|retries=›3,
    ‹|log=›sink,
)
send(away, ‹|body=›note, ‹|retries=›1)
== csharp: keywords for a constructor
class A {
  A(int width, int height) {}
  A F() { return new A(«|width: »1, ‹|height: ›2); }
}"""

BLOCKS = '''
== python: try
def f(path):
    start()«|
    try:»
‹|    ›    text = read(path)
‹|    ›    if text:
‹|    ›        log("""a
b""")
‹|    ›    else:
‹|    ›        stop()‹|
    except Exception:
        raise›

    return text
== python: an if takes in the uses of its variables
def f(path):
\tstart()«|
\tif path:»
‹|\t›\ttext = read(path)

‹|\t›\tlog(text)

\tend()
== python: a handler that is there
def f():
    start()«|
    try:»
‹|    ›    work()
    except OSError:
        pass
== python: a new block's own body is left to the user
def f(a):
    start()«|
    if a:
        »
    work()
== python: a changed condition
if «a|b»:
    work()
more()
== python: in a docstring
"""
Say«|
try:»
again
"""
== typescript: try, with its brace closed by the editor
function f() {
  start();«|
  try {»‹}|›
‹|  ›  const a = read();

‹|  ›  use(a);‹|
  } catch (error) {
    throw error;
  }›

  end();
}
== go: if
func f(ok bool) {
\tstart()«|
\tif ok {»
‹|\t›\twork(
‹|\t›\t\t1,
‹|\t›\t)‹|
\t}›
}
== java: try
class A {
    void f() {
        start();«|
        try {»
‹|    ›        work();‹|
        } catch (Exception e) {
            throw new RuntimeException(e);
        }›
    }
}
== lua: if
local function f(ok)
  start()«|
  if ok then»
‹|  ›  work()‹|
  end›
end'''

MEMBERS = """
== java: a field, and then the constructor's calls
class Cart {
  private final List<Item> items;«|
  private final User owner;»

  Cart(List<Item> items‹|, User owner›) {
    this.items = items;‹|
    this.owner = owner;›
  }
  void setItems(List<Item> items) {
    this.items = items;
  }
  static Cart of(User owner) { return new Cart(null‹|, owner›); }
}
== typescript: a field goes before optional parameters
class Cart {
  private items: Item[];«|
  readonly owner: User;»
  constructor(items: Item[]‹|, owner: User›, limit = 3) {
    this.items = items;‹|
    this.owner = owner;›
  }
}
== typescript: a field that has its value
class Cart {
  private items: Item[];«|
  private count = 0;»
  constructor(items: Item[]) {
    this.items = items;
  }
}
== csharp: a property
class Cart {
  public int Size { get; }«|
  public User Owner { get; }»
  public Cart(int size‹|, User owner›) {
    Size = size;‹|
    Owner = owner;›
  }
}
== cpp: an initialiser list
class Cart {
  int size_;«|
  User owner_;»
  Cart(int size‹|, User owner›) : size_(size)‹|, owner_(owner)› {}
};
== go: a literal
type Cart struct {
\tSize int«|
\tOwner *User `json:"owner"`»
}
func NewCart(size int‹|, owner *User›) *Cart {
\treturn &Cart{
\t\tSize: size,‹|
\t\tOwner: owner,›
\t}
}
== rust: a literal on one line
struct Cart {
    size: u8,«|
    pub owner: User,»
}
impl Cart {
    fn new(size: u8‹|, owner: User›) -> Self {
        Self { size‹|, owner› }
    }
}
== python: a field that is set in the constructor
class Cart:
    def __init__(self, items‹|, owner›, limit=3):
        self.items = items«|
        self.owner = owner»
== rust: a variant
enum Shape {
    Dot,
    Circle(f64),«|
    Square { side: f64 },»
}
fn area(shape: Shape, other: Other) -> f64 {
    match other {
        Other::Dot => 0,
        Other::Circle(r) => 1,
    };
    match shape {
        Shape::Dot => 0.0,
        Shape::Circle(r) => {
            r * r
        }‹|
        Shape::Square { .. } => todo!(),›
    }
}
== rust: arms that spell their variants
enum Color { Red, Green«|, Blue» }
fn name(color: Color) -> &str {
    match color {
        Color::Red => "red",
        Color::Green => "green",‹|
        Color::Blue => "blue",›
    }
}
== python: a variant
class Color(Enum):
    RED = 1
    GREEN = 2«|
    BLUE = 3»
def f(color):
    match color:
        case Color.RED:
            return stop()
        case Color.GREEN:
            return go()‹|
        case Color.BLUE:
            raise NotImplementedError›
        case _:
            return None
== typescript: never after a case that falls through
enum Color {
  Red,
  Green,«|
  Blue,»
}
function f(color: Color) {
  switch (color) {
    case Color.Red:
      return 1;‹|
    case Color.Blue:
      throw new Error("not implemented");›
    case Color.Green:
    default:
      return 2;
  }
}
== go: a constant
const (
\tRed Color = iota
\tGreen«|
\tBlue»
)
func f(c Color) {
\tswitch c {
\tcase Red:
\t\tstop()
\tcase Green:
\t\tdrive()‹|
\tcase Blue:
\t\tpanic("not implemented")›
\t}
}
== java: a variant
enum Color { RED, GREEN«|, BLUE» }
class A {
  int f(Color c) {
    return switch (c) {
      case RED -> 1;
      case GREEN -> 2;‹|
      case BLUE -> throw new UnsupportedOperationException();›
    };
  }
}"""


@pytest.mark.parametrize(("language", "marked"), cases(SIGNATURES + BLOCKS + MEMBERS))
def test_the_rest_of_a_change_is_offered(language, marked):
    check(language, marked)


@pytest.mark.parametrize(("language", "marked"), cases(SIGNATURES + BLOCKS + MEMBERS)[::3])
def test_no_offer_adds_a_syntax_error_while_the_change_is_being_typed(language, marked):
    head, old, new, tail = re.split(OWN, re.sub(FOLLOWING, r"\1", marked))
    lines, at = (head + old + tail).split("\n"), head.count("\n")
    for keys in range(len(new)):
        typed = (head + new[:keys] + tail).split("\n")
        edit = Edit(lines[at], tuple(typed[at : at + 1 + len(typed) - len(lines)]))
        if offer := next_edit(Rules(), "\n".join(typed), [edit], at, language=language):
            before = Scopes(typed, language)
            after = before.replaced(offer.line, offer.line + offer.replaced, offer.new)
            assert after.error_count() <= before.error_count()


def test_calls_are_mended_beside_a_minified_line_of_them():
    minified = "rows = [" + "load(2), " * 20_000 + "]"
    lines = ["def load(path): pass", "size = 1", "load(1)", minified]
    mended = take_offers(lines, 0, ["def load(path, size): pass"], "python")
    assert mended[2:] == ["load(1, size)", minified]


@pytest.mark.parametrize("language", ["python", "plaintext"])
def test_only_the_start_of_a_minified_line_is_read(language):
    scopes = Scopes(["data = [" + "t, " * 50_000 + "last]"], language)
    first, *others = scopes.words_on(0)
    assert first.is_written and {word.text for word in others} == {"t"}
