"""What an answer repeats: its own words, the lines around it, a closing word or a declaration."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from midspan.engine.text.lexing import C_LIKE, JS_LIKE, Outline, rows_for, unpaired
from midspan.engine.text.surroundings import NEARBY_CHARS, TAB_WIDTH, indent_width

LOOP = re.compile(r"(.{2,40}?)\1{4,}.{0,40}$")  # a, a, a, a, a, a
MAX_PERIOD_LINES = 4
MAX_COUNTED_ROUNDS = 4
"""The repeats allowed for list items, chained calls and lines that differ only in digits."""
LIST_ITEM = re.compile(r"^(\.|->)|,$")
MAX_SAME_LINES = 3
"""Anywhere in an answer, since a model also loops by varying a condition around one statement."""
TWO_WORDS = re.compile(r"\w\W+\w")
STUCK_CONDITION = re.compile(r"(?<![\w.>!])(!?\w.{0,80}?)(?: (?:&&|\|\||and|or) \1){2}")
"""As in `ok && ok && ok`."""
MIN_ECHO_CHARS = 3
DEFINITION = re.compile(r"\b(def|class|fn|func|function) \w")

LINE = re.compile(r"(?m)^.{1,300}+$")
"""Longer lines are generated, and would make the patterns below slow."""
START = r"(?:^|(?<=[;&]))[ \t]*"  # Where a statement starts.
MARKUP = "html svelte vue xml"
# Each row is a closer that is a word, its opener, and the languages that have them. In an opener,
# `%s` is the name that the closer gave.
WORD_PAIRS = (
    (rf"{START}fi\b", r"(?<![\w$-])if\s", "shellscript"),
    (rf"{START}done\b", r"(?<![\w$-])do\s", "shellscript"),
    (rf"{START}esac\b", r"(?<![\w$-])case\s", "shellscript"),
    (r"\bend\b", r"\b(?:function|if|do)\b", "lua"),
    (r"\buntil\b", r"\brepeat\b", "lua"),
    (
        r"(?<![.:@$\[])\bend\b(?![:?\]])",
        rf"(?:{START}|[=(<] ?)(?:def|class|module|if|unless|while|until|for|case|begin|function|try"
        r"|struct|let|switch)\b(?!.*\bdo\b)|\b(?:do|fn)\b(?!:)",
        "crystal elixir fish julia matlab ruby",
    ),
    (rf"(?i:{START}end ?(\w+))", rf"(?i:{START}(?:\w+ )?%s)", "cmake fortran makefile vb vim"),
    (rf"(?i:{START}end(?=;|$| as ))", r"(?i:\b(?:begin|case|package)\b)", "sql"),
    (r"^ *# *endif\b", r"^ *# *if", "c cpp csharp"),
    (r"\\end\{([\w*]+)\}", r"\\begin\{%s\}", "latex markdown"),
    (r"\{%-? *end(\w+)", r"\{%-? *%s\b", f"{MARKUP} django-html htmldjango jinja"),
    (r"</([\w.:-]+)", r"<%s(?![\w.:-]|[^<>]*/>)", f"{MARKUP} {JS_LIKE} markdown php"),
)

CODE = f"{C_LIKE} {JS_LIKE} lua php python ruby"
ITEM = r"(?:^|(?<=[{,]))[ \t]*"  # Where an item starts.
MODIFIERS = r"^[ \t]*(?:(?:pub\S*|export|private|protected|static|final|async|local) )*"
TYPE = (
    r"^[ \t]*(?!(?:return|throw|goto|delete|else|new|case|await|yield|extern|assert|do)\b)"
    r"(?:[\w.:]++(?:<[^=;()]*>)?[\[\]?*&]* +)+[*&]*"
)
# Each row matches a `name` that one scope may hold only once, in the languages that follow it.
# Where functions can be overloaded, their parameters are part of the name.
DECLARATIONS = (
    (rf"{ITEM}(?P<name>_+) *(?::|$)", "json jsonc"),  # "key": (`bare` made it underscores)
    (r"^[ -]*(?P<name>[\w./-]+):(?!\S)", "yaml"),  # - key:
    (rf"{ITEM}(?P<name>[\w.-]+(?= *=)|^\[[^\[\]]+\])", "toml"),  # key = or [table]
    (r"(?<= )(?P<name>[\w:@.-]+)=\"", MARKUP),  # class="
    (rf"{ITEM}(?P<name>[\w-]+:[^;{{]+);", "css scss"),  # With another value, it is a fallback.
    (rf"{MODIFIERS}(?!(?:else|try|except|finally|default):)(?P<name>\w+)\??: +\S", CODE),
    (rf"{ITEM}(?!else|try|except|finally|default)(?P<name>\w+): +\S", f"{JS_LIKE} go python ruby"),
    (rf"{ITEM}(?P<name>:?\w+) *=>", "perl php ruby"),  # :key =>
    (r"^[ \t]*(?P<name>\.?\w+) ?=[^=>](?:[^()\n]|\([^()]*\))*+(?<=,)$", CODE),  # .key = 1,
    (r"[(,] ?(?P<name>\w+)=(?!=)", "python"),  # f(key=
    (r"^[ \t]*(?P<name>case [\w.:]+):(?![:\w])", CODE),  # case A:
    (
        rf"{TYPE}(?!operator)(?P<name>\w+)(?:\[\w*\])* *(?:=(?!=)|;|\{{ get)",
        "c cpp csharp dart java",  # int count = 0;
    ),
    (rf"{TYPE}(?P<name>[\w:]+\([^()]*\)[\w ]*[{{;])", "c cpp csharp dart java"),
    (rf"{MODIFIERS}(?:const|let|val) (?P<name>[\w$]+) *[:=;]", f"{JS_LIKE} kotlin scala swift"),
    (rf"{MODIFIERS}(?:const|var) (?!fn)(?P<name>\w+)\W", "go kotlin php rust scala swift zig"),
    (r"^\s*(?!(?:return|goto|break|continue)\b)(?P<name>\w+) +(?::=|[*\[\]\w.]++[ _]*$)", "go"),
    (r"^[ \t]*(?:public|private|protected) (?:[\w?]+ )*(?P<name>\$\w+) *[=;]", "php"),
    (
        rf"{MODIFIERS}(?:class|struct|enum|trait|type) (?P<name>\w+) *(?:[{{:(=]|$|extends|impl)",
        f"{C_LIKE} {JS_LIKE} php python",
    ),
    (r"^type (?P<name>\w+) ", "go"),  # type Point struct
    (
        rf"{MODIFIERS}(?:def|fn|function) (?P<name>[\w$.:?!=]+)(?: ?[(<]|$)",
        "javascript lua php python ruby rust",  # def total(
    ),
    (r"^func (?!init\b)(?P<name>(?:\(.*?\) )?\w+)[(\[]", "go"),  # func (p Point) Len(
    (rf"{MODIFIERS}(?:fun |func |function )(?P<name>[\w$]+\(.*)\{{$", f"{JS_LIKE} kotlin swift"),
    (
        rf"{MODIFIERS}(?!(?:if|for|while|switch|with|function)\b)(?P<name>\w+\([^()]*\)[^=]*)\{{$",
        f"{JS_LIKE} shellscript",  # total(a, b) {
    ),
    (
        r"^(?P<name>export default(?! (?:async )?function)|module.exports =|package|if __name__)\W",
        CODE,
    ),
)
IMPORT = re.compile(
    r"[ \t]*(?:pub )?(?:import|from \S+ import|use|using(?!.*[=(])|require\w*|# *include) "
)
IMPORTED = r"(?<![^\s,({:])(?<!from )(?P<name>[\w.*/<>-]+)(?= *(?:[,;)}]|$)| from )"
LISTS_NAMES = re.compile(r"(?:import|from|use|export|.*\benum)\b[^=]*[({]$")  # from a import (
IS_VARIANT = re.compile(r"(#\[cfg|@[\w.]*(overload|[gs]etter|deleter|register|dispatch))[^;{}:]*$")
"""A declaration under such an attribute or decorator is one of several with its name."""
NEW_SCOPE = r"\n\s*(?:# *(?:if|el|endif)|---|\{[{%]|\[\[)"  # #else, ---, {% if %} or [[table]]


def lines_before_loop(lines: Sequence[str]) -> int:
    """How many of `lines` to keep, so that what repeats is said once."""
    places = [index for index, line in enumerate(lines) if line.strip()]
    texts = [lines[index].strip() for index in places]
    shapes = [text if text.startswith("case ") else re.sub(r"\d+", "0", text) for text in texts]
    for second in range(1, len(texts)):
        text = texts[second]
        loop = LOOP.search(text) or STUCK_CONDITION.search(text)
        is_worn_out = texts[:second].count(text) >= MAX_SAME_LINES and TWO_WORDS.search(text)
        if is_worn_out or (loop and re.search(r"[^\W\d]", loop[1])):
            return places[second]
        for period in range(1, min(second, MAX_PERIOD_LINES) + 1):
            first = second - period
            # Nested blocks may well close alike, each further out.
            is_closing = indent_width(lines[places[second]]) < indent_width(lines[places[first]])
            is_items = all(LIST_ITEM.search(one) for one in texts[first:second])
            if not is_closing and (
                (repeats(texts[first:], period, 2) and not is_items)
                or repeats(shapes[first:], period, MAX_COUNTED_ROUNDS + 1)
            ):
                return places[second]
    return len(lines)


def repeats(texts: list[str], period: int, rounds: int) -> bool:
    return texts[: period * rounds] == texts[:period] * rounds


def without_loop(answer: str) -> str:
    """An answer that never ended is often stuck on one phrase, which is then kept once."""
    loop = LOOP.search(answer, len(answer) - len(answer.lstrip()))
    return answer[: loop.end(1)] if loop else answer


def without_echo(answer: str, head: str) -> str:
    typed = head.strip()
    may_be_doubled = re.fullmatch(r"\s*\w+\s+", head)  # As in `long long`, or `Point Point`.
    is_telling = len(typed) >= MIN_ECHO_CHARS and re.search(r"\w", typed) and not may_be_doubled
    if is_telling and answer.lstrip().startswith(typed):
        answer = answer.lstrip().removeprefix(typed)
        return answer.lstrip() if head[-1].isspace() else answer
    return answer


def repeats_next_line(line: str, below: str) -> bool:
    following = re.search(r"(?m)^[ \t]*\S.*", below)
    next_line = following[0].rstrip() if following else ""
    return line.rstrip().expandtabs(TAB_WIDTH) == next_line.expandtabs(TAB_WIDTH)


def repeats_own_header(line: str, above: str) -> bool:
    """Models often start a function again after its docstring."""
    if not DEFINITION.search(line):
        return False
    depth = indent_width(line)
    for other in reversed(above[-NEARBY_CHARS:].split("\n")):
        if other.strip() and indent_width(other) < depth:
            if other.strip() == line.strip():
                return True
            depth = indent_width(other)
    return False


def is_junk_at_end(lines: str, outline: Outline) -> bool:
    """At the end of a finished file, a model tends to write its last block again, or noise."""
    if outline.code_below.strip() or not (above := outline.enclosing):
        return False
    if above[0].code == "</html>":
        return not lines.lstrip().startswith("<")
    header, _, body = outline.above[above[-1].offset :].rstrip().partition("\n")
    first, _, later = lines.partition("\n")
    is_same_test = header.startswith("if") and first.strip() == header
    is_copy = first == header and later.split() == body.split()
    return body[:1].isspace() and (is_same_test or is_copy or first == body.strip())


def before_repeat(text: str, head: str, tail: str, bare_line: str, outline: Outline) -> str:
    """Cuts `text` before its first repeat. `bare_line` is the line with `text`, from `bare`."""
    if outline.cursor_kind == " ":
        return text
    code = outline.code_above + bare_line + outline.code_below
    source = outline.above + head + text + tail + outline.below
    start = len(outline.above) + len(head)
    inserted = range(start, start + len(text))
    ends = [
        *doubled_words(code, inserted, outline),
        *redeclaring_lines(code, source, inserted, outline),
    ]
    return text[: max(0, min(ends) - start)].rstrip() if ends else text


def doubled_words(code: str, inserted: range, outline: Outline) -> Iterator[int]:
    """Where the insertion has a closing word, such as `done` or `</ul>`, that nothing needs."""
    line_start = code.rfind("\n", 0, inserted.start) + 1
    for closer, opener in rows_for(WORD_PAIRS, outline.language):
        for word in re.compile(closer, re.MULTILINE).finditer(code, line_start, inserted.stop):
            if word.end() <= inserted.start:
                continue
            at, name = word.start(), "".join(word.groups())
            pair = f"{closer}|(?P<opener>{opener.replace('%s', re.escape(name))})"
            opened: list[int] = []  # The blocks that are open before the word, outermost first.
            closed: list[int] = []  # The closers after the word that have no opener after it.
            depth = 0
            for mark in re.finditer(pair, code, re.MULTILINE):
                if mark.start() == at or (name and mark[1] not in (name, None)):
                    continue
                if mark.start() < at:
                    opened = [*opened, mark.start()] if mark["opener"] else opened[:-1]
                elif mark["opener"] or depth:
                    depth += 1 if mark["opener"] else -1
                else:
                    closed.append(mark.start())
            if not opened:  # A template may close what another file or another branch opened.
                is_template = outline.language in ("markdown", "php") or "{%" in code
                ends_other_tag = not closed and re.search(r"<\w[^<]*$", code[line_start:at])
                if ends_other_tag or not (outline.is_cut_above or is_template):
                    yield at
            elif closed and opened[-1] < inserted.start:
                column = column_of(code, opened[-1])
                is_all_closed = len(closed) >= len(opened) or (outline.is_cut_below and column)
                if is_all_closed and column_of(code, closed[0]) >= column:
                    yield at


def redeclaring_lines(code: str, source: str, inserted: range, outline: Outline) -> Iterator[int]:
    """Where each inserted line starts that declares a name for a second time in its scope."""
    language, lines = outline.language, LINE.finditer(code, code.rfind("\n", 0, inserted.start) + 1)
    for line in takewhile(lambda line: line.start() < inserted.stop, lines):
        is_listed = False
        if re.fullmatch(r"[\w\s,]+", line[0]):
            column = column_of(code, line.start())
            headers = (above.code for above in outline.lines_above[::-1] if above.indent < column)
            is_listed = bool(LISTS_NAMES.match(next(headers, "")))
        is_import = language in CODE.split() and (is_listed or IMPORT.match(line[0]))
        for (row,) in [(IMPORTED,)] if is_import else rows_for(DECLARATIONS, language):
            pattern = re.compile(row, re.MULTILINE)
            for new in pattern.finditer(code, *line.span()):
                start, end = new.span("name")
                name = source[start:end]
                is_new = end > inserted.start and start < inserted.stop
                if not is_new or name in ("_", "*", "self") or source.count(name) == 1:
                    continue
                others = (
                    old.start("name")
                    for other in LINE.finditer(code)
                    if source.find(name, *other.span()) >= 0
                    if not is_import or is_listed or IMPORT.match(other[0])
                    for old in pattern.finditer(code, *other.span())
                    if source[slice(*old.span("name"))] == name
                    if not start <= old.start("name") < inserted.stop
                )
                pairs = ((min(start, other), max(start, other)) for other in others)
                if any(share_scope(code, *pair, language, row == IMPORTED) for pair in pairs):
                    yield line.start()


def share_scope(code: str, first: int, second: int, language: str, are_imports: bool) -> bool:
    """Whether the names at two offsets stand in one block, going by indentation and brackets."""
    if are_imports:  # The braces around imported names are no scope.
        first, second = (code.rfind("\n", 0, at) + 1 for at in (first, second))
    column, deeper = sorted(column_of(code, at) for at in (first, second))
    between, has_braces = code[first:second], language in f"{C_LIKE} {JS_LIKE} json php".split()
    if unpaired(between) or (column != deeper and not has_braces):
        return False
    if any(IS_VARIANT.search(code[max(0, at - 200) : at]) for at in (first, second)):
        return False
    if language == "toml" and code[first] != "[" and re.search(r"\n *\[", between):
        return False
    if language in MARKUP.split() and ">" in between:
        return False
    is_dedented = column and re.search(rf"\n[ \t]{{0,{column - 1}}}\S", between)
    return not (is_dedented or re.search(NEW_SCOPE, between))


def column_of(code: str, offset: int) -> int:
    """Where the line that holds `offset` starts, past the dashes of a YAML list."""
    line = code[code.rfind("\n", 0, offset) + 1 : offset + 200]
    return len(line) - len(re.sub(r"^[ \t]*(- +)*", "", line))
