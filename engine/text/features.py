"""The scorer's columns that describe a token's text: the name in it, and the line that it makes.

A model that has read only the prefix cannot know that the next line is indented further, or that
it uses a name which nothing has declared. All of that is guessed by patterns, in any language.
Counts and lengths are scaled to lie near 0 to 1.
"""

import builtins
import keyword
import math
import re
from array import array
from collections import Counter
from functools import lru_cache
from typing import NamedTuple, Self

from midspan.core.completion import Arguments
from midspan.engine.text.lexing import CLOSER, NEXT_CLAUSE, Line, Outline
from midspan.engine.text.matches import WORD, Matches, last_word, unindented
from midspan.engine.text.surroundings import TAB_WIDTH, indent_width

SHARE_STEPS = 20
SPACES_THEN_WORD = re.compile(r"( *)(\w*)(.?)", re.DOTALL)
SIGNS_THEN_WORD = re.compile(r"(\W*)(\w*)(.?)", re.DOTALL)

READ_CHARS = 1200
IDENTIFIER = re.compile(r"[^\W\d_]\w*|_[^\W_]\w*")
NAME = re.compile(rf"(?<![\w.>@#$])(?<!::)(?:{IDENTIFIER.pattern})")
DECLARES_AFTER = re.compile(r"(\s*,\s*\w+)*\s*(:?=(?!=)|=>|in\b|of\b)| ?: ?\w|\.\.|::|!\(")
DECLARES_BEFORE = re.compile(r"\b(as|def|fn|func|lambda|let|mut|var|const|import)\s+$|\|$")
DEFINING_WORDS = ("def ", "class ", "function ", "func ", "fn ", "struct ", "type ", "interface ")
BINDING_WORDS = ("for ", " as ", "let ", "const ", "var ", "mut ", "lambda ")
OTHER_KEYWORDS = (
    "self this let mut var const fn func function pub impl use new null nil true false void end "
    "then do switch case default struct enum static public private final throw catch go defer"
)
KEYWORDS = frozenset([*keyword.kwlist, *OTHER_KEYWORDS.split()])
KNOWN_WORDS = KEYWORDS | frozenset(dir(builtins))

MAX_LINE_CHARS = 200
MAX_WANTED_NAMES = 3
NEAR_LINES = 6
REMEMBERED_ROWS = 1024
STATEMENT_KINDS = re.compile(
    r"(?P<is_if>if|unless)\b|(?P<is_for>for|foreach)\b|(?P<is_loop>while|loop|do)\b"
    r"|(?P<is_other_block>try|with|switch|match)\b"
    r"|(?P<is_definition>def|class|fn|func|function|pub|public|private|async)\b"
    r"|[} ]*(?P<is_clause>else|elif|except|finally|catch|case)\b|(?P<is_exit>return|throw|raise)\b"
    r"|(?P<is_jump>break|continue|pass)\b|(?P<is_closer>[)\]}])|(?P<is_comment>#|//|/\*|\"\"\")"
    r"|(?P<is_declaration>let|const|var)\b|(?P<is_import>import|from|use|using)\b"
    r"|(?P<is_other_statement>\w)"
)
LAST_LEXEMES_BACKWARDS = re.compile(r"(?:\w+|\S) *(?:\w+|\S) *(?:\w+|\S)?")


class OfWord(NamedTuple):
    """These describe the name that the token starts, lengthens or ends."""

    ends_word: float = 0.0
    starts_word: float = 0.0
    is_known: float = 0.0
    """The file or the project has a name that starts like it."""
    project_share: float = 0.0
    file_share: float = 0.0


class OfDeclared(NamedTuple):
    """A *scope* is the names that the declarations allow here, and that fit what is typed."""

    is_foreign: float = 0.0
    stays_in_scope: float = 0.0
    stays_in_keywords: float = 0.0
    scope_share: float = 0.0
    leaves_scope: float = 0.0
    leaves_complete_scope: float = 0.0
    ends_as_declared: float = 0.0
    ends_otherwise: float = 0.0
    is_parameter: float = 0.0
    """The name starts like that of the parameter which the argument is for."""
    closes_early: float = 0.0
    closes_full_call: float = 0.0
    adds_required_argument: float = 0.0
    adds_surplus_argument: float = 0.0


