"""What each word of a file is, and which declaration a name refers to.

The language's query in `queries/` marks the syntax tree; `queries/README.md` explains the marks.
Only the lines that are asked about are queried, and an edited text reuses the tree, so an answer
costs little more in a long file than in a short one. Lines and columns count from 0, in characters.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tree_sitter import Node, Parser, Query, QueryCursor, Tree

from midspan.core.edits.words import Splice, shared_length
from midspan.core.grammars import GRAMMARS, grammar
from midspan.core.source_files import MAX_LINE_CHARS

Point = tuple[int, int]

DECLARING = ("declaration", "assignment", "implicit")
VARIABLE = ("use", "nonlocal", "global", *DECLARING)
MEMBER, KEY, PROSE = ("member", "field"), ("key", "keyword"), ("string", "comment")
ROLES = {*VARIABLE, *MEMBER, *KEY, *PROSE, "word", "tokens", "format", "template"}
SCOPE_KINDS = ("scope", "function", "class")
MAX_PARSED_LINES = 50_000
READ_BYTES = 4096
CPP_ONLY = re.compile(rb"(?m)^\s*(namespace\s+\w+\s*\{|template ?<|(public|private):)|\bstd::")
RECEIVER = re.compile(r"([\w$@]+|[)\]])[?!]?(\.|->|::|:)\$?$")
"""`cart.`, `cart?.`, `$cart->`, `Cart::` or `).`"""


class Mark(NamedTuple):
    """One capture of the query."""

    node: Node
    start: Point
    end: Point
    tags: frozenset[str]
    """The names under which one match captured the node."""
    pattern: int
    visible_from: Point


class Scope(NamedTuple):
    start: Point
    end: Point
    tags: frozenset[str] = frozenset()


FILE = Scope((0, 0), (MAX_PARSED_LINES, 0), frozenset({"file"}))


class Word(NamedTuple):
    """A word of the text, or a single mark of punctuation."""

    text: str
    at: Point
    role: str
    scopes: tuple[Scope, ...]
    """Those whose names it can see, innermost first."""
    marks: tuple[Mark, ...]
    """Those that enclose it, innermost first."""
    line: str

    @property
    def before(self) -> str:
        return self.line[: self.at[1]]

    @property
    def after(self) -> str:
        return self.line[self.at[1] + len(self.text) :]

    def mark(self, *tags: str) -> Mark | None:
        return next((one for one in self.marks if not one.tags.isdisjoint(tags)), None)

    @property
    def home(self) -> Scope:
        """The scope that it declares a name in. An assignment declares none in a mere block."""
        is_hoisted = self.role == "assignment"
        return next(one for one in self.scopes if not (is_hoisted and "scope" in one.tags))

    @property
    def receiver(self) -> str:
        """The name or bracket before a member's dot, or the dot if it starts its line."""
        if found := RECEIVER.search(self.before):
            return found[1]
        return "." if self.before.endswith(".") else ""

    @property
    def is_definition(self) -> bool:
        return self.role in (*DECLARING, "field")

    @property
    def is_written(self) -> bool:
        """Whether the name is declared or assigned to here."""
        is_type = re.search(r"\w: [\w.:]*$", self.before)
        has_value = re.match(r"(: [^=]*)?\s*=(?![=>])", self.after)
        return self.is_definition or bool(has_value and self.role not in KEY and not is_type)

    @property
    def prose(self) -> str:
        """`string`, `comment`, or nothing for code. A key in quotes is a string."""
        if self.role == "key" and (string := self.mark("string")):
            return "" if string.node.type == "string_scalar" else "string"
        return self.role if self.role in PROSE else ""


