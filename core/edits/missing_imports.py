"""The missing import for a name that was just typed, from another file or the library."""

import builtins
import importlib
import importlib.util
import posixpath
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import PurePosixPath

from midspan.core.edits.line_changes import LineChange
from midspan.core.edits.page import Finder, Page, PlacedEdit
from midspan.core.edits.words import indent_of
from midspan.core.project.imports import ACT_WHEN_IMPORTED
from midspan.core.scopes import DECLARING, PROSE, Scopes

HEAD_LINES, MAX_SOURCES = 200, 12
SCRIPT = ("javascript", "javascriptreact", "typescript", "typescriptreact")
GO_LIBRARY = """bufio bytes context encoding/base64 encoding/hex encoding/json errors flag fmt io
    log log/slog maps math net net/http net/url os os/exec path/filepath reflect regexp runtime
    slices sort strconv strings sync sync/atomic testing time unicode"""

FORMS = {
    "python": (
        (r"^from ([\w.]+) import (?:\([^)]*?|.*?)(?<!as )\bNAME\b(?! as)", r"from \1 import NAME"),
        (r"^import ([\w.]+ as )?NAME$", r"\g<0>"),
    ),
    "go": ((r'^(?:import |\t)("(?:[^"]*/)?NAME"|NAME "[^"]*")$', r"\1"),),
    "java": ((r"^import (static )?[\w.]+\.NAME;", r"\g<0>"),),
    "rust": ((r"^use ((?!super|self)[\w:]+)::(?:\{[^{}]*\b)?NAME\b(?!::| as)", r"use \1::NAME;"),),
    **dict.fromkeys(
        SCRIPT,
        (
            (
                r"^import (type )?\{[^}]*(?<!as )\bNAME\b(?! as)[^}]*\} (from .*)",
                r"import \1{ NAME } \2",
            ),
            (r"^import (\* as )?NAME from .*", r"\g<0>"),
            (r"^const NAME = require\(.*", r"\g<0>"),
        ),
    ),
}
"""By language: how a file imports NAME, and the line that imports it alone."""
EXPORTS = {
    "python": r"^(?:(?:async )?def|class) NAME\b|^NAME(?<=[A-Z]{3})(?:: .*)? = ",
    "java": r"^public (?:\w+ )*(?:class|interface|enum|record) NAME\b",
    "rust": r"^pub(?:\(crate\))? (?:async )?(?:fn|struct|enum|trait|type|const|static) NAME\b",
    **dict.fromkeys(SCRIPT, r"^export (default )?(?:(?:async|abstract) )?\w+\*? NAME\b"),
}
"""How a file defines NAME for others."""
SCRIPT_STYLE = re.compile(r"""from (['"])(?:\..*(\.js)|.*?)\1(;?)""")
"""The quotes, the suffix and the semicolon of `from './cart.js';`"""
RELATIVE = re.compile(r"""^from \.|['"]\.""")


def missing_import(placed: PlacedEdit, pages_with: Finder) -> LineChange | None:
    page = placed.page
    for word in placed.added_names if page.language in FORMS else ():
        if word.role != "use" or word.mark("import", "error"):
            continue
        if not (page.scopes.binding(word) or any(_imports_of(word.text, page))):
            member = re.match(r"\.(\w+)", word.after)
            for statement in _statements(word.text, member[1] if member else "", page, pages_with):
                return _placed(statement, page)
    return None


def superseded_imports(placed: PlacedEdit) -> Iterator[LineChange]:
    """The lines that import only a name that the edit has imported anew."""
    page = placed.page
    for name, (row, _), *_ in placed.added_names:
        if name not in _imported_on(page.scopes, row):
            continue
        for line in (one for one in page.scopes.lines_with(name) if one not in placed.rows):
            text = page.lines[line]
            # An indented import may be a fallback, and `import os.path` leaves `import os` needed.
            is_package = any(f"import {name}." in one for one in (text, *placed.edit.new))
            if _imported_on(page.scopes, line) == {name} and not (indent_of(text) or is_package):
                yield page.change(line, ())


def _imported_on(scopes: Scopes, line: int) -> set[str]:
    is_import = scopes.lines[line].lstrip().startswith(("import ", "from ", "use "))
    words = scopes.words_on(line) if is_import else ()
    return {one.text for one in words if one.role in DECLARING and one.mark("import")}


