"""Next edits through the real server. The engine is the rules alone, as for a masked model."""

import json
import re
import subprocess

import pytest

from tests.lsp.editor import eventually, position_after

SCRIPT = [{"after": "never", "edit": name, "until_cancelled": True} for name in ("slow", "late")]
SCRIPT += [{"after": "value = ", "text": "1"}]
TOKEN = "ghp_" + "R7kq2Zx9LmP4vTb8NcY1hWd6JsE3uAf5GoXi"
WALK = """def total(head):
    current = head
    count = 0
    while current is not None:
        count += current.value
        log(current)
        current = step(head)
    return count
"""


class File:
    """A document that is edited by naming text, a key at a time."""

    def __init__(self, editor, name, text, language="python"):
        self.editor, self.text, self.version, self.line = editor, text, 1, 0
        self.uri = editor.open(name, text, language).uri

    def splice(self, start, stop, text):
        span = {"start": self._position(start), "end": self._position(stop)}
        self.text = self.text[:start] + text + self.text[stop:]
        self.line = self._position(start + len(text))["line"]
        self.send({"range": span, "text": text})

    def send(self, *changes):
        self.version += 1
        document = {"uri": self.uri, "version": self.version}
        params = {"textDocument": document, "contentChanges": changes}
        self.editor.notify("textDocument/didChange", params)

    def retype(self, old, new, after=""):
        start = self.text.index(old, self.text.index(after) + len(after))
        self.splice(start, start + len(old), "")
        for count, key in enumerate(new):
            self.splice(start + count, start + count, key)

    def replace_all(self, text):
        self.text = text
        self.send({"text": text})

    def ask(self, line=None, kind=2, **context):
        params = {
            "textDocument": {"uri": self.uri, "version": self.version},
            "position": {"line": self.line if line is None else line, "character": 0},
            "context": {"triggerKind": kind, **context},
        }
        return self.editor.send("textDocument/copilotInlineEdit", params)

    def offer(self, line=None, **more):
        edits = self.editor.reply(self.ask(line, **more))["result"]["edits"]
        return edits[0] if edits else None

    def offered_line(self, line=None):
        return (edit := self.offer(line)) and edit["range"]["start"]["line"]

    def accept(self, edit):
        assert edit["textDocument"] == {"uri": self.uri, "version": self.version}
        self.splice(*(self._offset(edit["range"][end]) for end in ("start", "end")), edit["text"])

    def accept_all(self):
        for _ in range(12):
            if not (edit := self.offer()):
                return self.text
            self.accept(edit)
        pytest.fail("The offers never end")

    def _position(self, offset):
        return position_after(self.text[:offset], self.editor.encoding)

    def _offset(self, position):
        return next(n for n in range(len(self.text) + 1) if self._position(n) == position)


@pytest.fixture
def opened(editor):
    files = []

    def opened(text=WALK, name="walk.py", language="python"):
        files.append(File(editor, name, text, language))
        return files[-1]

    yield opened
    for file in files:
        editor.notify("textDocument/didClose", {"textDocument": {"uri": file.uri}})


@pytest.mark.parametrize("text", [WALK, WALK.replace("\n", "\r\n"), WALK.replace("    ", "\t")])
def test_one_rename_leads_to_all_the_others(opened, text):
    file = opened(text.replace("log(", "log('😀', "))
    renamed = file.text.replace("current", "node")
    file.retype("current", "node")
    first = file.offer()
    assert (first["text"], first["range"]["start"]["line"]) == ("node", 3)
    assert file.accept_all() == renamed


@pytest.mark.parametrize("after", ["while", "+=", "log", "log(current)"])
def test_a_rename_may_start_at_any_use(opened, after):
    file = opened()
    file.retype("current", "node", after)
    assert file.accept_all() == WALK.replace("current", "node")


def test_the_rest_of_the_edited_line_comes_first(opened):
    file = opened(WALK.replace("step(head)", "current.next"))
    file.retype("current", "node", after="log(current)")
    file.accept(file.offer())
    assert "        node = node.next\n" in file.text


