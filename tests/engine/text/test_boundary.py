"""What is offered meets the text on both sides. `|` is the cursor, and `¿` where doubt starts."""

import pytest

from midspan.core.completion import Trigger
from midspan.engine.text.syntax import count_errors
from tests.engine.text.scripts import decode, request_at

JS, TS, JSX = "javascript", "typescript", "javascriptreact"
IN_RUST = "fn f() {\n    go();\n    %s\n}\n"
IN_JAVA = "class A {\n  void f() {\n    %s\n  }\n}\n"
OPTIONS = 'x = <select>\n  <option value="a">A</option>\n  <option |></option>\n</select>;\n'
TABBED = "def total(xs):\n\treturn sum(xs)\n\ndef product(xs):\n\t|\n"
PRODUCT = "result = 1\n    for x in xs:\n        result *= x\n    return result"
LONG = "    go();\n" * 1000

UNASKED = {
    "keeps its space": (JS, "const d = |res.json();", "await ¿fetch(url)", "await "),
    "before the tail's word": (JS, "const d = |res.json();", "await res.json();", "await "),
    "would glue": (JS, "const d = |res.json();", "await", ""),
    "lengthens the next word": ("python", "self.|name = 1", "full_name = 1", ""),
    "mends its word": ("python", "user_|me = 1", "name = 1", "na"),
    "cut in a string": ("python", "print(|)", '"hello ¿world")', ""),
    "whole string": ("python", "print(|)", '"hello world")', '"hello world"'),
    "cut in a docstring": ("python", "def f():\n    |", '"""Adds them ¿up."""', ""),
    "cut in a character": ("c", "void f() {\n  char c|\n}", " = '¿a';", " ="),
    "cut in a template": (JS, "url = |", "`/users/¿${id}`", ""),
    "cut in a placeholder": ("python", 'print(f"|")', 'total {count¿:d}")', "total"),
    "cut after a quote": (JS, "log('|');", "saved',¿ name);", "saved"),
    "quote in a comment": ("python", "x = |", "one()  # it's ¿odd", "one()  # it's"),
    "comments out the tail": ("python", "x = [|]", "first # and", "first"),
    "open call": ("python", "with op|", "en(¿path) as f:", "en"),
    "open index": ("python", "name = |", "sys.argv[¿1]", "sys.argv"),
    "cut in a call": ("python", "c = |", "Counter(words, ¿other)", "Counter"),
    "closed call": ("python", "with op|", "en(path) as f:", "en(path) as f:"),
    "open block": (TS, "function f(a: T) {\n  go();\n  if |\n}", "(a.ok) {", "(a.ok)"),
    "open block in Rust": ("rust", IN_RUST % "for |", "x in xs {", "x in xs"),
    "open block in a long one": ("rust", IN_RUST % f"for |\n{LONG}", "x in xs {", "x in xs"),
    "block that is closed": ("rust", IN_RUST % "for |\n        x;\n    }", "x in xs {", None),
    "long block": ("rust", f"fn f|\n{LONG}}}", "(a: u8) {", None),
    "a switch's brace": (
        "go",
        f"func f() {{\n  switch a {{\n  case |\n  }}\n}}\n{LONG}",
        "Big{b:",
        "Big",
    ),
    "opened out of sight": (
        "java",
        f"class A {{\n{LONG}    int a|\n}}",
        " = count} ¿0",
        " = count",
    ),
    "list that is closed": ("python", "x = |\n    1,\n)", "total(", None),
    "list whose items stand further out": (
        "cpp",
        f'void f() {{\n{LONG}    che|\n"a"\n"b"));\n}}',
        "ck(parse(state,",
        None,
    ),
    "C++ in a header": ("c", "struct A {\n  int si|\n};", "ze() const { return n; }", None),
    "under a macro": ("c", "API\nsize_t length|\n", "(const struct buffer *b);", None),
    "quotes in a long string": (
        "java",
        IN_JAVA % 'String s =\n      """\n      {\n        "ite|\n      """;',
        'ms": [',
        None,
    ),
    "comma after a generator": ("python", "x = (\n    *(a for a in f(b)|),\n)", ",", ""),
    "callback": (JS, "run(|);", "async () => {", "async () =>"),
    "closes its own line": ("python", "x = f(\n    g(a|\n    b)", ", count),", None),
    "tab before code": ("python", "def f(x):\n|print(x)", "    y = print(x)", ""),
    "code not yet indented": ("python", "def f(x):\n|print(x)", "result = print(x)", ""),
    "within the indentation": ("python", "if x:\n  |  print(x)", "  y = print(x)", ""),
    "indented code": ("python", "def f(x):\n    |g(x)", "return g(x)", "return "),
    "punctuation": (JS, "run(() => {\n  go()\n|", "})", ""),
    "past mending": ("python", "x = |", "total(values) 0 ¿len", "total(values)"),
    "past mending in Go": ("go", "func f() {\n\tx := |\n}", "first second ¿third", "first"),
    "stray closer": ("python", "def f():\n    return |", "len(xs))", "len(xs)"),
    "stray closer, no grammar": ("scala", "val n = |", "count(xs))", "count(xs)"),
    "goes on from above": (JS, "x = rows\n  .fil|", "ter(ok).map¿(f)", "ter(ok).map"),
    "a clause": ("python", "if a:\n    b\nel|", "if ready ¿and c:", "if ready"),
}
EITHER = {
    "closing tag": (JSX, OPTIONS, 'value="b">B</option>', 'value="b"'),
    "arrow in a tag": (JSX, "x = <A | />;", "on={() => a > b} />;", "on={() => a > b}"),
    "element's end": ("html", "<li>|</li> <!-- all -->", "First</li><li>Second", "First"),
    "type arguments": ("rust", "type A = Vec<Box|>;", "<Rule>>;", "<Rule>"),
    "second list": ("python", "json.loads|(text)", "(json.dumps(text))", ""),
    "name and list": ("python", "os.path.jo|(root, name)", "in(root, root)", "in"),
    "second index": ("python", "x = sys.ar|[0]", "gv[1]", "gv"),
    "chain": ("python", "x = op|(size)", "en(path).read(size)", "en(path).read"),
    "ignored tail": ("python", "if | not in key:\n    go()", "kind(value):", "kind(value)"),
    "ignored tail, no body": ("python", "if | not in key:", "kind(value):", "kind(value)"),
    "no operand at all": ("python", "y = | + 1", "return", ""),
    "fence": ("makefile", "clean:\n|", "```python", ""),
    "fence after code": (JS, "x = |", "count;```", "count;"),
    "fence in a block": ("python", "def f():\n    |", "return 1\n    ```\n    a", "return 1"),
    "fence in a string": ("python", "x = |", "'```python'", None),
    "fence in Markdown": ("markdown", "Run:\n\n|", "```python", None),
    "recipe": ("makefile", "app: main.c\n|", "\tcc main.c", None),
    "recipe in spaces": ("makefile", "A = a \\\n  b\napp: a\n|", "  cc main.c", "\tcc main.c"),
    "Go has tabs": ("go", "func f() {\n|\n}", "    return nil", "\treturn nil"),
    "body in tabs": ("python", TABBED, PRODUCT, PRODUCT.replace("    ", "\t")),
    "first block": ("python", "def double(x):\n  |", "  return x", "return x"),
    "first blocks": (
        "python",
        "def f(x):\n  |",
        "  if x:\n        go()\n    return x",
        "if x:\n    go()\n  return x",
    ),
    "leading space": ("python", "def f(a):\n    b = a\n    |", " return b", "return b"),
    "doubled space": ("python", "total = |", " count", "count"),
    "next line's brace": (JS, "function f(a) {\n  go(a);\n  |\n}", "}", ""),
    "next line's paren": ("python", "run(\n    a,\n    b|\n)", ", count)", ", count"),
    "next line's end": ("lua", "function f(a)\n  go(a)\n  |\nend", "end", ""),
    "an inner end": ("lua", "function f(a)\n  if a then\n    go()\n  |\nend", "end", None),
    "braces within a line": ("cmake", f"if(ENV{{C|\n{LONG}", "OLOUR})", None),
    "equals the next": ("python", "with a:\n    f.readl|\n    f.readline()", "ine()", None),
}
ASKED = {
    "brings its brace": ("rust", IN_RUST % "for |", "x in xs {", "x in xs {\n    }"),
    "brings it before the tail": (JS, "run(|);", "() => {", "() => {\n}"),
    "punctuation": (JS, "run(() => {\n  go()\n|", "})", None),
    "an inner brace": (JS, "function f() {\n  if (a) {\n    go();\n  |\n}", "}", None),
    "between braces": (
        "go",
        "func f() {\n\tif err != nil {|}\n}",
        "log(err)\n        return err\n    }\n}",
        "\n\t\tlog(err)\n\t\treturn err\n\t",
    ),
    "after its break": ("go", "if err != nil {|}", "\n\treturn err\n}", "\n\treturn err\n"),
    "closed on its line": (JS, "run(() => {|});", "go(); });", "\n    go();\n"),
    "typed header": (TS, "function f(): number {|}", "return 1;", "\n    return 1;\n"),
    "an object": (JS, "if (a) x = {|};", "a: 1};", "a: 1"),
    "a pattern": (JS, "for (const {|} of rows) go();", "id} of rows) go();", "id"),
    "an import": (TS, "import {|} from 'a';", "b} from 'a';", "b"),
    "a literal": ("go", "for _, a := range []int{|} {\n}", "1, 2} {", "1, 2"),
    "in a string": (JS, "s = 'if (a) {|}';", "b}';", "b"),
}