NO_WORD, NOT_DECLARED = OfWord(), OfDeclared()


def of_word(matches: Matches, word: str, text: str) -> OfWord:
    """The token adds `text` to a line that ends in `word`."""
    space, more, after = parts_of(SPACES_THEN_WORD, text)
    ends_word = bool(word and (space or not more) and text)
    name, is_whole = (word, True) if ends_word else (word + more, bool(after))
    if not name:
        return NO_WORD
    in_project = scaled(SHARE_STEPS * matches.project_names.share(word, name, is_whole))
    in_file = scaled(SHARE_STEPS * matches.file_names.share(word, name, is_whole))
    starts_word = bool(more and (space or not word))
    return OfWord(ends_word, starts_word, bool(in_project or in_file), in_project, in_file)


def of_declared(matches: Matches, written: str, word: str, text: str | None) -> OfDeclared:
    """`written` is the text from the cursor. A `text` of None stands for all unlisted tokens."""
    signs, more, after = parts_of(SIGNS_THEN_WORD, text or "")
    resolution, names = matches.declared(written, word)
    call, is_given = resolution.arguments, bool(word)
    if signs and more and not (word and names.weight(word, is_whole=True)):
        # The token starts another name, as ` size` does after a comma.
        word, (resolution, names) = "", matches.declared(written + signs)
    elif signs:
        more, after = "", signs
    has_names, are_keywords = bool(names.weight(word)), resolution.are_keywords
    if not (has_names or resolution.arguments or resolution.is_foreign):
        return NOT_DECLARED

    name = "" if text is None else word + more
    share = names.share(word, name, bool(after)) if name else 0.0
    leaves = has_names and not share and not are_keywords
    ending = resolution.names.get(name, "")[:1] if share and after else ""
    parameter = resolution.arguments.parameter.lower() if resolution.arguments else ""
    start = name.lstrip("_").lower()
    return OfDeclared(
        resolution.is_foreign,
        bool(share) and not are_keywords,
        bool(share) and are_keywords,
        share,
        leaves,
        leaves and resolution.is_complete,
        bool(ending) and ending == after[0],
        bool(ending) and ending != after[0],
        bool(start) and (parameter == start if after else parameter.startswith(start)),
        *(of_call(call, is_given or not call.is_start, text or "") if call else ()),
    )


def of_call(call: Arguments, is_given: bool, text: str) -> tuple[bool, ...]:
    """The last four of `OfDeclared`. `is_given`: whether the current argument has been begun."""
    is_short, is_full = call.required > is_given, call.allowed <= is_given
    sign = text.lstrip(" ")[:1]
    closes = sign in (")", "}")
    adds = sign == "," if is_given else not closes
    return closes and is_short, closes and is_full, adds and is_short, adds and is_full


def parts_of(pattern: re.Pattern[str], text: str) -> tuple[str, ...]:
    found = pattern.match(text)
    assert found
    return found.groups()


class NameUses(NamedTuple):
    """How the definition that holds the cursor uses its names. Each list is in the text's order."""

    awaited: list[str]
    """Variables that are used below, and that nothing in the definition brings in."""
    unheard_of: list[str]
    """Those of them that no code above has at all."""
    unused: list[str]
    """Brought in above, and used neither there nor below."""
    in_definition_above: list[str]
    in_line_below: list[str]
    in_definition_below: list[str]

    @classmethod
    def of(cls, outline: Outline) -> Self:
        above, below = definition_sides(outline)
        counts, later = Counter(IDENTIFIER.findall(above)), dict.fromkeys(IDENTIFIER.findall(below))
        awaited = [
            name
            for name, use in first_variables(below).items()
            if name not in counts and name[0].islower() and not is_declaration(use)
        ]
        header_chars = len(above.lstrip().partition("\n")[0]) + len(above) - len(above.lstrip())
        unused = [
            name
            for name, use in first_variables(above).items()
            if counts[name] == 1 and name not in later
            if is_declaration(use) or is_parameter(use, header_chars)
        ]
        unheard_of = [name for name in awaited if not has_word(outline.code_above, name)]
        next_names = IDENTIFIER.findall("".join(line.code for line in outline.lines_below[:1]))
        return cls(awaited, unheard_of, unused, list(counts), next_names, list(later))