@pytest.mark.parametrize(
    ("language", "text", "old", "new", "result"),
    [
        (
            "python",
            "def send(url):\n    pass\n\ntimeout = 1\nsend(home)\nsend(pick(a, b))\n",
            "url",
            "url, timeout",
            "def send(url, timeout):\n    pass\n\ntimeout = 1\n"
            "send(home, timeout)\nsend(pick(a, b), timeout)\n",
        ),
        (
            "go",
            "func put(ctx Context, key string) {\n}\n\nfunc f() {\n\tput(c.ctx(), name)\n}\n",
            "ctx Context, ",
            "",
            "func put(key string) {\n}\n\nfunc f() {\n\tput(name)\n}\n",
        ),
        (
            "typescript",
            "const s = {\n  name: z.string().min(1),\n  slug: z.string().min(1),\n};\n",
            "min(1)",
            "min(1).optional()",
            "const s = {\n  name: z.string().min(1).optional(),\n"
            "  slug: z.string().min(1).optional(),\n};\n",
        ),
        (
            "python",
            "def a():\n    start()\n    trace(1)\n\ndef b():\n    start()\n    trace(1)",
            "    trace(1)\n",
            "",
            "def a():\n    start()\n\ndef b():\n    start()",
        ),
        (
            "python",
            "def a():\n    db.open()\n    x()\n\ndef b():\n    db.open()\n    y()\n",
            "open()",
            "open()\n    db.lock()",
            "def a():\n    db.open()\n    db.lock()\n    x()\n\n"
            "def b():\n    db.open()\n    db.lock()\n    y()\n",
        ),
        (
            "python",
            '"""Tools."""\n\nimport sys\n\nprint(sys.argv, 0)\n',
            "0",
            "os.getcwd()",
            '"""Tools."""\n\nimport sys\nimport os\n\nprint(sys.argv, os.getcwd())\n',
        ),
    ],
    ids=["parameter", "no parameter", "siblings", "deleted line", "added line", "import"],
)
def test_each_kind_of_edit_is_followed(opened, language, text, old, new, result):
    file = opened(text, "kinds.txt", language)
    file.retype(old, new)
    assert file.accept_all() == result


def test_other_open_files_come_after_this_one(opened):
    other = opened("from a import fetch_all\n", "b.py")
    file = opened("def fetch_all():\n    pass\n\nrows = fetch_all()\n", "a.py")
    file.retype("fetch_all", "load_all")
    file.accept(file.offer())
    other.accept(file.offer())
    assert other.text == "from a import load_all\n"


@pytest.mark.parametrize("send_project", [False, True])
def test_a_server_is_asked_about_other_files_only_if_it_may_be(editor, opened, send_project):
    editor.configure(engine="http://far", send_project=send_project)
    opened("from a import fetch_all\n", "b.py")
    file = opened("def fetch_all():\n    pass\n\nrows = fetch_all()\n", "a.py")
    file.retype("fetch_all", "load_all")
    file.accept(eventually(file.offer))  # An automatic request does not wait for the new engine.
    assert bool(file.offer()) == send_project


def test_a_use_is_found_at_the_far_end_of_a_long_file(opened):
    file = opened("old_total = 0\n" + "pass\n" * 20_000 + "print(old_total)\n")
    file.retype("old_total", "new_total")
    assert file.offered_line() == 20_001


def test_a_rename_within_lines_just_typed_counts(opened):
    file = opened("pass\n")
    file.retype("pass", "pass\ncurrent = head\nshow(head)\nprint(current)")
    file.retype("current", "node")
    assert file.offered_line() == 3


def test_several_cursors_make_one_edit_each(opened):
    file = opened()
    for start, stop, text in [(0, 7, ""), *((n, n, key) for n, key in enumerate("node"))]:
        spans = [
            {
                "start": {"line": y, "character": x + start},
                "end": {"line": y, "character": x + stop},
            }
            for y, x in ((3, 10), (1, 4))
        ]
        file.send(*({"range": span, "text": text} for span in spans))
    assert (file.offer(1)["text"], file.offered_line(1)) == ("node", 4)


def test_what_the_user_deleted_is_never_put_back(opened):
    file = opened("get(a)\nget(b, retries=3)\nget(c)\n")
    file.retype("a)", "a, retries=3)")
    file.retype(", retries=3", "", after="get(b")
    for line in range(3):
        assert "retries" not in (file.offer(line, kind=1) or {"text": ""})["text"]


