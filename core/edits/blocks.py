"""A `try` or an `if` that was typed above code takes that code in."""

import re
from collections.abc import Iterator
from itertools import pairwise

from midspan.core.edits.page import Page, PlacedEdit
from midspan.core.edits.question import MAX_LINES
from midspan.core.edits.words import Rewritten, indent_of
from midspan.core.scopes import DECLARING, Scopes

BRACES = r"(try|(?:if|for|foreach|while|loop|using|lock|synchronized)\b.*?) ?\{ ?\}?", "}"
BLOCKS = {
    "python": (r"(try|(?:if|for|while|with|async) .*):", ""),
    "lua": (r"((?:if|for|while) .*) (?:then|do)", "end"),
    "ruby": (r"(begin|(?:if|unless|while) .*)", "end"),
    "shellscript": (r"(if .*); then", "fi"),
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
CONTINUES = re.compile(r"\s*([)\]}.{]|(else|elif|elsif|except|catch|finally)\b|(end|fi|done)$)")


def wrapped(placed: PlacedEdit, page: Page) -> Iterator[Rewritten]:
    """The next paragraph, or as many as use its variables. Failing that, fewer statements."""
    pattern, closer = BLOCKS.get(page.language, BRACES)
    edit, opens = placed.edit, re.compile(pattern).fullmatch
    rows = placed.rows if placed.page is page else range(1)
    typed = [at for at in rows[: len(page.lines) - rows[0] - 1] if page.lines[at] in edit.new]
    row = next((at for at in typed[::-1] if opens(page.lines[at].strip())), None)
    if row is None or page.lines[row] == edit.old or not page.scopes.tree:
        return
    header, first, lines = page.lines[row], page.lines[row + 1], page.lines
    indent, is_try = indent_of(header), header.strip().startswith(("try", "begin"))
    # An editor has indented the first line if the user broke it off the header.
    is_broken_off = first in edit.new and first.strip() == edit.old.strip()
    if not (first.strip() and (indent_of(first) == indent or is_broken_off)):
        return
    if CONTINUES.match(first) or (len(edit.new) == 1 and opens(edit.old.strip())):
        return
    plain = page.scopes.replaced(row, row + 2, ["", indent + first.lstrip()])
    if plain.word_at(row, 0).role in ("string", "comment"):
        return
    step = indent_of(first)[len(indent) :] or _indent_step(page, row)
    handler, action = HANDLERS.get(page.language, SCRIPT_HANDLER)
    for end in _ends(plain, row + 1):
        is_handled = re.match(rf"{indent}(except|finally)\b", "".join(lines[end : end + 1]))
        tail = [handler, step + action] * (is_try and not is_handled) + [closer] * bool(closer)
        body = [step * _is_code(plain, at) + plain.lines[at] for at in range(row + 1, end)]
        new = (re.sub(r" ?\}\s*$", "", header), *body, *(indent + one for one in tail))
        if not _strands_a_variable(plain, range(row + 1, end), is_try and not closer):
            errors = page.scopes.replaced(row, end, new).error_count()
            if not closer or new[0] != header or errors < page.scopes.error_count():
                yield Rewritten(row, tuple(lines[row:end]), new)


def _ends(scopes: Scopes, first: int) -> list[int]:
    lines, depth = (
        [*scopes.lines[first : first + MAX_LINES], ""],
        len(indent_of(scopes.lines[first])),
    )
    paragraphs, statements, last = list[int](), list[int](), 0
    for at, line in enumerate(lines[1:], 1):
        is_over = first + at >= len(scopes.lines)
        if not (is_over or line.strip()):
            continue
        if is_over or (_is_code(scopes, first + at) and len(indent_of(line)) <= depth):
            is_over |= len(indent_of(line)) < depth or line.lstrip().startswith(
                ("except", "finally")
            )
            if is_over or not CONTINUES.match(line):
                (paragraphs if is_over or at > last + 1 else statements).append(first + last + 1)
            if is_over:
                break
        last = at
    return paragraphs + statements[::-1]


def _is_code(scopes: Scopes, line: int) -> bool:
    """Indenting within a string would change it."""
    string = scopes.word_at(line, 0).mark("string")
    return bool(scopes.lines[line].strip()) and not (string and string.start[0] < line)


def _strands_a_variable(scopes: Scopes, rows: range, is_always_run: bool) -> bool:
    words = (word for row in rows for word in scopes.words_on(row) if word.role in DECLARING)
    return not is_always_run and any(
        use.at[0] >= rows.stop and scopes.binding(use) == word
        for word in words
        for use in scopes.occurrences(word.text, word.home)
    )


def _indent_step(page: Page, row: int) -> str:
    near = [indent_of(one) for one in page.lines[max(0, row - 50) : row + 50] if one.strip(" *\t")]
    steps = [b[len(a) :] for a, b in pairwise(near) if len(b) > len(a)]
    usual = [one for one in steps if one in ("\t", "  ", "   ", "    ")]
    return max(usual, key=usual.count, default="\t" if page.language == "go" else "    ")