class Scopes:
    """One text. Without a grammar it has no tree, and roles are guessed from each line alone."""

    def __init__(self, lines: Sequence[str], language: str, edited_tree: Tree | None = None):
        self.lines, self.language, self.tree = lines, language, None
        self._marks: dict[int, list[Mark]] = {}
        self._words: dict[Point, Word] = {}
        self._holders: dict[tuple[Scope, str], list[int]] = {}
        self._declared: dict[tuple[Scope, str], list[Word]] = {}
        if language in GRAMMARS and len(lines) < MAX_PARSED_LINES:
            source = _as_ascii(lines)
            # Editors call a `.h` file C, though it may hold C++.
            if language == "c" and not edited_tree and CPP_ONLY.search(source):
                self.language = "cpp"
            parser = Parser(grammar(self.language))

            # The parser holds the GIL. A callback lets other threads run between its reads.
            def read(at: int, _: object) -> bytes:
                return source[at : at + READ_BYTES]

            self.tree = parser.parse(read, edited_tree) if edited_tree else parser.parse(read)

    def with_lines(self, lines: Sequence[str]) -> "Scopes":
        """The analysis of another version of the text."""
        if lines == self.lines:
            return self
        head = shared_length(self.lines, lines)
        tail = shared_length(self.lines[head:][::-1], lines[head:][::-1])
        return self.replaced(head, len(self.lines) - tail, lines[head : len(lines) - tail])

    def replaced(self, start: int, stop: int, new: Sequence[str]) -> "Scopes":
        """The analysis of the text with `new` in place of the lines from `start` to `stop`."""
        tree, lines = self.tree and self.tree.copy(), self.lines
        if tree:
            parts = lines[:start], lines[start:stop], new
            at, gone, added = (sum(map(len, part)) + len(part) for part in parts)
            tree.edit(at, at + gone, at + added, (start, 0), (stop, 0), (start + len(new), 0))
        return Scopes([*lines[:start], *new, *lines[stop:]], self.language, tree)

    def error_count(self) -> int:
        pending, count = [self.tree.root_node] if self.tree else [], 0
        while pending:
            node = pending.pop()
            faulty = [one for one in node.children if one.has_error] if node.has_error else []
            count += node.is_error or (node.has_error and not faulty)
            pending += faulty
        return count

    def readable(self, line: int) -> str:
        """A minified line is cut, since each word's role is read from all the text before it."""
        return self.lines[line][:MAX_LINE_CHARS]

    def marks_on(self, line: int) -> list[Mark]:
        """The marks that touch the line, innermost first, and for one node latest pattern first."""
        if line not in self._marks:
            marks = (one for one in self._query(line) if one.start[0] <= line <= one.end[0])
            self._marks[line] = sorted(marks, key=_depth, reverse=True)
        return self._marks[line]

    def word_at(self, line: int, column: int) -> Word:
        """The word that starts at this column."""
        at, text = (line, column), self.readable(line)
        if at not in self._words:
            found = re.compile(r"\w+|.?").match(text, column)
            assert found
            marks = tuple(one for one in self.marks_on(line) if one.start <= at < one.end)
            role = _role(marks, text[:column], text[found.end() :], self.tree is not None)
            self._words[at] = Word(found[0], at, role, _scopes(marks), marks, text)
        return self._words[at]

    def words_on(self, line: int, name: str = "") -> list[Word]:
        """All the line's words, or those of one name. Punctuation is left out."""
        found = re.finditer(r"\w+", self.readable(line))
        return [self.word_at(line, one.start()) for one in found if name in ("", one[0])]

    def words_within(self, lines: range, name: str = "") -> list[Word]:
        return [word for line in lines for word in self.words_on(line, name)]

    def lines_with(self, text: str, scope: Scope = FILE) -> list[int]:
        """The lines that hold the text, other than as a part of a longer word."""
        if (scope, text) not in self._holders:
            first, search = scope.start[0], re.compile(rf"(?<!\w){re.escape(text)}(?!\w)").search
            lines = enumerate(self.lines[first : scope.end[0] + 1], first)
            self._holders[scope, text] = [at for at, line in lines if text in line and search(line)]
        return self._holders[scope, text]

    def occurrences(self, name: str, scope: Scope = FILE) -> Iterator[Word]:
        words = (word for at in self.lines_with(name, scope) for word in self.words_on(at, name))
        return (word for word in words if scope.start <= word.at < scope.end)

    def binding(self, word: Word, *aliases: str) -> Word | None:
        """The declaration that a variable refers to, or None if this file has none.

        `aliases` count as the same name, which keeps a half-renamed variable in one piece.
        """
        found, scopes = None, word.scopes
        for scope in scopes:
            declared = sorted(
                (one for name in {word.text, *aliases} for one in self.declarations(name, scope)),
                key=lambda one: one.at,
            )
            if "hidden" in scope.tags and scope != scopes[0]:
                continue
            if scope != FILE and any(one.role == "global" for one in declared):
                return self.binding(word._replace(scopes=(FILE,)), *aliases)
            if any(one.role == "nonlocal" for one in declared):
                continue
            visible = [one for one in declared if one.at == word.at or _is_visible(one, word.at)]
            if visible:
                found = next((one for one in visible[::-1] if one.mark("shadow")), visible[0])
            if "closed" in scope.tags or (visible and visible[0].role != "implicit"):
                break
        return found

    def receivers_binding(self, member: Word) -> Word | None:
        found = RECEIVER.search(member.before)
        return self.binding(self.word_at(member.at[0], found.start())) if found else None

    def is_modules_member(self, word: Word) -> bool:
        declared = self.receivers_binding(word)
        return bool(declared and declared.mark("import"))

    def is_defined(self, word: Word) -> bool:
        """Whether this file declares the variable and, for a local one, does so above it."""
        found = self.binding(word)
        function = next((one for one in word.scopes if "function" in one.tags), FILE)
        is_own = found is not None and function in found.scopes[:2] and found.role != "declaration"
        return found is not None and not (is_own and found.at[0] > word.at[0])

    def declarations(self, name: str, scope: Scope) -> list[Word]:
        """Where a scope declares the name, or hands it to an outer scope as `global` does."""
        if (scope, name) not in self._declared:
            found, resume_at = [], 0
            for line in self.lines_with(name, scope):
                for word in self.words_on(line, name) if line >= resume_at else ():
                    if word.role in VARIABLE and word.role != "use" and word.home == scope:
                        found.append(word)
                    # Nothing further inside a nested function or class is declared out here.
                    inner = word.scopes[: word.scopes.index(scope)] if scope in word.scopes else ()
                    ends = [one.end[0] for one in inner if "scope" not in one.tags]
                    resume_at = max([resume_at, *ends])
            self._declared[scope, name] = found
        return self._declared[scope, name]

    def renamed(self, word: Word, name: str) -> Splice:
        """The change to a variable's line. A shorthand `{user}` becomes `{user: account}`."""
        if not (mark := word.mark("shorthand")):
            return Splice(word.at[1], word.at[1] + len(word.text), name)
        form = _compiled(self.language).pattern_settings(mark.pattern)["renamed"] or ""
        value = re.sub(rf"\b{word.text}\b:?", name, self.text_of(mark.node))
        return Splice(mark.start[1], mark.end[1], form.format(old=word.text, new=value))

    def text_of(self, node: Node) -> str:
        return self.between(node.start_point, node.end_point)

    def between(self, start: Point, end: Point) -> str:
        lines = list(self.lines[start[0] : end[0] + 1]) or [""]
        lines[-1] = lines[-1][: end[1]]
        return "\n".join(lines)[start[1] :]

    def node_at(self, line: int, column: int) -> Node | None:
        """The smallest node that holds the character there."""
        root = self.tree.root_node if self.tree else None
        return root and root.descendant_for_point_range((line, column), (line, column + 1))

    def _query(self, line: int) -> Iterator[Mark]:
        if not self.tree:
            return
        cursor = QueryCursor(_compiled(self.language))
        cursor.set_point_range((line, 0), (line, MAX_LINE_CHARS))
        for pattern, captures in cursor.matches(self.tree.root_node):
            after = captures["after"][0].end_point if "after" in captures else (0, 0)
            for node in {node for nodes in captures.values() for node in nodes}:
                tags = frozenset(tag for tag, nodes in captures.items() if node in nodes)
                yield Mark(node, node.start_point, node.end_point, tags, pattern, after)