def test_undo_takes_an_edit_out(opened):
    file = opened()
    file.retype("current", "node")
    file.retype("count", "count ", after="return")
    file.retype("node", "current")
    assert file.offer() is None


def test_an_offer_that_was_undone_does_not_come_back(opened):
    file = opened()
    file.retype("current", "node")
    file.accept(file.offer())
    file.retype("node", "current", after="while")
    assert file.offered_line() == 4


def test_a_refusal_holds_until_its_line_changes(start):
    editor = start()
    editor.wait_until("idle")
    file = File(editor, "walk.py", WALK)
    editor.wait_until("ready")
    file.retype("current", "node")
    editor.notify("midspan/editDismissed", {"id": file.offer()["id"]})
    file.splice(0, 0, "\n\n")
    assert file.offered_line(5) == 6
    file.retype("None", "END")
    assert file.offered_line(5) == 5


def test_a_client_that_reports_no_refusals_refuses_by_moving_away(opened):
    file = opened()
    file.retype("current", "node")
    assert [file.offered_line(line) for line in (1, 3, 1)] == [3, 3, 4]
    assert file.offered_line(3) != 3


def test_an_answer_for_text_that_has_changed_is_dropped(opened, editor):
    file = opened()
    file.retype("current", "late")
    asked = file.ask()
    eventually(lambda: editor.calls("automatic"))
    file.splice(0, 0, "import a\nimport b\n")
    assert editor.reply(asked)["result"] == {"edits": []}
    assert file.offered_line(3) == 5
    file.version -= 1
    assert file.offer() is None


def test_words_that_merely_contain_the_name_stay(opened):
    file = opened("id = pick()\nwidth = 3\nvalid = width > id\nprint(valid)\n")
    file.retype("id", "key")
    assert file.accept_all() == "key = pick()\nwidth = 3\nvalid = width > key\nprint(valid)\n"


@pytest.mark.parametrize(
    ("old", "begun"), [("current", "no"), ("current", ""), ("", "no"), ("ent", "")]
)
def test_typing_through_an_offer_doubles_nothing(opened, old, begun):
    file = opened()
    file.retype("current", "node")
    assert file.offered_line() == 3
    file.retype(old, begun, after="while ")
    assert file.accept_all() == WALK.replace("current", "node")


def test_a_line_that_is_being_typed_is_not_added_again(opened):
    file = opened("def a():\n    db.open()\n\ndef b():\n    db.open()\n")
    file.retype("open()", "open()\n    db.lock()")
    assert file.offered_line() == 5
    file.retype("open()", "open()\n    db.l", after="def b")
    assert file.offer() is None


def test_the_end_of_the_line_being_typed_is_left_to_ghost_text(opened):
    file = opened("size =\nsize =\n")
    file.retype("=", "= 3")
    file.splice(len(file.text) - 1, len(file.text) - 1, " ")
    assert file.offer() is None
    file.retype("3", "4")
    assert file.offered_line() == 1


def test_a_completion_goes_first_and_the_edit_follows(opened, editor):
    other = editor.open("other.js", "value = |", "javascript")
    file = opened()
    file.retype("current", "slow")
    asked = file.ask()
    eventually(lambda: editor.calls("automatic"))
    assert other.ghost() == "1"
    assert editor.reply(asked)["result"]["edits"][0]["text"] == "slow"


def test_formatting_and_reloads_are_no_edits(opened, editor):
    text = "a = f('x',1)\nkeep()\nb = f('y',2)\nkeep()\nc = f('x',1)\n"
    file = opened(text)
    file.replace_all(text.replace("'x',1", '"x", 1', 1).replace("'y',2", '"y", 2'))
    assert file.offer(4, kind=1) is None

    file = opened(WALK, "on_disk.py")
    editor.explain()
    (editor.root / "on_disk.py").write_text(changed := WALK.replace("current", "node", 1))
    file.replace_all(changed)
    assert file.offer(1) is None
    file.replace_all(changed.replace("count", "total", 1))
    assert file.offered_line(2) == 4


def test_private_files_are_neither_history_nor_target(opened, editor):
    editor.configure(exclude=["secret.py"])
    secret, file = opened("hidden_name = count\nprint(current)\n", "secret.py"), opened()
    secret.retype("count", "hidden_count")
    assert secret.offer() is None
    file.retype("current", "node")
    assert "hidden" not in file.accept_all() + json.dumps(editor.calls())