def definition_sides(outline: Outline) -> tuple[str, str]:
    """Its code above the cursor's line and below it, as far as is read."""
    start, indent, code, _ = outline.definition() or Line(0, -1, "")
    is_header = code.endswith((":", "{", "("))
    ends = (line.offset for line in outline.lines_below if is_header and line.indent <= indent)
    below = outline.code_below[: next(ends, None)]
    if len(below) > READ_CHARS:
        below = below[:READ_CHARS].rpartition("\n")[0]
    above = unindented(outline.code_above[start if is_header else 0 :])
    return above[-READ_CHARS:], below


def first_variables(code: str) -> dict[str, re.Match[str]]:
    """The first use of each name, unless that calls it."""
    uses: dict[str, re.Match[str]] = {}
    for use in NAME.finditer(code):
        if use[0] not in KNOWN_WORDS:
            uses.setdefault(use[0], use)
    return {name: use for name, use in uses.items() if not code.startswith("(", use.end())}


def is_declaration(use: re.Match[str]) -> bool:
    before = use.string[max(0, use.start() - 10) : use.start()]
    if re.search(r"\b(if|elif|while|and|or|not|return) $", before):
        return False
    return bool(DECLARES_AFTER.match(use.string, use.end()) or DECLARES_BEFORE.search(before))


def is_parameter(use: re.Match[str], header_chars: int) -> bool:
    is_listed = use.start() < header_chars and "(" in use.string[: use.start()]
    return is_listed and use[0][0].islower()


def has_word(text: str, word: str) -> bool:
    """The pattern starts with the word itself, so that the search runs at the speed of `find`."""
    return bool(re.search(rf"{word}(?<!\w{word})\b", text))


class OfPlace(NamedTuple):
    """These are the same for every token that could come next."""

    is_last_line: float
    has_blank_below: float
    has_blank_above: float
    last_opens_block: float
    line_chars: float
    next_is_closer: float
    next_is_clause: float
    next_is_return: float
    is_python: float
    is_blank: float
    is_in_brackets: float
    is_in_string: float
    has_assignment: float
    lacks_awaited: float


class OfToken(NamedTuple):
    """These describe the line once a token is added to it."""

    next_is_deeper: float
    next_is_much_deeper: float
    next_is_shallower: float
    last_is_deeper: float
    opens_block: float
    ends_in_separator: float
    copies_next: float
    copies_last: float
    has_shape_of_next: float
    occurs_near_below: float
    repeats_word: float
    is_keyword: float
    names_definition: float
    names_variable: float


LINE_COLUMNS = (
    *OfToken._fields,
    *STATEMENT_KINDS.groupindex,
    *(f"name_{use}" for use in NameUses._fields),
    *OfPlace._fields,
)


