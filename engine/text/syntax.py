"""Counting the syntax errors that an insertion adds, by parsing only a region around it.

In code, a region is whole statements, so cutting it out of the file invents no error. It is put in
a frame, which stands for the class or function around it.
"""

import ast
import json
import re
import tomllib
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, product
from typing import NamedTuple

import yaml

from midspan.core.edits.question import Lines, Site
from midspan.core.grammars import GRAMMARS, is_viable_start, parse
from midspan.engine.text.lexing import STRING, Line, Outline, balance, bare, continues, still_open
from midspan.engine.text.surroundings import Surroundings, indent_width

CountErrors = Callable[[str, str], int]
"""Counts the syntax errors of a text in a language."""
UNFINISHED = "\0…"
"""Marks incomplete text. Its count is 0 if it can be completed validly, and otherwise 1."""

DATA_LANGUAGES = ("html", "json", "jsonc", "toml", "xml", "yaml")
"""Their tree-sitter grammars accept too much, so each has a stricter check."""
# Kotlin's grammar accepts stray closers and refuses valid classes. Swift's is not yet measured.
PARSED_LANGUAGES = GRAMMARS.keys() - {"kotlin", "swift"}

MAX_REGION_CHARS = 4000
MAX_REGIONS = 3
MAX_STATEMENT_CHARS = 400

BARE, CLASS, OBJECT = "%s", "class C {\n%s\n}", "x = {\n%s\n};"
NAMESPACES = tuple("namespace n {\n" * depth + BARE for depth in range(4))
METHOD = "class C { void f() {\n%s\n} }"
FRAMES = {
    "c": (BARE, "void f() {\n%s\n}", "struct s {\n%s\n};", f"int {OBJECT}"),
    "cpp": (BARE, "void f() {\n%s\n}", f"{CLASS};", f"int {OBJECT}"),
    "csharp": (CLASS, METHOD, BARE, "enum E {\n%s\n}"),
    "go": (BARE, "type T struct {\n%s\n}", "type T interface {\n%s\n}", "var x = T{\n%s\n}"),
    "java": (BARE, CLASS, METHOD, "enum E {\n%s\n}"),
    "javascript": (BARE, CLASS, OBJECT),
    "lua": (BARE, OBJECT),
    "php": (BARE, CLASS),
    "python": ("if x:\n%s", "x = {\n%s\n}"),
    "ruby": (BARE, OBJECT),
    "rust": (
        "fn f() {\n%s\n}",
        "struct S {\n%s\n}",
        "enum E {\n%s\n}",
        "fn f() { match x {\n%s\n} }",
    ),
    "shellscript": (BARE, "case x in\n%s\nesac", "case x in x)\n%s\nesac"),
    "typescript": (BARE, CLASS, OBJECT, "interface I {\n%s\n}"),
}
JSON_FRAMES = tuple("".join(outer) + BARE for outer in product(("[", '{"":'), repeat=2))
JSONC_EXTRAS = re.compile(r'("(?:\\.|[^"\\\n])*")|//.*|/\*(?s:.*?)\*/|,(?=\s*[\]}])')
TEMPLATE = re.compile(r"\{\{.*?\}\}|\{%.*?%\}|<[?%].*?[?%]>|<!--.*?-->|<script.*?</script>")
BROKEN_TAG = re.compile(r"""</?[A-Za-z](?:=\s*(?:"[^"]*"|'[^']*'|["'][^<>]*\Z)|[^<>"'])*+[<"']""")
MACRO = r"\b[A-Z][A-Z0-9_]+\b"
SPECIFIER_MACRO = re.compile(
    rf'(?m){MACRO}(?=[ \t]*[\w"])|(?:(?<=[\w)"] )|(?<=")){MACRO}(?!\s*\()|^{MACRO}$'
)
"""A macro beside a word or a string, as in `API int f() NOEXCEPT;`, or alone on a line."""