def offered(language, source, *scripts, **fields):
    completion, _ = decode(request_at(source, language, **fields), *scripts)
    assert bool(completion.text) != bool(completion.reason)
    return completion


def cases(table):
    rows = [(*case, case[2] if text is None else text) for *case, text in table.values()]
    return pytest.mark.parametrize(("language", "source", "script", "text"), rows, ids=list(table))


@cases(UNASKED | EITHER)
def test_unasked(language, source, script, text):
    assert offered(language, source, script, eagerness=0.6).text == text


@cases(ASKED | EITHER)
def test_asked(language, source, script, text):
    assert offered(language, source, script, trigger=Trigger.INVOKED).text == text


@pytest.mark.parametrize("language", ["python", "kotlin"])
@pytest.mark.parametrize("trigger", [Trigger.INVOKED, Trigger.AUTOMATIC])
def test_broken_alternatives_go_if_one_is_sound(language, trigger):
    scripts = "len(xs))", "len(xs)", "len(xs", "sum(xs)"
    completion = offered(language, "def f():\n    return |", *scripts, trigger=trigger)
    assert (completion.text, *completion.alternatives) == ("len(xs)", "sum(xs)")


def test_broken_answers_stay_if_there_is_no_other():
    completion = offered("python", "x = |", "a b", "c d", trigger=Trigger.INVOKED)
    assert (completion.text, *completion.alternatives) == ("a b", "c d")


