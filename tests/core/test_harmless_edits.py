"""Make the first change, then take each offer.

`«old|new»` is the user's change, and `‹old|new›` one that must follow. Nothing else may change.
"""

import re

import pytest

from midspan.engine import Trigger
from tests.core.editing import take_offers

OWN, FOLLOWING = r"(?s)«(.*?)\|(.*?)»", r"(?s)‹(.*?)\|(.*?)›"


def check(language, marked, **options):
    before = re.sub(FOLLOWING, r"\1", marked)
    old, new = (re.sub(OWN, side, before).split("\n") for side in (r"\1", r"\2"))
    at = before[: before.index("«")].count("\n")
    made = take_offers(old, at, new[at : at + 1 + len(new) - len(old)], language, **options)
    assert "\n".join(made) == re.sub(FOLLOWING, r"\2", re.sub(OWN, r"\2", marked))


def cases(table):
    rows = [part.partition("\n") for part in table.split("\n== ")[1:]]
    return [pytest.param(title.split(":")[0], f"{text}\n", id=title) for title, _, text in rows]


# `§` is a use of the renamed variable, and `@@` the one that the user renames.
RENAMES = r"""
== python: strings, members and keywords
def load(db, request):
    @@ = db.find(request.user)  # the user
    db.run("SELECT * FROM user", §)
    row["user"] = f"user {§.id:>{§.width}}"
    send(user=§)
    return fetch("/api/user", lambda user: user, lambda user=§: user, lambda: §)
def other(user, account):
    return user.user
== python: closures, classes and comprehensions
def f():
    § = 0
    def inner():
        nonlocal §
        § += 1
    def own():
        user = 1
        return user
    def top():
        global user
        user = 2
    class A:
        user = 3
        def m(self):
            return §
    return [user for user in §], @@
== javascript: shorthand, patterns and blocks
function f(request) {
  const @@ = request.user; // user
  fetch("/api/user", `user ${§}`, { user: 1 }, { ‹user|user: account› });
  for (const user of users) log(user);
  { let { user } = request; log(user); }
  list.map((user) => user.id, () => §);
  return { ‹user|user: account›, [§]: <user user={§}>user</user> };
}
== typescript: a rename that starts in a pattern
function f({ «user|user: account» }: Props, g: (user: User) => void) {
  const copy: { user: string } = { ‹user|user: account› };
  return §?.user;
}
== go: redeclaration and shadowing
func f(r Request) T {
	@@, err := load(r.user, "user")
	§, ok := other(§)
	if user := §.Parent; user != nil {
		log(user)
	}
	return T{user: §}
}
func g(user int) int { return user }
== rust: macros, shorthand and a second let
fn f(r: Request) -> T {
    let @@ = r.user;
    println!("user {§} {{user}} {}", §.user, user = 1);
    let t = T { ‹user|user: account› };
    if let Some(user) = § { log(user) } else { log(§) }
    let user = §.clone();
    T { user }
}
== java: a field and a method of the same name
class A {
  int user;
  int f() {
    log(user);
    int @@ = this.user + user();
    return send("user", §, A::user);
  }
  int g(int user) { return user; }
}
== c: a tag, a member and a prototype
int g(int user);
int f(struct user *r) {
  struct user *@@ = r->user;
  { int user = 1; log(user); }
  return send("user", §->user);
}
== c: a header that holds C++
namespace a {
int f(R r) {
  auto @@ = std::move(r.user);
  { auto user = static_cast<int>(r); log(user); }
  return §;
}
}
== cpp: a lambda and a loop
int f(R r) {
  auto @@ = r.user;
  for (auto user : §) { log(user); }
  return run([&](int user) { return user; }, [§] { return §; }, A::user);
}
== csharp: named arguments and anonymous objects
class A {
  object F(R r) {
    var @@ = r.user;
    Send(user: §, $"user {§}", user => user, new T { user = § });
    return new { ‹user|user = account›, Id = § };
  }
}
== kotlin: templates
fun f(r: R) {
    val @@ = r.user
    send(user = §, "user $§ ${§.user}")
    list.map { user -> user }
}
== swift: labels and optional binding
func f(r: R) {
    let @@ = r.user
    send(user: §, "user \(§)")
    if let user = § { log(user) }
}
== php: closures
<?php
function f($r) {
    $@@ = $r->user + user();
    send("user $§", 'user $user', user: $§);
    $g = function () use ($§) { return $§; };
    return function () { $user = 1; return $user; };
}
== ruby: blocks and symbols
def f(r)
  @@ = r.user
  send(:user, "user #{§}", user: §)
  list.each { |user| log(user) }
  list.each { § = 1 }
  send(user:‹| account›)
end
def g
  user = 1
end
== lua: a second local
local function f(r)
  local @@ = r.user
  send("user", { user = §, [§] = 1 })
  local user = §.parent
  return user
end
== shellscript: words and quotes
f() {
  local @@=1
  echo user "user $§ ${§}" '$user'
}
g() { echo "$user"; }
== dart: without a grammar, only within the block
void f(r) {
  var @@ = r.user;
  send("user", r.user, user: 1); // user
  print(§);
}
void g(user) {
  print(user);
}"""

