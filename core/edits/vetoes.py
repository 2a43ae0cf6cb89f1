"""Rewrites that are never offered, however likely they seem."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from midspan.core.edits.hunks import added_words, removed_words
from midspan.core.edits.page import Page, PlacedEdit
from midspan.core.edits.question import Edit, Lines, Site
from midspan.core.edits.referents import KEY, MEMBER, Change, is_written
from midspan.core.edits.words import indent_of, is_wordlike, words_in
from midspan.core.scopes import DECLARING, VARIABLE, Scopes, Word

ASSIGNED = re.compile(r"[^=(]+ = ")
RESUMES = re.compile(r"comment|label|case|default|function|preproc|rescue|ensure|else|empty")
"""Of the kinds of node that may follow a `return` in its block."""


def is_pointless(history: Sequence[Edit], site: Site, new: Lines) -> bool:
    """The checks that need only the lines' words."""
    before, after = words_in(site.old), words_in(new)
    gained, lost = Counter(after) - Counter(before), Counter(before) - Counter(after)
    return (
        before == after
        or _unbalances(gained, lost)
        or _doubles(history, site, new)
        or _undoes(history, site, new, gained, lost)
    )


def does_harm(
    edits: Sequence[PlacedEdit],
    changes: Sequence[Change],
    page: Page,
    old: range,
    new: Lines,
    vouched: Collection[str] = (),
) -> bool:
    """Whether it adds a syntax error, a clash, an undefined name or dead code.

    The names in `vouched` are known to exist, though the file does not declare them.
    """
    before, line = page.scopes, old.start
    after, rows = before.replaced(line, old.stop, new), range(line, line + len(new))
    if not before.tree:
        return False
    if after.error_count() > before.error_count():
        return True
    if _dead_count(after, range(line - 1, rows.stop)) > _dead_count(
        before, range(line - 1, old.stop)
    ):
        return True
    # Until a rename is finished, one of its two names is undefined.
    renames = [one.rename for one in changes if one.rename and not one.is_switch]
    renamed = {name for old, word in renames for name in (old, word.text)}
    olds = [word for row in old for word in before.words_on(row)]
    news = [word for row in rows for word in after.words_on(row)]
    counts = Counter((one.text, one.role) for one in news)
    counts.subtract((one.text, one.role) for one in olds)
    added = [one for one in news if counts[one.text, one.role] > 0]
    if any(_has_twin(after, one) for one in added):
        return True
    if any(_assigns_itself(after, one) for one in added):
        return True
    uses = [one for one in added if one.role == "use" and one.text not in {*renamed, *vouched}]
    if any(not after.is_defined(one) and not _is_global(edits, olds, before, one) for one in uses):
        return True
    gone = (one for one in olds if counts[one.text, one.role] < 0 and is_written(before, one))
    return any(_is_missed(after, one) for one in gone if not (new and one.text in renamed))


def is_in_block(edit: PlacedEdit, page: Page, line: int) -> bool:
    """By indentation alone: whether a line is in the block that the edit is in, or opens."""
    if edit.page is not page:
        return False
    first, last = sorted((line, edit.line))
    floor = len(indent_of(edit.edit.old))
    below = next((one for one in page.lines[edit.line + 1 :] if one.strip()), "")
    depths = [len(indent_of(one)) for one in page.lines[first : last + 1] if one.strip()]
    if len(indent_of(below)) > floor:
        return line >= edit.line and all(depth > floor for depth in depths[1:])
    opens_block = indent_of("".join(page.lines[line + 1 : line + 2]))
    return min(depths) >= floor if floor else not (any(depths) or opens_block)


def _dead_count(scopes: Scopes, lines: range) -> int:
    """Of the exits on these lines that another statement follows."""
    marks = (mark for line in lines if line >= 0 for mark in scopes.marks_on(line))
    count = 0
    for node in {mark.node for mark in marks if "exit" in mark.tags}:
        following = node.next_named_sibling
        while following and "comment" in following.type:
            following = following.next_named_sibling
        count += following is not None and not RESUMES.search(following.type)
    return count