class Region(NamedTuple):
    indent: int
    above: str
    below: str


@dataclass
class Regions:
    outline: Outline
    count_errors: CountErrors

    def __post_init__(self) -> None:
        self.language = self.outline.language

    def errors_added(self, old: tuple[str, ...], new: str, indent: int) -> int:
        """The errors with `new` as the cursor's line, less those with the best of `old`.

        `indent` is the least indentation in `new`. An error elsewhere can hide one on the cursor's
        line, so the region shrinks while both versions are broken.
        """
        differences = []
        regions = list(self._regions(indent))
        for region in reversed([*regions[: MAX_REGIONS - 1], *regions[MAX_REGIONS - 1 :][-1:]]):
            before = min(self._errors(region, line) for line in old)
            after = self._errors(region, new)
            if not before or not after:
                return after - before
            differences.append(after - before)
        return differences[0] if differences else 0

    def parses(self, line: str, indent: int) -> bool:
        """Whether the nearest statements have no error with `line`. It takes one small parse."""
        return any(not self._errors(region, line) for region in islice(self._regions(indent), 1))

    def can_go_on(self, head: str, text: str, list_indent: int | None) -> bool:
        """Whether some text could follow `head + text`, as far as that can be told.

        The statement is read from its start, in each frame that allows what was typed.
        `list_indent` is the indentation of the line that opened the list around it, if any.
        """
        outline = self.outline
        code = (head + text).strip()
        last = outline.lines_above[-1].code if outline.lines_above else ""
        above, indent = "", indent_width(head + text) if list_indent is None else list_indent
        follows_type = self.language in ("c", "cpp") and re.search(r"[\w*&>]$", last[-1:])
        if self.language in DATA_LANGUAGES:
            if (region := data_region(outline, indent_width(head + text))) is None:
                return True
            above = region.above
        elif list_indent is not None or follows_type or continues(last, code):
            start = next((line for line in outline.enclosing if line.indent <= indent), None)
            above = outline.above[start.offset :] if start else outline.above
        if len(above + head) > MAX_STATEMENT_CHARS:
            return True

        def is_viable(opening: str, start: str) -> bool:
            return not self.count_errors(opening + above + start + UNFINISHED, self.language)

        frames = self._frames(Region(indent, above, ""))
        openings = [frame.partition("%s")[0] for frame in frames]
        if any(is_viable(opening, head + text) for opening in openings):
            return True
        typed = re.sub(r"\w+$", "", head)
        return not any(is_viable(opening, typed) for opening in openings)

    def _regions(self, indent: int) -> Iterator[Region]:
        """Yields the regions around the cursor's line, the narrowest first."""
        outline = self.outline
        if self.language in DATA_LANGUAGES:
            yield from filter(None, [data_region(outline, indent)])
            return
        top = [] if outline.is_cut_above else [Line(0, 0, "")]
        last: Region | None = None
        for start in chain(outline.enclosing, top):
            if start.indent > indent or (last and not last.indent):
                continue
            end = next(self._ends(start.indent), None)
            above, below = outline.above[start.offset :], outline.below[:end]
            if last and len(above) + len(below) > MAX_REGION_CHARS:
                break
            if end is None and outline.is_cut_below:
                if last:
                    break
                below = below[: self._last_break()]
            yield (last := Region(start.indent, above, below))

    def _ends(self, indent: int) -> Iterator[int]:
        """A region keeps the next statement, since the cursor's line may be its decorator."""
        statements = 0
        for line in self.outline.lines_below:
            statements += line.indent == indent and line.starts_statement
            if line.indent < indent or statements > 1:
                yield line.offset

    def _last_break(self) -> int:
        """Where to end a block that goes on out of sight: before its last statement in sight."""
        starts = [line for line in self.outline.lines_below if line.starts_statement]
        return min(reversed(starts), key=lambda line: line.indent).offset if starts else 0

    def _errors(self, region: Region, line: str) -> int:
        text = f"{region.above}{line}{region.below}\n"
        return least(self.count_errors(one % text, self.language) for one in self._frames(region))

    def _frames(self, region: Region) -> tuple[str, ...]:
        if self.language in DATA_LANGUAGES:
            is_nested = self.language.startswith("json") and self.outline.is_cut_above
            return tuple(frame + UNFINISHED for frame in (JSON_FRAMES if is_nested else (BARE,)))
        frames = FRAMES.get(self.language.removesuffix("react"), ()) if region.indent else ()
        earlier = self.outline.above.removesuffix(region.above)
        if not region.indent and self.language in ("cpp", "php"):
            # What a namespace holds is seldom indented, so the region may have its last brace.
            is_within = self.outline.is_cut_above or re.search(r"(?m)^namespace[^;]*\{", earlier)
            frames = NAMESPACES if is_within else ()
        if self.language == "php":
            is_cut_from_code = not re.search(r"\A\s*(<|#!|\Z)|<\?|\?>", self.outline.above)
            if is_cut_from_code or earlier.rfind("<?") > earlier.rfind("?>"):
                return tuple(f"<?php\n{frame}" for frame in frames or (BARE,))
        return frames or (BARE,)


