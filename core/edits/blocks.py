"""A `try` or an `if` that was typed above code takes that code in."""

import re
from collections.abc import Iterator
from itertools import pairwise

from midspan.core.edits.line_changes import LineChange
from midspan.core.edits.page import Page, PlacedEdit
from midspan.core.edits.question import MAX_LINES
from midspan.core.edits.words import indent_of
from midspan.core.scopes import DECLARING, PROSE, Scopes

BRACES = r"(try|(if|for|foreach|while|loop|using|lock|synchronized)\b.*?) ?\{ ?\}?", "}"
"""`try {`, or `if (ready) {}` from an editor that closes braces."""
BLOCKS = {
    "python": (r"(try|(if|for|while|with|async) .*):", ""),
    "lua": (r"(if|for|while) .* (then|do)", "end"),
    "ruby": (r"begin|(if|unless|while) .*", "end"),
    "shellscript": (r"if .*; then", "fi"),
}
"""By language: a block's first line, and its last."""
HANDLERS = {
    "python": ("except Exception:", "raise"),
    "ruby": ("rescue StandardError", "raise"),
    "java": ("} catch (Exception e) {", "throw new RuntimeException(e);"),
    "csharp": ("} catch (Exception) {", "throw;"),
    "cpp": ("} catch (...) {", "throw;"),
    "kotlin": ("} catch (e: Exception) {", "throw e"),
    "php": (r"} catch (\Throwable $e) {", "throw $e;"),
}
"""Each passes the error on, so that none is lost before the user has written their own."""
SCRIPT_HANDLER = "} catch (error) {", "throw error;"
CONTINUES = re.compile(r"\s*([)\]}.{]|(else|elif|elsif|catch)\b|(end|fi|done)$)")
"""A line that belongs to the statement above it, such as `)` or `else:`."""
HANDLES = re.compile(r"\s*(except|finally)\b")
STYLE_REACH_LINES = 50


def wrapped(placed: PlacedEdit, page: Page) -> Iterator[LineChange]:
    """Changes that indent the code below a new header and close its block, likeliest first."""
    pattern, closer = BLOCKS.get(page.language, BRACES)
    if (row := _typed_header(placed, page, pattern)) is None:
        return
    lines, indent = page.lines, indent_of(page.lines[row])
    header = re.sub(r" ?\}\s*$", "", lines[row])
    is_try = header.strip().startswith(("try", "begin"))
    plain = page.scopes.replaced(row, row + 2, ["", indent + lines[row + 1].lstrip()])
    if not plain.tree or plain.word_at(row, 0).role in PROSE:
        return
    step = _indent_step(page, row)
    handler, action = HANDLERS.get(page.language, SCRIPT_HANDLER)
    for end in _ends(plain, row + 1):
        body = range(row + 1, end)
        # Python's `try` has no scope of its own, and always runs.
        if (closer or not is_try) and _strands_a_variable(plain, body):
            continue
        new = [header, *(_indented(plain, at, step) for at in body)]
        if is_try and not (end < len(lines) and HANDLES.match(lines[end])):
            new += [indent + handler, indent + step + action]
        if closer:
            new.append(indent + closer)
        # A block that was left open is a syntax error. Without one, it is closed further down.
        if closer and header == lines[row]:
            after = page.scopes.replaced(row, end, new)
            if after.error_count() >= page.scopes.error_count():
                continue
        yield page.change(row, new, end - row)


def _typed_header(placed: PlacedEdit, page: Page, pattern: str) -> int | None:
    """The line of a new block's header, if code that is not its own follows at once."""
    edit = placed.edit
    if len(edit.new) == 1 and re.fullmatch(pattern, edit.old.strip()):
        return None
    # An insertion is placed by the line above it, and a file's first line has none.
    for row in reversed(placed.rows if placed.page is page else range(1)):
        header, first, *_ = *page.lines[row : row + 2], "", ""
        if header in edit.new and header != edit.old and re.fullmatch(pattern, header.strip()):
            # An editor has indented the first line if the user broke it off the header.
            is_broken_off = first in edit.new and first.strip() == edit.old.strip()
            is_level = is_broken_off or indent_of(first) == indent_of(header)
            is_code = first.strip() and not (CONTINUES.match(first) or HANDLES.match(first))
            return row if is_level and is_code else None
    return None


def _ends(scopes: Scopes, first: int) -> list[int]:
    """Where the block may end: after each paragraph, and then after each statement, last first."""
    lines, depth = scopes.lines, len(indent_of(scopes.lines[first]))
    paragraphs: list[int] = []
    statements: list[int] = []
    end = first + 1
    for row in range(first + 1, min(len(lines), first + MAX_LINES)):
        if not lines[row].strip():
            continue
        own_depth = len(indent_of(lines[row]))
        if own_depth <= depth and not _is_in_string(scopes, row):
            if own_depth < depth or HANDLES.match(lines[row]):
                break
            if not CONTINUES.match(lines[row]):
                (paragraphs if row > end else statements).append(end)
        end = row + 1
    else:
        if first + MAX_LINES < len(lines):
            return paragraphs + statements[::-1]
    return [*paragraphs, end, *statements[::-1]]


def _is_in_string(scopes: Scopes, line: int) -> bool:
    string = scopes.word_at(line, 0).mark("string")
    return string is not None and string.start[0] < line


def _indented(scopes: Scopes, line: int, step: str) -> str:
    text = scopes.lines[line]
    return step + text if text.strip() and not _is_in_string(scopes, line) else text


def _strands_a_variable(scopes: Scopes, rows: range) -> bool:
    """Whether a later line uses one that is declared on these."""
    words = (word for word in scopes.words_within(rows) if word.role in DECLARING)
    return any(
        use.at[0] >= rows.stop and scopes.binding(use) == word
        for word in words
        for use in scopes.occurrences(word.text, word.home)
    )


def _indent_step(page: Page, row: int) -> str:
    near = page.lines[max(0, row - STYLE_REACH_LINES) : row + STYLE_REACH_LINES]
    indents = [indent_of(one) for one in near if one.strip()]
    steps = [below.removeprefix(above) for above, below in pairwise(indents) if below > above]
    usual = [one for one in steps if one in ("\t", "  ", "   ", "    ")]
    return max(usual, key=usual.count, default="\t" if page.language == "go" else "    ")