PLACEHOLDER = 'login("admin", "changeme")\n'


@pytest.mark.parametrize("asker", ["source", "target"])
@pytest.mark.parametrize(
    ("name", "value", "is_offered"),
    [("plain.py", "hunter", True), ("local.py", "hunter", False), ("plain.py", TOKEN, False)],
    ids=["shared", "ignored", "credential"],
)
def test_an_edit_that_may_be_secret_stays_in_its_file(
    opened, editor, asker, name, value, is_offered
):
    subprocess.run(["git", "init", "-q", editor.root], check=True)
    (editor.root / ".gitignore").write_text("local.py\n")
    target, source = opened(PLACEHOLDER, "tracked.py"), opened(PLACEHOLDER, name)
    source.retype("changeme", value)
    offer = {"source": source, "target": target}[asker].offer(kind=1)
    assert (offer and offer["text"]) == (value if is_offered else None)
    # A model may read the file that the edit was made in, as it does for a completion there.
    about_others = [one for one in editor.calls() if not is_window_of(name, one)]
    assert is_offered or value not in json.dumps(about_others)


def is_window_of(name, call):
    return call.get("path") == name and call["next_edit"] and call["next_edit"]["original"]


@pytest.mark.parametrize(("name", "more"), [("local.py", ""), ("b.py", f'KEY = "{TOKEN}"\n')])
def test_another_files_secret_lines_are_not_sent(opened, editor, name, more):
    subprocess.run(["git", "init", "-q", editor.root], check=True)
    (editor.root / ".gitignore").write_text("local.py\n")
    opened(f"from a import fetch_all\n{more}", name)
    file = opened("def fetch_all():\n    pass\n", "a.py")
    file.retype("fetch_all", "load_all")
    assert file.offer(kind=1) is None


def test_a_file_that_becomes_private_leaves_the_history(opened, editor):
    first, file = opened("current = 1\n", "soon.py"), opened("from soon import current\n")
    first.retype("current", "node")
    assert file.offer()
    editor.configure(exclude=["soon.py"])
    assert file.offer() is None


@pytest.mark.parametrize(
    "off", [{"next_edits": False}, {"languages": {"python": {"next_edits": False}}}]
)
def test_a_setting_turns_it_off(opened, editor, off):
    editor.configure(**off)
    file = opened()
    file.retype("current", "node")
    assert file.offer(kind=1) is None


def test_a_line_with_a_diagnostic_goes_before_nearer_ones(opened):
    file = opened()
    file.retype("current", "node")
    at = {"line": 5, "character": 0}
    edit = file.offer(diagnostics=[{"range": {"start": at, "end": at}, "message": "unknown"}, 7])
    assert edit["range"]["start"]["line"] == 5


def test_a_request_without_a_position_is_refused(editor):
    reply = editor.reply(editor.send("textDocument/copilotInlineEdit", {"textDocument": {}}))
    assert re.search("position", reply["error"]["message"])


def test_the_arena_logs_each_offer_once_and_no_code(start):
    editor = start(arena="blind", arms={"one": {}, "two": {"model": "other"}})
    file = File(editor, "walk.py", WALK)
    editor.wait_until("ready")
    file.retype("current", "node")
    file.accept(file.offer())
    second = file.offer()["id"]
    assert file.offer()["id"] == second
    editor.notify("midspan/editDismissed", {"id": second})
    editor.explain()
    [log] = (editor.home / "state/midspan/arena").iterdir()
    events = list(map(json.loads, log.read_text().splitlines()))
    assert [(e["event"], e["outcome"]) for e in events] == [
        ("next_edit", "accepted"),
        ("next_edit", "dismissed"),
    ]
    assert "node" not in log.read_text()


@pytest.fixture
def project(start):
    """Saves files, and opens the first once the index has the others."""

    def project(files, language="python", **settings):
        editor = start(**settings)
        subprocess.run(["git", "init", "-q", editor.root], check=True)
        for name, text in files.items():
            (editor.root / name).parent.mkdir(exist_ok=True)
            (editor.root / name).write_bytes(text.encode())
        file = File(editor, *next(iter(files.items())), language)
        editor.wait_until("ready")
        return file

    return project