def data_region(outline: Outline, indent: int) -> Region | None:
    """In a data file, a region is the least text that leads to the cursor's line, and the line
    after it. None where the lines in sight do not show how the cursor's line is to be read."""
    language, code, lead = outline.language, outline.code_above.rstrip(), ""
    following = re.match(r"\s*.{0,200}", outline.code_below)
    below = outline.below[: len(following[0].rstrip())] if following else ""
    if language in ("json", "jsonc"):
        lead = "".join("[" if code[index] == "[" else '{"":' for index in still_open(code))
        last_value = "" if code[-1:] in "{[:" else "0," if code[-1] == "," else "0"
        lead = lead.removesuffix('"":') if code.endswith("{") else lead + last_value
        return Region(0, lead, below)
    if language in ("html", "xml"):
        if "</script" in outline.below.partition("<script")[0]:
            return None
        _, opener, tag = outline.code_above.rpartition("<")
        return Region(0, opener + tag if opener and ">" not in tag else "", below)
    is_deep = outline.is_cut_above and not re.search(r"\n\w", code)  # No top-level key is in sight.
    if language == "toml":
        if outline.string_above or outline.code_below.startswith(STRING) or is_deep:
            return None
        opened = still_open(code)
        lead = outline.above[code.rfind("\n", 0, opened[0]) + 1 :] if opened else ""
        return Region(0, lead, below)
    if re.search(r"\n *\{[{%]", f"\n{outline.above}{outline.below}"):
        return None
    depth = float("inf")
    for line in reversed(outline.above.split("\n")):
        # The items of a YAML list may stand level with their key, and still lie within it.
        level = indent_width(line) + line.lstrip().startswith("- ") / 2
        if level < depth and line.strip()[:1] not in "#":
            lead, depth = f"{line}\n{lead}", level
        if not depth:
            break
    return None if is_deep and indent < depth else Region(0, lead, below)


def adds_an_error(site: Site, new: Lines, language: str, count_errors: CountErrors) -> bool:
    """Whether a next edit that rewrites the lines at `site` as `new` breaks the file."""
    above = "".join(f"{line}\n" for line in site.above)
    below = "".join(f"\n{line}" for line in site.below)
    old, text = ("\n".join(lines).encode(errors="replace").decode() for lines in (site.old, new))
    outline = Outline.of(Surroundings.of(above + site.line, below), language)
    indent = min(map(indent_width, (site.line, *filter(str.strip, (*site.rest, *new)))))
    return Regions(outline, count_errors).errors_added((old,), text, indent) > 0


