"""Each kind of answer that does not fit its file, and the legal text that resembles it.

A row is a language, a source, the model's answer, and what is offered. None is all of the answer.
"""

import pytest

from midspan.core.completion import Trigger
from midspan.engine.text.syntax import count_errors
from tests.engine.text import faults
from tests.engine.text.faults import JS, MD, SH, TS, request_at
from tests.engine.text.scripts import decode

JAVA = "class A {\n  %s\n}\n"
DAYS_OUT_OF_SIGHT = "[\n" + '  "Monday",\n' * 2000 + '  "Wed│\n]\n'

TAGS = [
    ("python", faults.AUTHOR, '<NAME>"', ""),
    ("python", faults.AUTHOR, "<NAME", ""),
    ("python", faults.AUTHOR, "<NA", ""),
    (JS, faults.API_KEY, '<KEY>",', ""),
    (JS, faults.API_KEY, 'sk_<KEY>",', "sk_"),
    ("python", "password = │", '"<PASSWORD>"', ""),
    ("python", "db = │", 'connect(host="<IP_ADDRESS>")', "connect"),
    ("python", 'author = "Ann <│"', 'EMAIL>"', ""),
    ("python", 'author = "│"', 'PI:NAME:<NAME>END_PI"', ""),
    ("yaml", "user: │", "<USERNAME>", ""),
    (MD, "Written by│", " me <EMAIL>", " me"),
    ("python", "def f():\n    │", 'a = 1\n    b = "<KEY>"\n    c = 3', "a = 1"),
    ("python", "x = │", "one<jupyter_output>", "one"),
    ("python", 'USAGE = "get <KEY>"\nHELP = "│"', "put <KEY>", None),
    ("java", JAVA % "│", "List<KEY> keys;", None),
    ("c", "int a = │", "(b)<KEY_MAX;", None),
]
DECLARATIONS = [
    ("java", faults.FIELDS, "private int y;", ""),
    ("java", faults.FIELDS, "    private int y;", ""),
    ("java", faults.FIELDS, "long x = 0;", ""),
    ("java", faults.FIELDS, "private int z;", None),
    ("java", JAVA % "void f(int a) {\n  }\n  │\n    go();\n  }", "void f(int a) {", ""),
    ("java", JAVA % "void f(int a) {\n  }\n  │\n    go();\n  }", "void f(long a) {", None),
    ("java", JAVA % "int a;\n  void f() {\n    go();\n    │\n  }", "int a = 1;", None),
    ("java", "import a.List;\n│\nimport a.Map;\nimport a.Set;\n", "import a.Set;", ""),
    ("java", "enum E {\n  RED,\n  │\n  GREEN,\n  BLUE,\n}\n", "BLUE,", ""),
    ("python", faults.IMPORTS, "sys", ""),
    ("python", faults.IMPORTS, "os.path", None),
    ("python", "from a import b, │\n", "b", ""),
    ("python", "from a import (\n    b,\n    c,\n    │\n)\n", "b,", ""),
    ("python", "import os\ndef f():\n    go()\n    │", "import os", None),
    ("python", "def f():\n    pass\ndef │\n    pass\n", "f():", ""),
    ("python", "@property\ndef a(s):\n    pass\n@a.setter\ndef │\n    pass\n", "a(s, v):", None),
    ("python", "class A:\n    a: int\n    b: str\n    │\n", "a: int", ""),
    ("python", 'x = {"a": 1, │}\n', '"a": 2', ""),
    ("python", 'x = [{"a": 1}, {│}]\n', '"a": 2', None),
    ("python", "f(a=1, │)\n", "a=2", ""),
    ("python", "a = 1\ngo()\n│\n", "a = 1", None),
    ("python", "step()\n│", "step()", None),
    (JS, "const a = 1;\ngo();\n│\n", "const a = 2;", ""),
    (JS, "function f() {\n  │\n}\n", "let a = 1;\n  go(a);\n  let a = 2;", "let a = 1;\n  go(a);"),
    (JS, "x = {\n  │\n  a: 1,\n  b: 2,\n};\n", "b: 3,", ""),
    (JS, "import { a } from 'a';\n│\n", "import { a } from 'a';", ""),
    (TS, "import { a } from 'a';\n│\n", "import type { B } from 'a';", None),
    (TS, "function f(a: A): A;\n│\n", "function f(a: B): B;", None),
    (TS, "interface A {\n  a: B;\n  c: D;\n  │\n}\n", "a?: B;", ""),
    ("go", 'import (\n\t│\n\t"io"\n\t"os"\n)\n', '"os"', ""),
    ("go", "type T struct {\n\tA int\n\tB int\n\t│\n}\n", "A string", ""),
    ("go", "func f() {\n\ta := 1\n\tgo()\n\t│\n}\n", "a := 2", ""),
    ("go", "func f() {\n\ta, err := g()\n\t│\n}\n", "b, err := g()", None),
    ("rust", "use a::B;\nuse a::C;\n│\n", "use a::B;", ""),
    ("rust", "struct S {\n    pub a: u8,\n    b: u8,\n    │\n}\n", "a: u8,", ""),
    ("rust", "fn f() {\n    let a = 1;\n    │\n}\n", "let a = 2;", None),
    ("rust", "#[cfg(a)]\nfn f() {}\n#[cfg(b)]\n│\n", "fn f() {}", None),
    ("rust", "struct A<T, I: X>;\n│\n", "struct B<T, I: X>;", None),
    ("c", "void f() {\n  r = g(a,\n    b);\n  │\n    c);\n}\n", "r = g(a,", None),
    ("c", "#include │\n#include <a.h>\n#include <b.h>\n", "<b.h>", ""),
    ("c", "#if A\nint a;\n#else\n│\n#endif\n", "long a;", None),
    ("csharp", "using A;\nusing B;\n│\n", "using A;", ""),
    ("kotlin", "val a = 1\ngo()\n│\n", "val a = 2", ""),
    ("ruby", "require 'a'\nrequire 'b'\n│\n", "require 'a'", ""),
    ("ruby", "def a\nend\ndef │\nend\n", "a", ""),
    ("json", faults.PACKAGE, '"version": "1.0.0",', ""),
    ("json", faults.PACKAGE.replace("│", '"│"'), 'version": "1.0.0",', ""),
    ("json", '{\n  "a": {\n    "b": 1\n  },\n  │\n}\n', '"b": 1', None),
    ("yaml", "a: 1\n│\nb: 2\nc: 3\n", "c: 4", ""),
    ("yaml", "- a: 1\n  b: 2\n  │\n", "a: 3", ""),
    ("yaml", "- a: 1\n  b: 2\n- a: 3\n  │\n", "b: 2", None),
    ("toml", "[a]\nb = 1\nc = 2\n│\n", "b = 3", ""),
    ("toml", "[a]\nb = 1\n[c]\n│\n", "b = 1", None),
    ("toml", "[a]\nb = 1\n[c]\n│\n", "[a]", ""),
    ("toml", "[[a]]\nb = 1\n│\n", "[[a]]", None),
    ("html", '<a href="b" │>c</a>\n', 'href="d"', ""),
    ("css", "a {\n  top: 0;\n  left: 0;\n  │\n}\n", "top: 0;", ""),
    ("css", "a {\n  height: 9vh;\n  │\n}\n", "height: 9dvh;", None),
]
CLOSERS = [
    (SH, faults.LOOP, "done", ""),
    (SH, faults.LOOP, 'rm "$f"; done', 'rm "$f";'),
    (SH, faults.LOOP, "echo done", None),
    (SH, faults.LOOP.removesuffix("done\n"), "done", None),
    (SH, faults.CONDITION, "fi", ""),
    (SH, "case $a in\n  b) c ;;\n  │\nesac\n", "esac", ""),
    ("sql", "SELECT CASE\n  WHEN a THEN b\n  │\nEND\n", "END", ""),
    ("sql", "BEGIN\n  SELECT CASE\n    WHEN a THEN b\n  │\nEND;\n", "END;", None),
    (SH, "if a; then\n  if b; then\n    c\n  │\nfi\n", "fi", None),
    (SH, "a || { if b; then\n  c\n│\n}\n", "fi", None),
    ("latex", faults.EQUATION, "\\end{equation}", ""),
    ("latex", "\\begin{a}\n\\begin{a}\nb\n│\nc\n\\end{a}\n", "\\end{a}", None),
    ("lua", "if a then\n  b()\n  │\n  c()\nend\n", "end", ""),
    ("lua", "repeat\n  b()\n  │\nuntil c\n", "until d", ""),
    ("lua", "do\n  b()\n  │\nend\n", "if a then c() end", None),
    ("ruby", "xs.each do |x|\n  go(x)\n  e│\nend\n", "nd", ""),
    ("elixir", "def f do\n  go()\n  │\nend\n", "end", ""),
    ("vim", "if a\n  echo b\n  │\nendif\n", "endif", ""),
    ("cmake", "foreach(a b)\n  go()\n  │\nendforeach()\n", "endforeach()", ""),
    ("c", "#ifdef A\n│\nint a;\n#endif\n", "#endif", ""),
    ("html", "<ul>\n  <li>a</li>\n  │\n</ul>\n", "<li>b</li></ul>", "<li>b</li>"),
    ("html", "{% if a %}\n  b\n  │\n{% endif %}\n", "{% endif %}", ""),
]
MARKUP = [
    (MD, faults.BOLD, "required**.", "required"),
    (MD, faults.BOLD, "`required`** here.", "`required`"),
    (MD, faults.BOLD, "*very*** so.", "*very*"),
    (MD, "It is *│* so.\n", "not*!", "not"),
    (MD, "It is _│_ so.\n", "not_so_ at all", "not_so"),
    (MD, "* It is ~~│~~ so.\n", "not~~.", "not"),
    (MD, "Run `│` now.\n", "make` first", "make"),
    (MD, "See [│](a.md) too.\n", "this](b.md).", "this"),
    (MD, "A **b** and │ **d** too.\n", "**c** and", None),
    (MD, "It is **│\n", "required**.", None),
    ("latex", "Let $│$ be.\n", "x$, say", "x"),
    (MD, faults.TABLE, "str |", "str"),
    (MD, faults.TABLE, "str | localhost |", "str"),
    (MD, "| a | b |\n|---|---|\n| 1 | │\n", "2 | 3 |", "2 |"),
    (MD, "| a | b |\n|---|---|\n| 1 | │ |\n", "x \\| y", None),
]
DATA = [
    ("json", faults.DAYS, 'nesday",', 'nesday"'),
    ("json", DAYS_OUT_OF_SIGHT, 'nesday",', 'nesday"'),
    ("jsonc", faults.DAYS, 'nesday",', None),
    ("json", '{\n  "a": │\n}\n', "1, // one", "1"),
    ("jsonc", '{\n  "a": │\n}\n', "1, // one", None),
    ("json", '{\n  "a": │\n}\n', "True", ""),
    ("json", '{\n  "a": │\n}\n', "'b'", ""),
    ("json", '{\n  "a": │\n}\n', '"b" "c"', '"b"'),
    ("json", '{\n  "a": [│]\n}\n', "1, 2,]", "1, 2"),
    ("json", '{\n"c": {\n  │\n}}\n', '"a": 1,\n  "b": 2,\n}', '"a": 1,\n  "b": 2'),
    ("yaml", "a:\n  b: │\n", "c: d", "c"),
    ("yaml", "a:\n  b: 1\n│\n", "- c", ""),
    ("yaml", "a:\n- b\n│\n", "c: ${{ d }}-e", None),
    ("yaml", "a: |\n  b\n  │\n", "echo c: d: e", None),
    ("toml", "[a]\nb = │\n", "yes", ""),
    ("toml", "[a]\nb = │\n", '"c",', '"c"'),
    ("toml", 'a = [\n  "b",\n  │\n]\n', '"c",', None),
    ("toml", 'a = """b│\n' + 'c = "d"\n' * 40, 'c"""', None),
    ("html", "<h1>│\n", "Title</h2>", "Title"),
    ("html", "<div>\n  <br>\n  │\n</div>\n", "<p>a > b & c</p>", None),
    ("html", "<div>\n  <br>\n  │\n</div>\n", '<input name=a"b">', ""),
    ("xml", "<a>\n  <b>│\n</a>\n", "c</d>", "c"),
    ("css", "a {\n  top: │\n}\n", "url(../a.png);", None),
    ("css", "a {\n  top: 0;\n  │\n}\n", "@apply px-4 hover:bg-red-500 w-1/2;", None),
    ("css", "a { top: 0 }\n│\n", '@import "a.css?w=400;700" layer(b);', None),
    ("css", "@keyframes a {\n  to { top: 0 }\n  │\n}\n", "0%, 50.5% { top: 1px }", None),
]
FINISHED_FILES = [
    ("python", faults.MAIN, 'if __name__ == "__main__":\n    main()', ""),
    (JS, "if (isMain) {\n  main();\n}\n│", "if (isMain) {\n  main();\n}", ""),
    (JS, "export default a;\n│", "export default a;", ""),
    ("c", "int main(void) {\n  return 0;\n}\n│", "int main(void) {\n  return 0;\n}", ""),
    ("python", faults.MAIN, "main()", ""),
    ("python", faults.MAIN, '    if __name__ == "__main__":', ""),
    ("html", faults.PAGE, "```", ""),
    ("html", faults.PAGE, "*/", ""),
    ("html", faults.PAGE, "<!-- End. -->", None),
    ("html", faults.PAGE, "</html>", ""),
    ("latex", "\\begin{document}\na\n\\end{document}\n│", "\\end{document}", ""),
    ("latex", "\\begin{document}\na\n\\end{document}\n│", "```", ""),
    ("json", '{\n  "a": 1\n}\n│', '"b": 2', ""),
    ("html", "{{ if a }}\n</div>\n{{ end }}\n│", "{{ end }}", None),
    ("python", "for a in b:\n    go(a)\n│", "for a in b:", None),
]
INDENTATION = [
    ("c", faults.TABS, "  return n;", "return n;"),
    ("c", faults.TABS, "\treturn n;", "return n;"),
    ("go", "func a() {\n\tb()\n\tc()\n  │\n}\n", "  d()", "d()"),
    (JS, "if (a) {\n  b();\n}\nif (c) {\n\t│\n}\n", "  d();", "d();"),
]


