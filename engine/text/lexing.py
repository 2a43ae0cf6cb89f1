"""Telling code from comments and strings, and pairing brackets, without a parser.

The text is half typed and cut out of a file, and a parser gives up on an unclosed string.
"""

import re
from functools import cache
from typing import NamedTuple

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
