"""Reading code without a parser: its comments, strings and brackets, and where statements start.

The text is half typed and cut out of a file, and a parser gives up on an unclosed string.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple, Self

from midspan.engine.text.surroundings import TAB_WIDTH, Surroundings

STRING = "_"
"""Replaces each character of a string, so that a string reads as one word on one line."""
FENCE = "```"

C_LIKE = "c cpp csharp dart go groovy java kotlin rust scala swift zig"
JS_LIKE = "javascript javascriptreact typescript typescriptreact svelte vue"
HASHED = "cmake dockerfile elixir julia makefile perl powershell r ruby shellscript toml yaml"
PROSE = ("html", "latex", "markdown", "plaintext", "xml")

AWAITS_VALUE = r"(?:(?<=[=(,:~&|?] )|(?<=[(,!\[])|(?<==> )|(?<=return )|(?<=when ))"
"""Where a slash starts a regular expression rather than divides."""

# Each row is a pattern and the languages that have it. "?" stands for any unlisted language.
COMMENTS = (
    (r"/\*(?s:.*?)(?:\*/|\Z)", f"{C_LIKE} {JS_LIKE} css json jsonc php scss sql"),
    (r"(?<!\S)/\*(?s:.*?)(?:\*/|\Z)|(?<!\S)(?://|#+ ).*", "?"),
    (r"//.*", f"{C_LIKE} {JS_LIKE} fsharp json jsonc php scss"),
    (r"#.*", "python"),
    (r"#(?!\[).*", "php"),
    (r"(?<!\S)#.*", f"{HASHED} ini"),
    (r"--\[(?P<level>=*)\[(?s:.*?)(?:\](?P=level)\]|\Z)", "lua"),
    (r"--.*", "haskell lua sql"),
    (r"(?<!\S);.*", "clojure ini"),
    (r"(?<!\\)%.*", "erlang latex"),
    (r"<!--(?s:.*?)(?:-->|\Z)", "html markdown plaintext svelte vue xml"),
)
STRINGS = (
    (
        r'"""(?s:[^"\\]++|\\.|.)*?(?:"""|\Z)',
        "csharp dart elixir java julia kotlin python scala swift toml ?",
    ),
    (r"'''(?s:\\.|.)*?(?:'''|\Z)", "dart python toml ?"),
    (r"`(?:\\(?s:.)|[^`])*`?", JS_LIKE),
    (r"`[^`]*`?", "go"),
    (rf"{AWAITS_VALUE}/(?![/*>])(?:\\.|\[[^\]\n]*\]|[^/\n\\\[])+/", f"{JS_LIKE} ruby"),
    (r'(?<=@)"(?:""|[^"])*"?', "csharp"),
    (r'(?<=R)"(?P<fence>\w*)\((?s:.*?)(?:\)(?P=fence)"|\Z)', "cpp"),
    (r"\\.|'[^'\n]*'?", "shellscript"),
    (r'(?<=r)(?P<hashes>#+)"(?s:.*?)(?:"(?P=hashes)|\Z)', "rust"),
    (r"\[(?P<equals>=*)\[(?s:.*?)(?:\](?P=equals)\]|\Z)", "lua"),
    (
        r"<<[<~-]?['\"]?(?P<tag>[A-Z_]+)\b['\"]?(?P<code>.*)"
        r"(?s:.*?)(?:\n[ \t]*(?P=tag)\b|\Z)",
        "php ruby shellscript",
    ),
    (
        r'"(?:[^"\n\\]++|\\(?s:.)?)*+"?',
        f"{C_LIKE} {JS_LIKE} {HASHED} css json jsonc lua php python sql ?",
    ),
    (r"'(?:[^'\n\\]++|\\.?)*+'?", f"{JS_LIKE} css dart lua perl php python r ruby sql toml"),
    (r"'(?:\\.[^'\n]{0,8}|[^'\\\n])'", C_LIKE),
    (r"'\w+", "rust"),  # A lifetime, whose apostrophe would pass for an open quote.
    (r"(?<![\w&<])'[^'\n]*'", "?"),
)
FIRST_CHARACTERS = r"""(?=[-/#;%<"'`\[\\])"""
NOT_A_LONG_QUOTE = re.compile(r"^\s*(#|//|\*)|['\"\\]$")
AWAITS_STRING = re.compile(r"([=(,\[{:+%]\s*|\breturn |\b[rbfuRBFU]{1,2}|[=(]\s*[\w.]+)$")
AWAITS_DOCSTRING = re.compile(r"(^|\n)\s*(def|class) .*:$|[)\]]:$|->.*:$|[(,=]$")
OPENERS = "([{"
CLOSERS = ")]}"
CLOSER_OF = dict(zip(OPENERS, CLOSERS, strict=True))
BRACKET = re.compile(r"[(\[{}\])]")
PUNCTUATION = re.compile(r"""[(\[{}\])"'`\\]""")
# An apostrophe after a word, `&` or `<` is prose or a Rust lifetime, unless the word is a
# Python string prefix.
OPENING_QUOTE = re.compile(r"""["`]|(?:(?<![\w&<])|(?<=\b[bfruBFRU])|(?<=\b[rRbBfF]{2}))'""")
TYPED_WORD = re.compile(r"(?<![\w'\\])\w++\Z")

