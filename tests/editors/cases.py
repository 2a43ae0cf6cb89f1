"""The holes that every editor must fill alike, and the scripted engine's answers."""

from dataclasses import dataclass

from tests.editors.rig import wait_for


@dataclass(frozen=True)
class Case:
    file_name: str
    before: str
    """The file, with `|` at the cursor."""
    typed: str
    answer: str
    saved: str

    @property
    def name(self):
        return self.file_name.partition(".")[0]


CASES = [
    Case(
        "line_end.py", "import os\n|\n", "home = ", "os.getcwd()", "import os\nhome = os.getcwd()\n"
    ),
    Case(
        "mid_line.dart",
        "send(|, { retry: 2 });\n",
        "pay",
        "load.body",
        "send(payload.body, { retry: 2 });\n",
    ),
    Case("emoji.py", 's = "é🚀"; n = |\n', "le", 'n(s + "🌍")', 's = "é🚀"; n = len(s + "🌍")\n'),
    Case(
        "crlf.c",
        "int a;\r\n|\r\n",
        "int ",
        "b;\nint c;",
        "int a;\r\nint b;\r\nint c;\r\n",
    ),
    Case(
        "several_lines.py",
        "|\n",
        "def add",
        "(a, b):\n    total = a + b\n    return total",
        "def add(a, b):\n    total = a + b\n    return total\n",
    ),
    Case(
        "form_feed.py",
        "a = 1  # x\fy\nb = 2\n|\n",
        "c = ",
        "a * b",
        "a = 1  # x\fy\nb = 2\nc = a * b\n",
    ),
]

SCRIPT = [
    *({"after": case.typed, "text": case.answer} for case in CASES),
    {"after": "ret", "text": "urn"},
    {"after": "area = ", "text": "width * height\nprint(area)\nexit()"},
    {"after": "# 注: ", "text": "設定を読む。次に保存する"},
    {"after": "colour = ", "text": "red", "alternatives": ["green", "blue"]},
    {"after": "if bad {\n", "text": "\treturn err"},
    *({"after": "if flat:\n", "indent": s, "text": f"{s}pass"} for s in ("\t", "  ", "   ")),
    {"after": "print(", "text": "len(xs)"},
    {"after": "let t = to", "text": "tal()", "delay_s": 1},
    {"after": "slow =", "text": " 1", "delay_s": 1},
    {"after": "TOKEN=", "text": "guess"},
    {"after": "rate = ", "text": "tax_pct / 100"},
    {"after": "shipping_cost", "text": " * 2"},
    {"after": "net", "text": "_due + 1"},
    {"after": "net_due", "text": " + 1"},
]

TOTAL = "def total(values):\n    result = 0\n    %s\n        result += value\n    return result\n"
REAL_HOLE = Case(
    "total.py", TOTAL % "for|", " ", "value in values:", TOTAL % "for value in values:"
)

ARMS = {"ant": {"model": "m-ant"}, "bee": {"model": "m-bee"}}
ARM_TEXTS = {"ant": "'ant' * 2", "bee": 'len("bee")'}
SCRIPT += [
    {"model": ARMS[arm]["model"], "after": "bug = ", "text": text}
    for arm, text in ARM_TEXTS.items()
]

CALLER = "def take(size|):\n    pass\n\n\ndef run():\n    take(4)\n"
"""For a new parameter, whose value the caller does not have."""
MAIL = """def deliver(text|):
    pass

def greet(user):
    deliver("hello"%s)
    deliver(
        "bye",%s
    )
"""
NEWSLETTER = 'from mail import deliver\n\ndef post(user):\n    deliver("news"%s)\n'
"""With `MAIL`, three calls that need a new parameter. This file is not open."""
GUARDED = "def load():\n    start()\n    try|\n    text = read()\n    log(text)\n"
HANDLED = (
    GUARDED.replace("|", ":").replace("    text", "        text").replace("    log", "        log")
)
HANDLED += "    except Exception:\n        raise\n"
WALK = """def total(head):
    |current = head
    while current is not None:
        log("é😀", current.value)
        current = step()
%s    return current
"""
"""For a rename. The gap can push the last use off the screen."""


def wait_until_indexed(folder, path):
    """By the index of the path's own folder. That of a folder around it may be ready sooner."""

    def holds_it(table):
        is_own = table.with_name("root").read_bytes() == bytes(path.parent)
        return is_own and bytes(path) in table.read_bytes()

    wait_for(lambda: any(map(holds_it, folder.glob("cache/midspan/index/*/index.sqlite"))))