def test_an_alternative_brings_no_second_argument_list():
    source, scripts = "os.path.jo|(root, name)", ("in(root, name)", "in(root, root)")
    completion = offered("python", source, *scripts, trigger=Trigger.INVOKED)
    assert (completion.text, completion.alternatives) == ("in", ())


@pytest.mark.parametrize(
    ("language", "source", "indent", "text"),
    [
        ("python", "def f(x):\n|", "\t", "\tif x:\n\t\tgo()"),
        ("python", "def f(x):\n|", "  ", "  if x:\n    go()"),
        ("python", "def f(x):\n|", "", "    if x:\n        go()"),
        ("python", "def f(x):\n|", "oops", "    if x:\n        go()"),
        ("python", "if a:\n    b\ndef f(x):\n|", "\t", "    if x:\n        go()"),
        ("gdscript", "func f(x):\n|", "  ", "  if x:\n    go()"),
    ],
)
def test_the_file_then_the_editor_then_the_language_say_how_to_indent(
    language, source, indent, text
):
    assert offered(language, source, "    if x:\n        go()", indent=indent).text == text


@pytest.mark.parametrize("trigger", [Trigger.INVOKED, Trigger.AUTOMATIC])
@pytest.mark.parametrize("max_lines", range(1, 7))
@pytest.mark.parametrize("source", ["void f() {\n    |\n}", "void f() {|}", "void f() {\n    |"])
def test_an_answer_has_at_most_max_lines_and_its_brackets_close(source, max_lines, trigger):
    body = "start();\n    if (a) {\n        one();\n        two();\n    }\n    stop();"
    text = offered("c", source, body, trigger=trigger, max_lines=max_lines).text
    assert "start();" in text and text.count("\n") < max_lines
    assert text.count("{") == text.count("}")
    assert "}" not in source or not count_errors(source.replace("|", text), "c")


def test_a_first_line_says_whether_more_lines_could_follow():
    body, block = "total = 0\n    return total", "def f():\n    |"
    first, tokens = decode(request_at(block, "python", max_lines=1), body)
    assert (first.text, first.may_go_on, tokens) == ("total = 0", True, 4)
    assert not offered("python", block, body).may_go_on
    assert not offered("python", block, "totals = ¿0\n    go()", max_lines=1).may_go_on
    assert not offered("python", "a = 1\n|", body, max_lines=1).may_go_on


def test_one_line_stops_short_of_a_brace_that_it_cannot_close():
    source = IN_RUST % "for |"
    text = offered("rust", source, "x in xs {", trigger=Trigger.INVOKED, max_lines=1).text
    assert text == "x in xs"