OUTLINED_CHARS = 6000
"""How many characters `Outline` lexes on each side of the cursor's line."""

CLOSER = re.compile(r"[)\]}]|(end|fi|done|esac|until)\b(?!\s*[=.(\[:+-])")
NEXT_CLAUSE = re.compile(
    r"(else|elif|elsif|elseif|except|finally|catch|rescue|ensure|when|case|default|then"
    r"|throws|extends|implements|where)\b(?!\s*[=.])|[{.?:|&+]"
)
GOES_ON = re.compile(r"([,(\[\\=&.?]|[^+]\+|\s([-*/|%^<>]|\|\||<<|>>|[-=]>|and|or))$")
HOLDS_DEFINITIONS = re.compile(
    r"(pub\(\w+\))?[^(]*\b(class|impl|interface|mod|module|namespace|object|trait)\b(?!\()"
)
LABEL = re.compile(r"(?!default:)\w+:")
BLOCK_OPENERS = (
    (r"[{:]$|(?<![\w.])(do|then|else|begin)$|^repeat$", None),
    (r"\bdo\s*\|.*\|$|\{\s*\|.*\|$", ("ruby", "")),
    (
        r"^(def|class|module|if|elsif|unless|while|until|for|when|rescue|ensure)\b(?!.*\bend$)",
        ("ruby",),
    ),
    (r"\bfunction\b[\w\s.:]*\([^()]*\)$", ("julia", "lua", "")),
)


class Balance(NamedTuple):
    awaited: str
    """The closers that the text still needs, innermost first."""
    stray: str
    """Closers that nothing in the text opened."""

    @property
    def faults(self) -> int:
        return len(self.awaited) + len(self.stray)


def bare(text: str, language: str, may_be_cut: bool = False) -> str:
    """`text` at the same length, with comments and docstrings blank, and strings as `STRING`.

    With `may_be_cut`, it may start in the middle of a file, perhaps inside a comment or a string.
    """
    start = leftover_chars(text, language) if may_be_cut else 0

    def hide(match: re.Match[str]) -> str:
        if match.lastgroup == "code" and (code := match["code"]):  # It follows a heredoc's tag.
            before, after = match.start("code") - match.start(), match.end() - match.end("code")
            return STRING * before + re.sub(r"[^()\[\]{}]", STRING, code) + STRING * after
        if match.lastgroup != "comment" and not is_docstring(match):
            return STRING * len(match[0])
        return blank(match[0]) if "\n" in match[0] else " " * len(match[0])

    return blank(text[:start]) + pattern_for(language).sub(hide, text[start:])


