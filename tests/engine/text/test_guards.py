"""Where an answer ends and which part of it is sound, in each language. `|` is the cursor."""

from dataclasses import dataclass
from random import Random

import pytest

from midspan.core.grammars import GRAMMARS
from midspan.engine.text.gap import Gap
from midspan.engine.text.lexing import is_left_open
from midspan.engine.text.surroundings import Surroundings
from midspan.engine.text.syntax import MAX_REGION_CHARS, PARSED_LANGUAGES, count_errors
from midspan.engine.text.trimming import EmptyBlock

GARBAGE = "if (ball.G 0 ball.radius"


@dataclass(frozen=True)
class Sample:
    """A file is `top`, any number of functions, and `bottom`."""

    header: str
    closer: str = "}"
    statement: str = "%s(1);"
    block: tuple[str, str] = ("if (a) {", "}")
    top: str = ""
    bottom: str = ""
    comment: str = "// "

    def function(self, body):
        return "".join(f"  {line}\n" for line in (self.header, f"  {body}", self.closer) if line)

    def file(self, body, before=1, after=1):
        other = self.function(self.statement % "go")
        text = other * before + self.function(body) + other * after
        text = text if self.top.endswith(("{\n", ":\n")) else text.replace("\n  ", "\n")[2:]
        return self.top + text + self.bottom

    def lines(self, *lines):
        return ("\n    " if self.top.endswith(("{\n", ":\n")) else "\n  ").join(filter(None, lines))


IN_CLASS = {"top": "class A {\n", "bottom": "}\n"}
SCRIPT = Sample("f(a) {", **IN_CLASS)
SAMPLES = {
    "c": Sample("void f(int a) {"),
    "cpp": Sample("void f(int a) const {", top="class A {\n", bottom="};\n"),
    "csharp": Sample("public void F(bool a) {", **IN_CLASS),
    "go": Sample("func f(a bool) {", statement="%s(1)", block=("if a {", "}"), top="package p\n"),
    "java": Sample("public void f(boolean a) {", **IN_CLASS),
    "javascript": SCRIPT,
    "javascriptreact": SCRIPT,
    "lua": Sample("function f(a)", "end", "%s(1)", ("if a then", "end"), comment="-- "),
    "php": Sample("public function f($a) {", top="<?php\nclass A {\n", bottom="}\n"),
    "python": Sample("def f(a):", "", "%s(1)", ("if a:", ""), "class A:\n", comment="# "),
    "ruby": Sample("def f(a)", "end", "%s(1)", ("if a", "end"), comment="# "),
    "rust": Sample("fn f(a: bool) {", block=("if a {", "}"), top="impl A {\n", bottom="}\n"),
    "shellscript": Sample("f() {", "}", "%s 1", ("if a; then", "fi"), comment="# "),
    "typescript": Sample("private f(a: boolean): void {", **IN_CLASS),
    "typescriptreact": SCRIPT,
}
# Files that hold no functions: a file, a line that fits its gap, and one that breaks it.
DATA_SAMPLES = {
    "css": ("a {\n  top: 0;\n  |\n}\n", "color: red;", "color red: ;)"),
    "html": ("<div>\n  <br>\n  |\n</div>\n", '<p class="a">b</p>', '<p class="a>b</p>'),
    "json": ('{\n  |\n  "b": 2\n}\n', '"a": 1,', '"a" 1,'),
    "jsonc": ('{\n  // Note.\n  |\n  "b": 2\n}\n', '"a": 1,', '"a" 1,'),
    "toml": ("[a]\nb = 1\n|\n", 'c = "d"', "c = d e"),
    "yaml": ("a:\n  b: 1\n  |\n", "c: d", "c: d: ]e"),
}
every_language = pytest.mark.parametrize(("language", "sample"), SAMPLES.items(), ids=SAMPLES)


def gap_at(source, language, count=count_errors):
    prefix, _, suffix = source.rpartition("|")
    return Gap(Surroundings.of(prefix, suffix), language, count)


def test_every_grammar_has_a_sample():
    assert SAMPLES.keys() | DATA_SAMPLES.keys() == PARSED_LANGUAGES