class LineFeatures:
    """The keys of one line may share one. A `line` is the cursor's, as far as it is written."""

    def __init__(self, outline: Outline) -> None:
        self._outline, self._uses = outline, NameUses.of(outline)
        none = Line(0, 0, "")
        self._last, self._next = [none, *outline.lines_above][-1], [*outline.lines_below, none][0]
        self._last_text = outline.above[self._last.offset :].partition("\n")[0].strip()
        self._next_text = outline.below[self._next.offset :].partition("\n")[0].strip()
        self._next_shape = shape_of(self._next_text) + "\n"
        self._near_text = "\n".join(outline.below.split("\n", NEAR_LINES + 1)[:-1]) + "\n"
        # One search of such a text tells whether any of its names has a given start.
        self._listed = ["".join(f" {name}" for name in names) + " " for names in self._uses]
        self.row = lru_cache(REMEMBERED_ROWS)(self._row)
        """`LINE_COLUMNS` in float32, for a line and the text that a token could add to it."""
        self._place = lru_cache(REMEMBERED_ROWS)(self._of_place)

    def wanted_names(self, line: str) -> list[str]:
        """Names that the code around wants and `line` still lacks, the likeliest first."""
        words, uses = IDENTIFIER.findall(line[-MAX_LINE_CHARS:]), self._uses
        names = dict.fromkeys([*uses.unheard_of[:2], *uses.awaited[:2], *uses.unused[::-1]])
        return [name for name in names if name not in words][:MAX_WANTED_NAMES]

    def _of_place(self, line: str) -> tuple[str, list[str], bytes]:
        """The line's last word, the words before that, and the columns that all tokens share."""
        code, next_code = line[-MAX_LINE_CHARS:].lstrip(), self._next.code
        word, words = last_word(code), IDENTIFIER.findall(code)
        of_place = OfPlace(
            is_last_line=not next_code,
            has_blank_below=self._outline.below.count("\n", 0, self._next.offset) > 1,
            has_blank_above=self._outline.above.count("\n", self._last.offset) > 1,
            last_opens_block=self._last.code.endswith((":", "{", "(", "[", ",")),
            line_chars=scaled(len(code)),
            next_is_closer=bool(CLOSER.match(next_code)),
            next_is_clause=bool(NEXT_CLAUSE.match(next_code)),
            next_is_return=next_code.startswith("return"),
            is_python=self._outline.language == "python",
            is_blank=not code,
            is_in_brackets=sum(map(code.count, "([")) > sum(map(code.count, ")]")),
            is_in_string=sum(map(code.count, "'\"")) % 2,
            has_assignment="=" in code,
            lacks_awaited=math.log1p(len(set(self._uses.awaited).difference(words))),
        )
        return word, IDENTIFIER.findall(code.removesuffix(word)), array("f", of_place).tobytes()

    def _row(self, line: str, text: str) -> bytes:
        old_word, earlier_words, of_place = self._place(line)
        text, line_break, _ = text.partition("\n")
        code, indent = (line + text)[-MAX_LINE_CHARS:].lstrip(), indent_width(line + text)
        indent += indent % 2 * (not code)  # The last space will come with the word after it.
        word, chars = last_word(code), scaled(len(code))
        is_word_over = not word and bool(text or line_break)
        word = old_word if is_word_over else word
        before_word = (line if is_word_over else code).removesuffix(word)
        recent = found[0][::-1] if (found := LAST_LEXEMES_BACKWARDS.match(code[::-1])) else "\0"
        of_token = OfToken(
            next_is_deeper=self._next.indent > indent,
            next_is_much_deeper=self._next.indent > indent + TAB_WIDTH,
            next_is_shallower=self._next.indent < indent,
            last_is_deeper=self._last.indent > indent,
            opens_block=code.endswith((":", "{")),
            ends_in_separator=code.endswith((",", ";")),
            copies_next=chars * self._next_text.startswith(code),
            copies_last=chars * self._last_text.startswith(code),
            has_shape_of_next=chars * self._next_shape.startswith(shape_of(code) + line_break),
            occurs_near_below=recent + line_break in self._near_text,
            repeats_word=word in earlier_words,
            is_keyword=word in KEYWORDS,
            names_definition=before_word.endswith(DEFINING_WORDS),
            names_variable=before_word.endswith(BINDING_WORDS),
        )
        kinds = [0.0] * STATEMENT_KINDS.groups
        if (kind := STATEMENT_KINDS.match(code)) and kind.lastindex:
            kinds[kind.lastindex - 1] = 1
        sought = f" {word}{' ' * is_word_over}" if word else "\0"
        uses = [sought in names for names in self._listed]
        return array("f", [*of_token, *kinds, *uses]).tobytes() + of_place


def scaled(count: float) -> float:
    return math.log1p(count) / 3


def shape_of(code: str) -> str:
    return WORD.sub("w", code)
