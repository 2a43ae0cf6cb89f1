"""The missing import for a name that was just typed, from another open file or the library."""

import importlib
import importlib.util
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from midspan.core.edits.hunks import added_words
from midspan.core.edits.page import Page, PlacedEdit
from midspan.core.edits.question import Lines

HEAD_LINES = 200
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
ACT_WHEN_IMPORTED = ("antigravity", "this", "idlelib")
RELATIVE = re.compile(r"""^from \.|['"]\.""")


def missing_import(placed: PlacedEdit, others: Sequence[Page]) -> tuple[int, Lines] | None:
    """A line of the edit's page, and what it becomes with the import beside it."""
    page, added = placed.page, added_words(placed.edit)
    lines = range(placed.line, placed.line + len(placed.edit.new)) if page.language in FORMS else ()
    for word in (word for line in lines for word in page.scopes.words_on(line)):
        name, (line, column) = word.text, word.at
        if name in added and word.role == "use" and not word.mark("import", "error"):
            member = re.match(r"\.(\w+)|", page.lines[line][column + len(name) :])
            statement = next(_statements(name, member and member[1], page, others), None)
            if statement and not (page.scopes.binding(word) or any(_imports_of(name, page))):
                return _placed(statement, page)
    return None


def _imports_of(name: str, page: Page) -> Iterator[str]:
    head = "\n".join(page.lines[:HEAD_LINES])
    for pattern, template in FORMS.get(page.language, ()) if name in head else ():
        for found in re.finditer(pattern.replace("NAME", name), head, re.MULTILINE):
            first = page.scopes.word_at(head.count("\n", 0, found.start()), 0)
            if first.role not in ("string", "comment"):
                yield found.expand(template.replace("NAME", name))


def _statements(name: str, member: str | None, page: Page, others: Sequence[Page]) -> Iterator[str]:
    folder, is_python = PurePosixPath(page.path).parent, page.language == "python"
    if member and is_python and name in sys.stdlib_module_names and name not in ACT_WHEN_IMPORTED:
        yield from _from_python_library(name, member)
        return
    for other in others:
        is_beside = PurePosixPath(other.path).parent == folder
        yield from (
            one for one in _imports_of(name, other) if is_beside or not RELATIVE.search(one)
        )
    if member and page.language == "go":
        yield from (f'"{path}"' for path in GO_LIBRARY.split() if path.rpartition("/")[2] == name)
    starts = (f"def {name}(", f"class {name}(", f"class {name}:")
    for other in others if is_python else ():
        module = re.sub(r"^src/|(/?__init__)?\.pyi?$", "", other.path).replace("/", ".")
        is_importable = all(part.isidentifier() for part in module.split("."))
        if is_importable and any(line.startswith(starts) for line in other.lines):
            yield f"from {module} import {name}"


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


def _placed(statement: str, page: Page) -> tuple[int, Lines] | None:
    """After the imports at the top, or else below the comments and the docstring there."""
    scopes, last, line = page.scopes, None, 0
    for node in scopes.tree.root_node.named_children if scopes.tree else ():
        line, first = node.start_point[0], scopes.word_at(*node.start_point)
        if first.mark("import") or re.match(r"const .* = require\(", page.lines[line]):
            last = node
        elif first.role not in ("string", "comment") and not page.lines[line].startswith("#!"):
            break
    is_go = page.language == "go"
    if last is None:
        return line, (f"import {statement}" if is_go else statement, "", page.lines[line])
    end = last.end_point[0]
    if is_go and page.lines[end].startswith(")"):
        return end - 1, (page.lines[end - 1], f"\t{statement}")
    gap = [""] * page.lines[end].startswith("package ")
    return end, (page.lines[end], *gap, f"import {statement}" if is_go else statement)