@pytest.mark.parametrize("language", DATA_SAMPLES)
def test_data_and_markup_are_parsed(language):
    source, good, bad = DATA_SAMPLES[language]
    gap = gap_at(source, language)
    assert gap.is_sound(good) and not gap.is_sound(bad)


@every_language
@pytest.mark.parametrize("functions", [1, 2000], ids=["small", "cut window"])
def test_a_body_goes_to_its_end_or_its_last_sound_line(language, sample, functions):
    gap = gap_at(sample.file("|", functions, functions), language)
    one, two, three = (sample.statement % name for name in ("one", "two", "three"))
    opener, closer = sample.block
    body = sample.lines(one, opener, f"  {two}", closer, three)
    rest = sample.file("|").partition("|")[2]
    assert not gap.scope.is_whole(body) and gap.scope.is_whole(body + rest)
    assert gap.scope.may_end(body) and not gap.scope.may_end(sample.lines(one, opener))
    assert gap.fit(body + rest).text == body
    assert gap.fit(sample.lines(one, two, GARBAGE, three)).text == sample.lines(one, two)
    assert gap.fit(sample.lines(one, two, "one) 0 (two", three)).text == sample.lines(one, two)
    assert gap.fit(sample.lines(*[one] * 5)).text == one
    assert gap.fit(sample.lines(one, two, "thr"), is_finished=False).text == sample.lines(one, two)


@every_language
@pytest.mark.parametrize("functions", [1, 2000], ids=["small", "cut window"])
@pytest.mark.parametrize("nearby", ["", GARBAGE], ids=["whole", "broken"])
def test_only_an_answers_own_errors_count(language, sample, functions, nearby):
    source = sample.file(f"{sample.statement % 'one'}\n    |", functions, functions)
    before, _, after = source.rpartition(sample.statement % "go")
    gap = gap_at(before + (nearby or sample.statement % "go") + after, language)
    assert gap.errors_added(sample.statement % "two") == 0
    assert gap.errors_added(GARBAGE) > 0
    assert gap.is_sound(sample.block[0]) and not gap.is_sound(GARBAGE)


@every_language
def test_a_big_file_is_parsed_no_more_than_a_small_one(language, sample):
    parsed = []
    source = sample.file(f"{sample.statement % 'one'}\n    |", 20_000, 20_000)
    gap_at(source, language, lambda text, _: parsed.append(text) or 1).errors_added(GARBAGE)
    assert 0 < max(map(len, parsed)) < MAX_REGION_CHARS + 100


@every_language
def test_comments_are_told_from_code_and_strings(language, sample):
    def is_in_comment(line):
        return gap_at(sample.file(line), language).is_in_comment

    assert is_in_comment(f"{sample.comment}it's |") and is_in_comment(f"x {sample.comment}a|b")
    assert not is_in_comment(f'x("{sample.comment}|')
    assert not is_in_comment(f'x("{sample.comment}", |')
    assert not is_in_comment(f"x| {sample.comment}note")
    assert not is_in_comment(sample.lines(f"{sample.comment}note", "|"))


DOCUMENTED = 'def f():\n    """\n    Says:\n\n    things\n    """\n    return 1\n'


@pytest.mark.parametrize(
    ("language", "source", "expected"),
    [
        ("python", 'def f():\n    """Adds |', True),
        ("python", '"""\nAdds |', True),
        ("python", 'x = """\n# |\n"""', False),
        ("c", "/*\n * Adds |\n */", True),
        ("c", "#include <st|", False),
        ("c", "char c = '\"'; // |", True),
        ("javascript", "x = `\n// |\n`", False),
        ("javascript", "x = /[/*]/;\ny = |", False),
        ("rust", "fn f<'a>() { // |", True),
        ("shellscript", "ls /* ${#a} |", False),
        ("lua", "--[[\nAdds |\n]]", True),
        ("markdown", "# Title |", False),
        ("nim", "x = 1 # Adds |", True),
        ("", "url = http://a|", False),
    ],
)
def test_other_comments(language, source, expected):
    assert gap_at(source, language).is_in_comment == expected