def _has_twin(scopes: Scopes, word: Word) -> bool:
    """Whether its scope declares that name twice, or its literal or call has that key twice."""
    if word.role in KEY and (mark := word.mark(*KEY)):
        key, pair = scopes.text_of(mark.node), mark.node
        while pair.parent and pair.end_byte == mark.node.end_byte:
            pair = pair.parent
        starts = re.compile(rf"{re.escape(key)}\s*[:=]").match
        pairs = pair.parent.named_children if pair.parent else []
        return sum(bool(starts(scopes.text_of(one))) for one in pairs) > 1
    is_definition = word.role in ("declaration", "field") or word.mark("import")
    if not is_definition or word.role not in (*DECLARING, "field") or word.mark("shadow"):
        return False
    others = scopes.occurrences(word.text, word.home)
    return any(one != word and (one.role, one.home) == (word.role, word.home) for one in others)


def _assigns_itself(scopes: Scopes, word: Word) -> bool:
    """As `this.size = size` does where the only `size` is the field."""
    is_copy = scopes.lines[word.at[0]].strip() == f"this.{word.text} = {word.text};"
    return is_copy and "class" in (scopes.binding(word) or word).home.tags


def _is_global(edits: Sequence[PlacedEdit], olds: list[Word], before: Scopes, word: Word) -> bool:
    """Whether the line or the user's edits use the name with no declaration, as for a builtin."""
    uses = [(before, one) for one in olds if one.text == word.text]
    for placed in edits:
        scopes, rows = placed.page.scopes, range(placed.line, placed.line + len(placed.edit.new))
        uses += [(scopes, one) for row in rows for one in scopes.words_on(row, word.text)]
    return any(one.role == "use" and not scopes.binding(one) for scopes, one in uses)


def _is_missed(after: Scopes, word: Word) -> bool:
    """Whether something still uses a name that has lost its declaration."""
    if word.role in MEMBER:
        uses = [one for one in after.occurrences(word.text) if one.role in MEMBER]
        return bool(uses) and not any(is_written(after, one) for one in uses)
    rest = after.occurrences(word.text, word.home) if word.role in DECLARING else ()
    return any(one.role in VARIABLE and not after.is_defined(one) for one in rest)


def _unbalances(gained: Counter[str], lost: Counter[str]) -> bool:
    pairs = zip("([{", ")]}", strict=True)
    has_odd_quote = any((gained[quote] + lost[quote]) % 2 for quote in '"`')
    return has_odd_quote or any(gained[a] - lost[a] != gained[b] - lost[b] for a, b in pairs)


def _doubles(history: Sequence[Edit], site: Site, new: Lines) -> bool:
    """It adds a line that is there, that the user has begun to type, or that overwrites one."""
    if len(new) < 2 or site.rest:
        return False
    near = [line.strip() for line in (*site.above[-len(new) :], *site.below[: len(new)])]
    added = [line.strip() for line in new if line != site.line and any(map(is_wordlike, line))]
    below = site.below[0].strip() if site.below else "\n"
    targets = [found[0] for line in new if (found := ASSIGNED.match(line))]
    return (
        any(line in near or (below and line.startswith(below)) for line in added)
        or new.count(site.line) > 1
        or len(targets) > len({*targets})
        or any(len(e.new) > 1 and e.new[:2] == (site.line, *site.below[:1]) for e in history)
    )


def _undoes(
    history: Sequence[Edit], site: Site, new: Lines, gained: Counter[str], lost: Counter[str]
) -> bool:
    is_wanted: dict[str, bool] = {}
    for edit in history:
        is_wanted |= dict.fromkeys(removed_words(edit), False) | dict.fromkeys(
            added_words(edit), True
        )
    if {is_wanted[word] for word in gained if word in is_wanted} == {False}:
        return True
    for edit in history:
        if site.line in edit.new and site.line != edit.old:
            before, after = Counter(words_in([edit.old])), Counter(words_in(edit.new))
            taken, given = before - after, after - before
            if not new or (gained & taken and not lost & taken) or (lost & given and not gained):
                return True
    return False