def _imports_of(name: str, page: Page) -> Iterator[tuple[range, str]]:
    """For each import of the name: its lines, and a statement that imports the name alone."""
    head = "\n".join(page.lines[:HEAD_LINES])
    for pattern, template in FORMS.get(page.language, ()) if name in head else ():
        for found in re.finditer(pattern.replace("NAME", name), head, re.MULTILINE):
            first = head.count("\n", 0, found.start())
            if page.scopes.word_at(first, 0).role not in PROSE:
                rows = range(first, first + found[0].count("\n") + 1)
                yield rows, found.expand(template.replace("NAME", name))


def _statements(name: str, member: str, page: Page, pages_with: Finder) -> Iterator[str]:
    folder, is_python = PurePosixPath(page.path).parent, page.language == "python"
    if member and is_python and name in sys.stdlib_module_names and name not in ACT_WHEN_IMPORTED:
        yield from _from_python_library(name, member)
        return
    if (is_python and hasattr(builtins, name)) or (page.language == "go" and not member):
        return
    others = [one for one in islice(pages_with(name), MAX_SOURCES) if one is not page]
    for other in others:
        is_beside = PurePosixPath(other.path).parent == folder
        for rows, statement in _imports_of(name, other):
            holds_here = is_beside or not RELATIVE.search(statement)
            # A `require` often goes on with a key, as in `require("stripe")("sk_…")`.
            if holds_here and other.credential_lines.isdisjoint(rows):
                yield statement
    if member and page.language == "go":
        yield from (f'"{path}"' for path in GO_LIBRARY.split() if path.rpartition("/")[2] == name)
    for other in others if page.language in EXPORTS else ():
        pattern = EXPORTS[page.language].replace("NAME", name)
        if found := re.search(pattern, "\n".join(other.lines), re.MULTILINE):
            yield from _from_its_file(name, found[0], other, page)


def _from_its_file(name: str, definition: str, source: Page, page: Page) -> Iterator[str]:
    module = re.sub(r"/?\b(__init__|index|mod|lib)?\.\w+$", "", source.path)
    crate, _, inner = f"{module}/".rpartition("src/")
    parts = inner.split("/")[:-1]
    if page.language in SCRIPT:
        relative = posixpath.relpath(f"/{module}", posixpath.dirname(f"/{page.path}"))
        relative = relative if relative.startswith(".") else f"./{relative}"
        names = name if "default " in definition else f"{{ {name} }}"
        style = SCRIPT_STYLE.search("\n".join(page.lines[:HEAD_LINES]))
        quote, suffix, end = style.groups("") if style else ('"', "", ";")
        yield f"import {names} from {quote}{relative}{suffix}{quote}{end}"
    elif page.language == "java":
        packages = re.findall(r"(?m)^package (.*);", "\n".join((*source.lines, *page.lines)))
        if len(set(packages)) > 1:
            yield f"import {packages[0]}.{name};"
    elif page.language == "python" and parts and all(map(str.isidentifier, parts)):
        yield f"from {'.'.join(parts)} import {name}"
    elif page.language == "rust" and page.path.startswith(f"{crate}src/") and parts != ["main"]:
        yield f"use {'::'.join(['crate', *parts, name])};"


def _from_python_library(name: str, member: str) -> Iterator[str]:
    """Only an import that has the member: `datetime.now` is the class's, not the module's."""
    with suppress(ImportError):
        module = importlib.import_module(name)
        if hasattr(module, "__path__") and importlib.util.find_spec(f"{name}.{member}"):
            yield f"import {name}.{member}"
        elif hasattr(module, member):
            yield f"import {name}"
        elif hasattr(getattr(module, name, None), member):
            yield f"from {name} import {name}"


def _placed(statement: str, page: Page) -> LineChange:
    """Puts the statement after the imports at the top, or else below the comments there."""
    scopes, last, line = page.scopes, None, 0
    for node in scopes.tree.root_node.named_children if scopes.tree else ():
        line, first = node.start_point[0], scopes.word_at(*node.start_point)
        if first.mark("import") or re.match(r"const .* = require\(", page.lines[line]):
            last = node
        elif first.role not in PROSE and not page.lines[line].startswith("#!"):
            break
    if page.language == "go":
        if last and page.lines[end := last.end_point[0]].startswith(")"):
            return page.change(end - 1, [page.lines[end - 1], f"\t{statement}"])
        statement = f"import {statement}"
    if last is None:
        return page.change(line, [statement, "", page.lines[line]])
    above = page.lines[last.end_point[0]]
    gap = [""] if above.startswith("package ") else []
    return page.change(last.end_point[0], [above, *gap, statement])