@pytest.mark.parametrize("quote", ['"', "'"])
def test_a_window_may_start_anywhere_in_a_docstring(quote):
    text = DOCUMENTED.replace('"', quote) * 3
    for start in range(len(DOCUMENTED)):
        if text[start] != quote:
            gap = gap_at(text[start:] + "def g():\n    |\n" + text, "python")
            assert isinstance(gap.scope, EmptyBlock), start
            assert (gap.errors_added("go()"), gap.errors_added("go(")) == (0, 1), start


@pytest.mark.parametrize(
    ("language", "source", "is_empty"),
    [
        ("python", 'def f():\n    """Does:\n    this."""\n    # Soon.\n|\n\nx = 1', True),
        ("python", "def f(a,\n      b):  # note\n    |", True),
        ("python", "if a:\n    b\nelse:\n    |\nc", True),
        ("python", "if a:\r\n\t|\r\nelse:\r\n\tb", True),
        ("python", "def f():\n    |\n\n    return 1", False),
        ("python", "def f(a,\n      b):\n    |\n    return 1", False),
        ("python", "x = 1\n# Note:\n|", False),
        ("python", 'def f():\n    """Args:\n    |\n    """', False),
        ("python", "def f():|", False),
        ("python", "|", False),
        ("csharp", "void F()\n{\n    |\n}", True),
        ("java", "void f()\n        throws E {\n    |\n}", True),
        ("javascript", "run(() => {\n  |\n});", True),
        ("javascript", "if (a) {\n} else {\n  |", True),
        ("javascript", "f(a) {|}", False),
        ("go", "switch a {\n|\ncase 1:\n}", False),
        ("go", "switch a {\ncase 1:\n\t|\ncase 2:\n}", True),
        ("ruby", "xs.each do |x|\n  |\nend", True),
        ("kotlin", "fun f() {\n    |\n}", True),
        ("", "def f():\n    |", True),
        ("markdown", "Steps:\n|", False),
        ("typescript", "class A {\n  a = 1;\n  #notify(): void {\n    |\n  }\n}", True),
        ("go", "switch a {\ncase 1:\n\tb()\ndefault:\n\t|\n}", True),
        ("go", "switch a {\ncase 1:\n\t|\ndefault:\n\tb()\n}", True),
        ("gdscript", "if a:\n\tb()\nelse:\n\t|", True),
        ("ruby", "def f(a,\n      b)\n  |\nend", True),
        ("lua", "local function f(\n  a\n)\n  |\nend", True),
        ("python", "from itertools import repeat\n|", False),
        ("python", "start = span.begin\n|", False),
    ],
)
def test_which_blocks_are_empty(language, source, is_empty):
    assert isinstance(gap_at(source, language).scope, EmptyBlock) == is_empty