def walk(file, files):
    """Takes each offer as an editor does. Returns the files that it opened, by name."""
    editor, opened, offer = file.editor, {file.uri: file}, eventually(file.offer)
    while offer:
        uri = offer["textDocument"]["uri"]
        if uri not in opened:
            assert offer["textDocument"]["version"] is None
            name = uri.removeprefix(f"{editor.root.as_uri()}/")
            opened[uri] = File(editor, name, files[name].lstrip("\ufeff"), "")
            offer, shown = opened[uri].offer(offer["range"]["start"]["line"]), offer
            assert (offer["id"], offer["range"]) == (shown["id"], shown["range"])
        opened[uri].accept(offer)
        offer = opened[uri].offer()
    assert all((editor.root / name).read_bytes() == files[name].encode() for name in files)
    return {uri.rpartition("/")[2]: one.text for uri, one in opened.items() if one is not file}


CALLER = "from shop.mail import send\n\ndef greet(user):\n    send(\n        '😀',\n    )\n"
SHOP = {
    "shop/mail.py": "def send(text):\n    pass\n",
    **{f"shop/caller{n}.py": CALLER for n in range(11)},
    "shop/windows.py": "\ufeff" + CALLER.replace("\n", "\r\n"),
    "module.py": "from shop import mail\nuser = 1\nmail.send('a')\nsocket.send('send')\n",
    "foreign.py": CALLER.replace("shop.mail", "smtp"),
    "own.py": "def send(text):\n    pass\nuser = 1\nsend('a')\n",
    "secret.py": f'{CALLER}KEY = "{TOKEN}"\n',
    "ignored.py": CALLER,
    "private.py": CALLER,
    ".gitignore": "ignored.py\n",
    ".midspanignore": "private.py\n",
}


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ("text", "text, user", {r"(        )'😀',(\r?\n)": r"\g<0>\1user,\2", r"'a'": "'a', user"}),
        ("send", "post", {r"(?<!')(?<!socket\.)send": "post"}),
    ],
    ids=["parameter", "rename"],
)
def test_a_changed_definition_reaches_its_uses_in_closed_files(project, old, new, changes):
    file = project(SHOP)
    file.retype(old, new)
    names = [name for name in SHOP if re.search("caller|windows|module", name)]
    wanted = {name.removeprefix("shop/"): SHOP[name].lstrip("\ufeff") for name in names}
    for pattern, replacement in changes.items():
        wanted = {name: re.sub(pattern, replacement, text) for name, text in wanted.items()}
    assert walk(file, SHOP) == wanted
    assert TOKEN not in json.dumps(file.editor.calls())


def test_a_refused_offer_in_a_closed_file_gives_way_to_the_next(project):
    file = project({name: SHOP[name] for name in ("shop/mail.py", "shop/caller0.py", "module.py")})
    file.retype("text", "text, user")
    first = eventually(file.offer)
    file.editor.notify("midspan/editDismissed", {"id": first["id"]})
    assert first["textDocument"]["uri"].endswith("/shop/caller0.py")
    assert eventually(file.offer)["textDocument"]["uri"].endswith("/module.py")


def test_a_client_without_jumps_gets_its_own_files_guesses_before_closed_files(project):
    mail = "def send(text):\n    pass\n\ndef queue(text):\n    pass\n"
    file = project({"shop/mail.py": mail, "module.py": SHOP["module.py"]})
    file.retype("text", "text, user")
    file.accept(eventually(file.offer))
    assert file.text == mail.replace("text", "text, user")
    assert eventually(file.offer)["textDocument"]["uri"].endswith("/module.py")


def test_an_edit_with_a_credential_reaches_no_closed_file(project):
    file = project({name: SHOP[name] for name in ("shop/mail.py", "module.py")})
    file.retype("text", "text, user")
    assert eventually(file.offer)
    file.retype("pass", f'login("{TOKEN}")')
    assert file.offer() is None


def test_the_import_for_a_name_comes_from_a_closed_file(project):
    file = project({"main.py": "import os\n\nx = 0\n", "shop/cart.py": "class Cart:\n    pass\n"})
    file.retype("0", "Cart()")
    file.accept(eventually(file.offer))
    assert file.text == "import os\nfrom shop.cart import Cart\n\nx = Cart()\n"