@pytest.mark.parametrize("trigger", [Trigger.INVOKED, Trigger.AUTOMATIC])
@pytest.mark.parametrize(
    ("language", "source", "script", "text"),
    [*TAGS, *DECLARATIONS, *CLOSERS, *MARKUP, *DATA, *FINISHED_FILES, *INDENTATION],
    ids=lambda value: ascii(value)[-24:],
)
def test_what_is_offered(language, source, script, text, trigger):
    completion, _ = decode(request_at(source, language, trigger), script)
    assert completion.text == (script if text is None else text)
    assert bool(completion.text) != bool(completion.reason)


def test_an_item_gets_the_comma_that_the_next_line_needs():
    source = '{\n  "a": │\n  "b": 2\n}\n'
    assert decode(request_at(source, "json", Trigger.INVOKED), "1")[0].text == "1,"


@pytest.mark.parametrize(
    ("language", "source", "script", "text"),
    [
        ("json", faults.DAYS, 'nesday", ¿"Thursday"', 'nesday"'),
        ("python", faults.AUTHOR, 'Doctor <¿NAME>"', "Doctor"),
    ],
)
def test_the_likely_start_of_an_answer_fits_too(language, source, script, text):
    completion, _ = decode(request_at(source, language, Trigger.AUTOMATIC), script)
    assert completion.text.rstrip() == text


@pytest.mark.parametrize(
    ("language", "text", "errors"),
    [
        ("json", "[1] [2]", 1),
        ("json", "[1, // a\n2]", 1),
        ("json", "[" * 100_000, 1),
        ("jsonc", '["//", /* a */ 2, // b\n]', 0),
        ("toml", "a = 1\na = 2", 1),
        ("yaml", "a: [1", 1),
        ("yaml", "a: \x07", 1),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_whole_data_file_is_parsed_strictly(language, text, errors):
    assert count_errors(text, language) == errors