def count_errors(text: str, language: str) -> int:
    """A language that is not parsed has no errors."""
    text, unfinished, _ = text.partition(UNFINISHED)
    if language in DATA_LANGUAGES:
        at = data_error_offset(text, language)
        return int(at is not None and (not unfinished or bool(text[at:].strip(" \n+-."))))
    if unfinished:
        return int(language in PARSED_LANGUAGES and not can_go_on(text, language))
    if language == "python":
        # tree-sitter forgives wrong indentation and more. Python stops at the first error.
        return max(1, count_error_nodes(text, language)) if python_error(text) else 0
    return least(count_error_nodes(*reading) for reading in readings(text, language))


def least(counts: Iterable[int]) -> int:
    """Each count takes a parse, so it stops at the first 0."""
    seen = []
    for count in counts:
        if not count:
            return 0
        seen.append(count)
    return min(seen, default=0)


def data_error_offset(text: str, language: str) -> int | None:
    """Where a strict parser gives up, which is the end of a text that is only incomplete."""
    try:
        if language == "toml":
            tomllib.loads(text)
        elif language == "yaml":
            list(yaml.parse(TEMPLATE.sub(lambda each: "x" * len(each[0]), text), yaml.CSafeLoader))
        elif language in ("json", "jsonc"):
            for _ in range(2 * (language == "jsonc")):  # A comment may hide a trailing comma.
                text = JSONC_EXTRAS.sub(lambda each: each[1] or " " * len(each[0]), text)
            json.loads(text)
        elif BROKEN_TAG.search(TEMPLATE.sub("", text)):
            return 0
    except json.JSONDecodeError as error:
        return len(text) if error.msg.startswith("Unterminated") else error.pos
    except yaml.MarkedYAMLError as error:
        return error.problem_mark.index if error.problem_mark else 0
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        return len(text) if "at end of document" in str(error) else 0
    return None


def can_go_on(text: str, language: str) -> bool:
    if language == "python" and has_wrong_python_token(text):
        return False
    return any(is_viable_start(one.encode(), name) for one, name in readings(text, language))


def readings(text: str, language: str) -> list[tuple[str, str]]:
    """The texts and grammars to try. tree-sitter expands no macro, and `.h` files may hold C++."""
    if language == "css":  # Its grammar refuses valid addresses, at-rules and keyframes.
        text = re.sub(r"(?<=url\()[^()\n]+", "a", text)
        text = re.sub(r'@(?!\S*keyframes )[\w-]+ (?:"[^"\n]*"|[^{};\n"])+', "@a a", text)
        text = re.sub(r"(?:(?:[\d.]{1,9}%|\bfrom|\bto)[,\s]*){1,20}(?=\{|\Z)", "to ", text)
    if language not in ("c", "cpp"):
        return [(text, language)] if language in PARSED_LANGUAGES else []
    plain = SPECIFIER_MACRO.sub("", text)
    return list(dict.fromkeys([(text, language), (plain, language), (plain, "cpp")]))


def count_error_nodes(text: str, language: str) -> int:
    root = parse(text.encode(), language)
    pending, errors = [root], 0
    while pending:
        node = pending.pop()
        errors += node.is_error or node.is_missing
        pending += (child for child in node.children if child.has_error)
    return max(errors, root.has_error)  # A missing line break has no node of its own.


def has_wrong_python_token(text: str) -> bool:
    """Python's plainest message points at the first token that no rule can take."""
    error = python_error(text)
    if isinstance(error, SyntaxError) and "was never closed" in error.msg:  # It hides others.
        error = python_error(f"{text}\n{balance(bare(text, 'python')).awaited}")
    if not isinstance(error, SyntaxError) or error.msg != "invalid syntax":
        return False
    lines = text.rstrip().split("\n")
    return (1, 1) <= (error.lineno or 0, error.offset or 0) <= (len(lines), len(lines[-1]))


def python_error(text: str) -> Exception | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return error
    return None