BLOCKS = {
    "doubled block end": ("go", "if bad {\n\t|\n}", "return err\n}", "return err"),
    "doubled closers": ("javascript", "run(() => {\n  |\n});", "a();\n  b();\n});", "a();\n  b();"),
    "doubled end": ("lua", "if a then\n  |\nend", "b()\nend\nc()", "b()"),
    "closer at any depth": ("c", "void f() {\n  |\n}", "a();\n  }\n  b();", "a();"),
    "no closer below": ("c", "void f() {\n  |\n", "a();\n}\nint b;", "a();\n}"),
    "only an outer closer below": (
        "c",
        "void f() {\n  if (a) {\n    |\n}",
        "b();\n  } else {\n    c();",
        "b();\n  }",
    ),
    "no end below": ("ruby", "def f\n  |\n", "a\nend\nb", "a\nend"),
    "open brace": ("c", "void f() {\n  |\n}", "if (a) {\n    b();", "if (a) {\n    b();\n  }"),
    "opener with no body": ("python", "def f():\n  |", "a\n  b\n  if c:", "a\n  b"),
    "try with no except": ("python", "def f():\n  |", "a\n  try:\n    b", "a"),
    "wrong indentation": ("python", "def f():\n  |", "a\n  b\n     c", "a\n  b"),
    "wrong dedent": ("python", "def f():\n  |", "if a:\n      b\n    c", "if a:\n      b"),
    "string at column 0": ("python", "def f():\n  |", 'a = """\nb\n"""\nc', 'a = """\nb\n"""'),
    "directive": ("c", "void f() {\n  |\n}", "a();\n#if B\n  b();\n#endif\n  c();", None),
    "repeats the suffix": ("python", "if a:\n  |\nb = 2", "c = 1\nb = 2", "c = 1"),
    "doubled indentation": ("python", "if a:\n    |", "    b\n        c", "b\n    c"),
    "doubled on one line": ("python", "if a:\n    |", "    b\n    c", "b\n    c"),
    "tabs": ("go", "func f() {\n\t|\n}", "if a {\n        b()\n    }", "if a {\n\t\tb()\n\t}"),
    "column 0": ("python", "def one():\n|", "    a = 1\n    return a", None),
    "blank first line": ("python", "def f():\n    |", "\n    a\n    b", "a\n    b"),
    "CRLF": ("python", "def f():\r\n  |\r\n", "a\r\n  b\r\n", "a\n  b"),
    "control token": ("python", "def f():\n  |", "a\n  b<|endoftext|>\n  c", "a\n  b"),
    "loop of two lines": ("python", "def f():\n  |", "a\n  b\n  " * 3, "a\n  b"),
    "deepening loop": ("python", "if a:\n |", "b\n if c:\n  if c:\n   if c:", "b"),
    "counting loop": ("python", "if a:\n |", "\n ".join(f"x{n} = {n}" for n in range(9)), "x0 = 0"),
    "a short count": ("python", "if a:\n |", "x[0] = 1\n x[1] = 2\n x[2] = 3", None),
    "equal arguments": ("python", "if a:\n |", "f(\n  None,\n  None,\n )", None),
    "looping arguments": ("python", "if a:\n |", "b\n f(" + "\n  None," * 9 + "\n )", "b"),
    "loop in a line": ("python", "if a:\n |", "b\n f(" + "a, b, " * 9 + ")", "b"),
    "stuck condition": (
        "c",
        "void f() {\n |\n}",
        "a();\n if (!b->c && !b->c && !b->c) d();",
        "a();",
    ),
    "stuck in words": ("python", "if a:\n |", "b\n c = d(1) or d(1) or d(1)", "b"),
    "a chain of checks": ("javascript", "if (a) {\n |\n}", "b()\n c = d && d.e && d.e.f", None),
    "one statement under many conditions": (
        "c",
        "int f() {\n |\n}",
        "\n ".join(f"if ({name}) {{\n  return 0;\n }}" for name in "abcde"),
        "\n ".join(f"if ({name}) {{\n  return 0;\n }}" for name in "abc"),
    ),
    "one word under many conditions": (
        "python",
        "for a in b:\n |",
        "\n ".join(f"if {name}:\n  continue" for name in "cdefg"),
        None,
    ),
    "closing alike": (
        "javascript",
        "f(() => {\n |\n})",
        "a(b(c(\n   ).go()\n  ).go()\n ).go()",
        None,
    ),
    "nested ends": ("lua", "do\n |\nend", "if a then\n  if b then\n   c()\n  end\n end", None),
    "next clause": ("go", "switch a {\ncase 1:\n\t|\n}", "b()\ndefault:\n\tc()", "b()"),
    "heredoc in a call": ("ruby", "def f\n  |\nend", "run(<<~SQL)\n    a\n  SQL\n  b", None),
    "quote in a pattern": ("ruby", "def f\n  |\nend", "a if b =~ /[(']/\n  c\n  d", None),
    "only a docstring": ("python", "def f():\n  |", '"""Adds.\n\n  More.\n  """', None),
    "no grammar": ("scala", "fun f() {\n  |\n}", f"a()\n  b()\n  {GARBAGE}", "a()\n  b()"),
    "a first line is a best guess": ("python", "if a:\n  |", f"{GARBAGE}\n  b", GARBAGE),
}


@pytest.mark.parametrize(("language", "source", "written", "text"), BLOCKS.values(), ids=BLOCKS)
def test_fitting_a_block(language, source, written, text):
    assert gap_at(source, language).fit(written).text == (text or written)