def ends_in_code(text: str, language: str) -> bool:
    return bare(f"{text}x", language).endswith("x")


def is_left_open(text: str, language: str) -> bool:
    """Whether `text` ends within a comment or a string that goes on over its next line."""
    return not ends_in_code(f"{text}\n", language)


def blank(text: str) -> str:
    return "\n".join([" " * len(line) for line in text.split("\n")])


def is_docstring(match: re.Match[str]) -> bool:
    if not match[0].startswith(('"""', "'''")):
        return False
    above, _, head = match.string[max(0, match.start() - 200) : match.start()].rpartition("\n")
    return not head.strip() and not above.rstrip().endswith((*"(,=[+%\\",))


def leftover_chars(text: str, language: str) -> int:
    """How much of `text` is the rest of a comment or a string that began before it."""
    end = re.search(r"\*/(?!.)", text) if language in f"{C_LIKE} {JS_LIKE} php".split() else None
    if end and "/*" not in text[: end.start()]:
        return end.end()
    marks = ("`",) if language in (*JS_LIKE.split(), "go") else ('"""', "'''")
    return max(leftover_string_chars(text, mark) for mark in marks)


def leftover_string_chars(text: str, mark: str) -> int:
    """A long string opens and closes with the same `mark`. The marks vote on which came first."""
    ends: list[int] = []
    votes = 0
    for quote in re.finditer(mark, text):
        before = text[max(0, quote.start() - 200) : quote.start()]
        above, _, head = before.rpartition("\n")
        tail = text[quote.end() : quote.end() + 200].partition("\n")[0]
        if mark in head + tail or NOT_A_LONG_QUOTE.search(head):
            continue
        if head.strip():
            opens = bool(AWAITS_STRING.search(head))
        else:
            is_first = not re.search(r"(?m)^\s*[^#\s]", above)
            opens = is_first or bool(re.match(r"\s*\w", tail) or AWAITS_DOCSTRING.search(above))
        votes += 1 if opens == (len(ends) % 2 == 0) else -1
        ends.append(quote.end())
    return ends[0] if votes < 0 else 0


@cache
def rows_for(table: tuple[tuple[str, ...], ...], language: str) -> list[tuple[str, ...]]:
    """The rows of a table whose last column lists `language`, without that column."""
    return [row[:-1] for row in table if language in row[-1].split()]


@cache
def pattern_for(language: str) -> re.Pattern[str]:
    name = language if rows_for(COMMENTS + STRINGS, language) else "?"
    comments, strings = (
        "|".join(row[0] for row in rows_for(table, name)) or "(?!)" for table in (COMMENTS, STRINGS)
    )
    return re.compile(f"{FIRST_CHARACTERS}(?:(?P<comment>{comments})|{strings})")


def balance(text: str) -> Balance:
    """Pairs the brackets and quotes of raw text, in any language."""
    awaited: list[str] = []
    stray, in_string, escaped_index = "", False, -1
    for mark in PUNCTUATION.finditer(text):
        index, char = mark.start(), mark[0]
        if index == escaped_index:
            continue
        if in_string:
            if char == "\\":
                escaped_index = index + 1
            elif char == awaited[-1]:
                awaited.pop()
                in_string = False
        elif char in OPENERS:
            awaited.append(CLOSER_OF[char])
        elif awaited and char == awaited[-1]:
            awaited.pop()
        elif char in CLOSERS:
            stray += char
        elif OPENING_QUOTE.match(text, index):
            awaited.append(char)
            in_string = True
    return Balance("".join(reversed(awaited)), stray)


def unpaired(code: str) -> str:
    """The brackets of `code` that have no partner in it. `code` comes from `bare`."""
    left: list[str] = []
    for bracket in BRACKET.findall(code):
        if left and CLOSER_OF.get(left[-1]) == bracket:
            left.pop()
        else:
            left.append(bracket)
    return "".join(left)