def _as_ascii(lines: Sequence[str]) -> bytes:
    """The text with one byte for each character, so that the tree's columns are the text's."""
    text = "\n".join([*lines, ""])
    if not text.isascii():
        text = re.sub(r"[^\0-\x7f]", lambda c: " " if c[0] in "\ufeff\xa0" else "x", text)
    return text.encode()


def _depth(mark: Mark) -> tuple[int, int]:
    return mark.node.start_byte - mark.node.end_byte, mark.pattern


def _scopes(marks: Sequence[Mark]) -> tuple[Scope, ...]:
    scopes, outer = [], None
    for mark in marks:
        if mark.tags.isdisjoint(SCOPE_KINDS):
            outer = mark if "outer" in mark.tags else outer
        elif outer and outer.node != mark.node:
            outer = None
        else:
            scopes.append(Scope(mark.start, mark.end, mark.tags))
    return (*scopes, FILE)


def _role(marks: Sequence[Mark], before: str, after: str, is_parsed: bool) -> str:
    role = next((tag for mark in marks for tag in mark.tags & ROLES), "use")
    if role == "format":
        is_field = re.search(r"(?<!\{)(\{\{)*\{$", before) and after.startswith(("}", ":"))
        return "use" if is_field or after.startswith("$") else "string"
    if role == "template":
        return "use" if re.search(r"(?<!\\)\$$", before) else "string"
    if role == "tokens" or not is_parsed:
        return _guessed_role(before, after)
    if role == "use" and re.search(r"[\w)\]]\.$", before):
        return "member"  # Only in a tree that an error has bent.
    is_name = any("name" in mark.tags for mark in marks)
    return "word" if role in VARIABLE and not is_name else role


def _guessed_role(before: str, after: str) -> str:
    code = re.sub(r""""(\\.|[^"\\])*"|'(\\.|[^'\\])*'|`[^`]*`""", "", before)
    if opener := re.search(r"""["`]|(?<![&<\w])'|//|/\*|(^|\s)(#|--)\s""", code):
        return "string" if opener[0] in "\"'`" else "comment"
    if re.search(r"((?<!\.)\.|->|::)$", code):
        return "member"
    is_named = re.search(r"[({,]\s*$", code) and re.match(r"\s*[=:](?![=:>])", after)
    return "key" if is_named else "use"


def _is_visible(declaration: Word, at: Point) -> bool:
    mark = declaration.mark(*DECLARING)
    return mark is not None and mark.visible_from <= at


@cache
def _compiled(language: str) -> Query:
    return Query(grammar(language), f"(ERROR) @error\n{_query_text(language)}")


def _query_text(name: str) -> str:
    text = (Path(__file__).with_name("queries") / f"{name}.scm").read_text(encoding="utf-8")
    inherited = re.match(r"; inherits: (.*)", text)
    return "".join(map(_query_text, inherited[1].split() if inherited else ())) + text