SOUND_LINES = {
    "macro before": ("c", "int a;\n|\n", "API void f(State *s);"),
    "type above": ("c", "static void\nins|\n    int b)\n{\n}", "ert(struct list *a,"),
    "macro after": ("cpp", "class A {\n  A();\n  |\n};", "A(A &&other) NOEXCEPT;"),
    "end within a namespace": ("cpp", "namespace a {\nvoid f() {\n  g();\n|\n\n}  // a", "}"),
    "end within two": (
        "cpp",
        "namespace a {\nnamespace b {\nvoid f() {\n  g();\n|\n} // b\n}",
        "}",
    ),
    "opening tag": ("php", "|\n\nclass A {}\n", "<?php"),
    "end of a case": ("shellscript", "case $a in\n  b)\n    c\n    |\n  *) d ;;\nesac", ";;"),
    "escaped quote": ("shellscript", "a\n|", "if b it\\'s; then"),
    "condition goes on": ("go", "func f() {\n\ta()\n\t|\n}", "if b ||"),
    "condition goes on in words": ("python", "a\n|", "if (b and"),
    "arrow goes on": ("java", "void f() {\n  a();\n  |\n}", "run(() ->"),
    "returned pattern": ("javascript", "function f() {\n  a();\n  |\n}", "return /[(]/.test(b);"),
    "verbatim string": ("csharp", "a();\n|", 'F(@"c:\\", b);'),
    "raw string": ("cpp", "void f() {\n  a();\n  |\n}", 'g(R"(a"b)");'),
    "opens a long string": ("go", "func f() {\n\ta()\n\t|\n}", "b := `"),
    "opens an element": ("typescriptreact", "x = (\n  <div>\n    |\n  </div>\n);", "<ul>"),
    "opens a value": ("javascript", "a();\n|", "const b = c && ("),
    "opens an item": ("javascript", "x = {\n  |\n  b: 1,\n};", "a: {"),
    "attribute": ("csharp", "class A {\n  int a;\n  |\n}", "[Fact]"),
    "bracket in a comment": ("c", "/*\n |\n */", "* a (b"),
    "lifetime": ("rust", "fn f() {\n  a();\n  |\n}", "'outer: loop {"),
}


@pytest.mark.parametrize(("language", "source", "line"), SOUND_LINES.values(), ids=SOUND_LINES)
def test_a_true_line_is_sound(language, source, line):
    assert gap_at(source, language).is_sound(line)


def test_a_macro_excuses_no_other_error():
    assert not gap_at("int a;\n|\n", "c").is_sound("API void f(State *s));")


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [("python", 'a = """b', True), ("go", "a := `", True), ("python", 'a = "b', False)],
)
def test_only_a_long_string_stays_open(language, text, expected):
    assert is_left_open(text, language) == expected


def test_python_indentation_counts_and_mending_counts_against():
    gap = gap_at("def f():\n    a = 1\n|\n        b = 2\n", "python")
    assert gap.errors_added("    if a:") < gap.errors_added("    c = 3")
    assert gap_at("def f():\n    a = 1\n|\n", "python").errors_added("      b = 2") == 1
    assert gap_at("def f():\n|\n", "python").errors_added("return 1") == 1


def test_a_line_of_two_megabytes_is_not_parsed():
    gap = gap_at("x = [" + "1, " * 700_000 + "|]", "python", lambda text, language: 1 / 0)
    assert (gap.fit("2]").text, gap.errors_added("2")) == ("2", 0)


@pytest.mark.parametrize("language", [*GRAMMARS, "", "latex", "markdown", "xml"])
def test_any_text_gives_an_answer_or_a_reason(language):
    random = Random(language)
    bits = [*"{}()[]:;,'\"`#\\%é🚀\0\f", "\n", "\n", "\n  ", "\n\t", '"""', "/*", "*/", "end", "a "]

    def noise():
        return "".join(random.choices(bits, k=random.randrange(12)))

    for _ in range(40):
        gap = gap_at(noise() + random.choice(["", "{\n  ", ":\n"]) + "|\n" + noise(), language)
        written = noise()
        text, reason = gap.fit(written, is_finished=random.random() < 0.5)
        assert bool(text.strip()) != bool(reason)
        is_one_line = not text.partition("\n")[2].strip(" \t)]}")  # It may bring its closers.
        assert is_one_line or (gap.errors_added(text) <= 0 and gap.is_sound(text))