def still_open(code: str) -> list[int]:
    """Where the brackets stand that `code` opens and does not close."""
    opened: list[int] = []
    for bracket in BRACKET.finditer(code):
        if bracket[0] in OPENERS:
            opened.append(bracket.start())
        elif opened:
            opened.pop()
    return opened


class Line(NamedTuple):
    offset: int
    indent: int
    code: str
    """Stripped, and as `bare` gives it."""
    previous: str = ""
    """The code of the line before."""

    @property
    def starts_statement(self) -> bool:
        return not continues(self.previous, self.code)


@dataclass(frozen=True)
class Outline:
    """The text around the cursor's line, and those of its lines that hold code."""

    above: str
    below: str
    code_above: str
    code_below: str
    language: str
    is_cut_above: bool
    is_cut_below: bool
    cursor_kind: str
    """What `bare` makes of an `x` at the cursor: a space in a comment, `STRING` in a string."""

    @classmethod
    def of(cls, around: Surroundings, language: str) -> Self:
        above, below = around.above[-OUTLINED_CHARS:], around.below[:OUTLINED_CHARS]
        is_cut_above, is_cut_below = above != around.above, below != around.below
        above = above.partition("\n")[2] if is_cut_above else above
        below = below.rpartition("\n")[0] if is_cut_below else below
        # The `x` stands for the word that is being typed, so that its keys share one lexing.
        before, may_be_cut = above + TYPED_WORD.sub("", around.head), True
        code = around.cached(bare, f"{before}x{around.tail}{below}", language, may_be_cut)
        sides = code[: len(above)], code[len(code) - len(below) :]
        fields = above, below, *sides, language, is_cut_above, is_cut_below, code[len(before)]
        return around.cached(cls, *fields)  # An earlier one has already split its lines.

    @cached_property
    def lines_above(self) -> list[Line]:
        return list(lines_of(self.code_above, self.language))

    @cached_property
    def lines_below(self) -> list[Line]:
        return list(lines_of(self.code_below, self.language))

    @property
    def string_above(self) -> str:
        """The lines of a string that is still open where the cursor's line starts."""
        return self.above[self.code_above.rfind("\n") + 1 :]

    @cached_property
    def enclosing(self) -> list[Line]:
        """The last statement to start above the cursor, and then each one that holds it."""
        lines, depth = [], self.lines_above[-1].indent + 1 if self.lines_above else 0
        for line in reversed(self.lines_above):
            if line.indent < depth and line.starts_statement:
                lines.append(line)
                depth = line.indent
            depth = min(depth, line.indent + 1)
        return lines

    def definition(self) -> Line | None:
        """The outermost of `enclosing` that is no class or the like."""
        lines = [line for line in self.enclosing if not HOLDS_DEFINITIONS.match(line.code)]
        return lines[-1] if lines else None


def lines_of(code: str, language: str) -> Iterator[Line]:
    """Directives and labels are left out, since they stand at any depth."""
    has_directives = language not in f"{JS_LIKE} css scss".split()  # Where `#a` is a name.
    has_labels = language in f"{C_LIKE} {JS_LIKE} php".split()
    offset, previous = 0, ""
    for line in code.split("\n"):
        if text := line.strip():
            is_directive = has_directives and text[0] == "#" and text[-1] != "\\"
            if not is_directive and not (has_labels and text[-1] == ":" and LABEL.fullmatch(text)):
                yield Line(offset, line.expandtabs(TAB_WIDTH).index(text[0]), text, previous)
                previous = text
        offset += len(line) + 1


def continues(previous: str, code: str) -> bool:
    """Whether a line is part of a statement above it. `previous` is the line before."""
    return bool(GOES_ON.search(previous[-4:]) or CLOSER.match(code) or NEXT_CLAUSE.match(code))


def opens_block(code: str, language: str) -> bool:
    return language not in PROSE and any(
        re.search(pattern, code[-200:])
        for pattern, languages in BLOCK_OPENERS
        if languages is None or language in languages
    )
