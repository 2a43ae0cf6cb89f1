"""Rewrites that are never offered, however likely they seem."""

import re
from collections import Counter
from collections.abc import Sequence

from midspan.core.edits.line_changes import LineChange
from midspan.core.edits.page import Page
from midspan.core.edits.question import Edit, Lines, Site, are_within_limits
from midspan.core.edits.recent import RecentEdits
from midspan.core.edits.referents import relation
from midspan.core.edits.words import added_words, hunks_of, is_wordlike, removed_words, words_in
from midspan.core.scopes import DECLARING, KEY, MEMBER, VARIABLE, Scopes, Word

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


def is_harmless(
    recent: RecentEdits, page: Page, change: LineChange, names_exist: bool = False
) -> bool:
    """Whether it adds no syntax error, clash, undefined name or dead code, and may be offered.

    `names_exist` says that its names are known to, though the file does not declare them.
    """
    line, old, new, _ = change
    if old == new or line in page.refused or not all(map(are_within_limits, (old, new))):
        return False
    if not (before := page.scopes).tree:
        return True
    after = before.replaced(line, change.old_rows.stop, new)
    if after.error_count() > before.error_count():
        return False
    if _dead_count(after, line, len(new)) > _dead_count(before, line, len(old)):
        return False
    olds, news = before.words_within(change.old_rows), after.words_within(range(line, change.stop))
    added, gone = _surplus(news, olds), _surplus(olds, news)
    if any(_has_twin(after, one) or _assigns_itself(after, one) for one in added):
        return False
    # Until a rename is finished, one of its two names is undefined.
    renames = [one for one in recent.renames if not one.is_switch]
    renamed = {name for one in renames for name in (one.old, one.word.text)}
    uses = [one for one in added if one.role == "use" and not (names_exist or one.text in renamed)]
    if not all(after.is_defined(one) or _is_builtin(recent, before, olds, one) for one in uses):
        return False
    undeclared = (one for one in gone if one.is_written and not (new and one.text in renamed))
    return not any(_is_missed(after, one) for one in undeclared)


def strays(recent: RecentEdits, page: Page, change: LineChange) -> bool:
    """Whether it takes the user's change where the rules may not, or makes up a change to text."""
    for line in change.old_rows:
        for hunk in hunks_of(Edit(page.lines[line], change.new)):
            relations = {
                relation(recent.renames, placed, page, line, own, hunk.start)
                for placed, own in recent.hunks
                if (own.old, own.text.strip()) == (hunk.old, hunk.text.strip())
            }
            # An insertion is judged by the word after it.
            columns = hunk.source.starts(hunk.start, len(hunk.old) or 1)
            is_in_text = any(page.scopes.word_at(line, column).prose for column in columns)
            if (hunk.old and relations == {None}) or (is_in_text and not relations):
                return True
    return False


def _surplus(words: list[Word], others: list[Word]) -> list[Word]:
    """Those of `words` that are more often there than in `others`, in the same role."""
    own, other = (Counter((one.text, one.role) for one in side) for side in (words, others))
    return [one for one in words if own[one.text, one.role] > other[one.text, one.role]]


def _dead_count(scopes: Scopes, first: int, line_count: int) -> int:
    """Counts the exits, such as `return`, that a statement follows. It starts a line above."""
    lines = range(max(0, first - 1), first + line_count)
    marks = (mark for line in lines for mark in scopes.marks_on(line))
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
    is_unique = word.role in ("declaration", "field") or word.mark("import")
    if not (word.is_definition and is_unique) or word.mark("shadow"):
        return False
    others = scopes.occurrences(word.text, word.home)
    return any(one != word and (one.role, one.home) == (word.role, word.home) for one in others)


def _assigns_itself(scopes: Scopes, word: Word) -> bool:
    """Whether the line is like `this.size = size`, where the only `size` is the field."""
    is_copy = scopes.lines[word.at[0]].strip() == f"this.{word.text} = {word.text};"
    return is_copy and "class" in (scopes.binding(word) or word).home.tags


def _is_builtin(recent: RecentEdits, before: Scopes, olds: list[Word], word: Word) -> bool:
    """Whether the old lines or the user's edits use the name with no declaration too."""
    uses = [(before, one) for one in olds if one.text == word.text]
    uses += [(edit.page.scopes, one) for edit in recent.placed for one in edit.words(word.text)]
    return any(one.role == "use" and not scopes.binding(one) for scopes, one in uses)


def _is_missed(after: Scopes, word: Word) -> bool:
    """Whether something still uses a name that has lost its declaration."""
    if word.role in MEMBER:
        uses = [one for one in after.occurrences(word.text) if one.role in MEMBER]
        return bool(uses) and not any(one.is_written for one in uses)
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
        is_wanted |= dict.fromkeys(removed_words(edit), False)
        is_wanted |= dict.fromkeys(added_words(edit), True)
    if {is_wanted[word] for word in gained if word in is_wanted} == {False}:
        return True
    for edit in history:
        if site.line in edit.new and site.line != edit.old:
            before, after = Counter(words_in([edit.old])), Counter(words_in(edit.new))
            taken, given = before - after, after - before
            if not new or (gained & taken and not lost & taken) or (lost & given and not gained):
                return True
    return False
