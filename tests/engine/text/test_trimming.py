import pytest

from midspan.engine.text.gap import Gap
from midspan.engine.text.lexing import balance
from midspan.engine.text.surroundings import Surroundings

CASES = {
    "doubled closer": ("ports = [80, |]", "443]", "443"),
    "doubled closers": ("f(g(|))", "x))", "x"),
    "closer of its own": ("print(|)", "len(xs)", "len(xs)"),
    "its own closer and the tail's": ("print(|)", "len(xs))", "len(xs)"),
    "closer in a string": ("print(|)", "':)')", "':)'"),
    "goes on past the tail": ("run(|)", "a, b);", "a, b"),
    "stranded quote": ("on('cl|')", "ick', run)", "ick"),
    "auto-closed double quote": ('s = "|"', 'hello"', "hello"),
    "long tail": ("send(|, { retry: 2 });", "message, { retry: 3 });", "message"),
    "plain insertion": ("send(|, { retry: 2 });", "message", "message"),
    "unbalanced insertion": ("x = [|]", "f(a, (b", ""),
    "only the tail": ("f(x|)", ")", ""),
    "doubled block end": ("if bad {\n\t|\n}", "return err\n}", "return err"),
    "repeats the suffix": ("w = 2\n|\narea = w * h", "h = 3\narea = w * h", "h = 3"),
    "repeats its own header": ('def f(a):\n    """Doc."""\n    |', "def f(a):", ""),
    "repeats an outer header": ("fn f() {\n  if a {\n    fn |", "f() {", ""),
    "defines another function": ("def f(a):\n    |", "def g(a):", "def g(a):"),
    "repeats a header that has ended": ("def f():\n  a\nif b:\n  |", "def f():", "def f():"),
    "nests a block in its like": ("try:\n    |", "try:", "try:"),
    "all a repeat": ("w = 2\n|\n\narea = w * h", "area = w * h", ""),
    "a begun line may equal the next": ("f.readl|\nf.readline()", "ine()", "ine()"),
    "closer above another": ("{\n  {\n    a\n  |\n}", "}", "}"),
    "echo": ("abs(|)", "abs(dx)", "dx"),
    "echo and a control token": ("abs(|)", "abs(dx)<|endoftext|>", "dx"),
    "a mask spelled out": ("x = |", "1 [MASK] 2", "1"),
    "a control token that the file has": ("a = '[SEP]'\nb = |", "'[SEP]'", "'[SEP]'"),
    "an index like a control token": ("x = |", "bits[MASK]", "bits[MASK]"),
    "echo with indentation": ("    x = |", "    x = 1", "1"),
    "a doubled word": ("long |", "long total;", "long total;"),
    "closer of an earlier line": ("f(a,\n  |)", "g(b))", "g(b)"),
    "call before that closer": ("f(a,\n  |)", "g(b)", "g(b)"),
    "closer that nothing opened": ("a();\ncou|);", "nt = f(b);", "nt = f(b"),
    "closers for later lines": ("f({\n  la|),\n})", "bel: t(a),", "bel: t(a"),
    "closers of both": ("f(() => {\n}, |]);", "[a]);", "[a"),
    "no echo in brackets": ("x = ((|", "(a", "(a"),
    "doubled indentation": ("for r in rows:\n    |", "    emit(r)", "emit(r)"),
    "doubled tab": ("for r in rows:\n\t|", "\temit(r)", "emit(r)"),
    "doubled after a statement": ("    a = 1\n    |", "    b = 2", "b = 2"),
    "missing indentation": ("    if a:\n    |", "    b = 2", "    b = 2"),
    "doubled by two": ("a:\n  b\nc:\n  |", "  d", "d"),
    "too deep for a body": ("function f() {\n    |", "  return 1;", "return 1;"),
    "a stray space": ("a do\n   b\nfunction f(x)\n   |", " g(x)", "g(x)"),
    "half typed": ("if a:\n    b\ndef f():\n  |", "  pass", "  pass"),
    "one space typed": ("def f():\n |", "   pass", "   pass"),
    "one space missing": ("def f():\n   |", " pass", " pass"),
    "aligned": ("    call(a,\n    |", "     b)", "     b)"),
    "doubled after a call": ("\ta := f(x)\n\t|", "\tb := 2", "b := 2"),
    "lopsided operator": ("if err|", "!= nil && f(x)!== 1", " != nil && f(x) !== 1"),
    "tight operator": ("if |", "a!=b", "a!=b"),
    "column 0": ("def one():\n|", "    return 1", "    return 1"),
    "column 0 among tabs": ("func f() {\n\tif a {\n|\n\t}\n}", "        return", "\t\treturn"),
    "middle of a word": ("user_|me = 1", "name", "na"),
    "middle of another word": ("user_|me = 1", "id", ""),
    "trailing space": ("x =|", " 1  ", " 1"),
}


def fit(answer, source, is_finished=True):
    gap = Gap(Surroundings.of(*source.split("|")), "", lambda text, language: 0, max_lines=1)
    return gap.fit(answer, is_finished)


@pytest.mark.parametrize(("source", "answer", "inserted"), CASES.values(), ids=CASES)
def test_fitting(source, answer, inserted):
    fitted = fit(answer, source)
    assert fitted.text == inserted
    assert bool(fitted.reason) == (not inserted)


def test_a_loop_is_cut_unless_the_model_ended_the_line_itself():
    answer = "[a" + ", b" * 12
    assert fit(answer, "x = |", is_finished=False).text == "[a, b"
    assert fit(answer + "]", "x = |").text == answer + "]"


@pytest.mark.parametrize(
    ("text", "awaited", "stray"),
    [
        ("f(a['", "'])", ""),
        ('f("\\")', '")', ""),
        ("fn f<'a>(x: &'a str", ")", ""),
        ("g(f'{x}", "')", ""),
        ("} else { // don't", "}", "}"),
    ],
)
def test_balance(text, awaited, stray):
    assert balance(text) == (awaited, stray)