HARMS = r'''
== python: another scope and a clash
def a(text):
    «count|n» = text.count("a")
    return ‹count|n›
def b(count, n):
    return count + n
== python: a variable that is spelled like another language's literal
def a():
    «on|enabled» = 1
    return ‹on|enabled›
def b(on):
    return on
== python: a name that is taken
def a(count, n):
    «count|n» = count + 1
    return count
== java: a call is changed to another method
class A {
  void add(String s) {}
  void put(String s) {}
  void f() { «add|put»("a"); }
}
== python: a call is changed to another function
def add(s): pass
def put(s): pass
«add|put»("a")
== python: another object's member
def f(user, path):
    log(user.«name|title»)
    log(path.name)
    log(user.‹name|title›)
== python: another class's member
class A:
    def f(self):
        self.«size|length» = 1
        return self.‹size|length›
class B:
    def f(self):
        self.size = 1
== python: another flag
class A:
    def __init__(self):
        self.ready = «True|False»
        self.verify_tls = True
== python: another number
retries: int = «3|5»
port: int = 3
port = 3
x[3]
== go: another string
func f() {
	host := "«localhost|example»"
	proxy := "localhost"
}
== json: another key
{
  "debug": «false|true»,
  "public": false,
  "tls": false
}
== yaml: another key
debug: «false|true»
public: false
== python: another constant
level = logging.«DEBUG|INFO»
floor = logging.DEBUG
== css: another property
a {
  color: «red|blue»;
  background: red;
}
== ini: another key, without a grammar
debug = «false|true»
public = false
== toml: another key
retries = «3|5»
port = 3
== python: lines that are still needed
def f():
«    limit = 10
|»    names = load_names()
‹    shown = names[:limit]
|›    return names
== json: a trailing comma
[{
«  "debug": true,
|»  "a": 1
}, {
  "a": 2,
  "debug": true
}]
== python: a docstring that looks like code
"""Use it so:

from helpers import here
"""

‹|import os

›path = «1|os.getcwd()»
== python: a class with its module's name
import sys‹|
from datetime import datetime›
t = «1|datetime.now()»
== python: a variable with a module's name
def f():
    return «1|queue.pop()»
== python: a parameter on a line of its own
def f(
    a: int,
    size: int,«|
    priority: int,»
):
    total = a + size
    return total
def g(priority):
    f(1, 2‹|, priority›)
    f(
        1,
        2,‹|
        priority,›
    )
== python: a value that is in scope
def allocate(«|uid»):
    pass
def f(req):
    log(req.uid)
    allocate(‹|req.uid›)
def g():
    allocate()
    uid = 1
== c: dead code
int f(int a) {
  if (a > 1) {
    return 1;
  }
  if (a > 2) {
    return 2;
  }«|
  return a;»
}
== typescript: a second declaration
function f() {
  start();«|
  const timer = now();»
}
function g() {
  const timer = 1;
  log(timer);
  log(2);
  start();
}
== python: an undefined name
def f(lock):
    db.open()«|
    db.take(lock)»
def g():
    db.open()'''


@pytest.mark.parametrize(("language", "marked"), cases(RENAMES))
def test_a_rename_reaches_the_variables_own_uses_only(language, marked):
    marked = marked.replace("@@", "«user|account»").replace("§", "‹user|account›")
    check(language, marked, trigger=Trigger.INVOKED)


@pytest.mark.parametrize("trigger", [Trigger.AUTOMATIC, Trigger.INVOKED])
@pytest.mark.parametrize(("language", "marked"), cases(HARMS))
def test_no_offer_does_harm(language, marked, trigger):
    check(language, marked, trigger=trigger)


def test_strings_and_comments_change_once_the_user_has_changed_one():
    strings = 'get("/api/«v1|v2»/a")\nget("/api/‹v1|v2›/b")\nget(v1)  # /api/v1/c\n'
    check("python", strings)
    check("python", "# The «colour|color» of a.\nf(colour)\n# The ‹colour|color› of b.\n")
