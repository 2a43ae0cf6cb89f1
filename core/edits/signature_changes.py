"""Parameters that were added, removed or moved, and what the function's calls become."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from midspan.core.edits.calls import may_reshape_a_list
from midspan.core.edits.line_changes import LineChange
from midspan.core.edits.lists import Listed, lists_on, lists_opened_on, signatures_of
from midspan.core.edits.page import Page, PlacedEdit
from midspan.core.edits.parameters import (
    Parameter,
    arranged,
    bind,
    names_of,
    parameters_of,
    with_new_names,
)
from midspan.core.edits.question import MAX_EDITS, Edit
from midspan.core.edits.uses import Target
from midspan.core.edits.words import COMPOUND_NAME, shared_length, words_in
from midspan.core.project.definitions import ANY_NAME
from midspan.core.scopes import Point, Word

MEMBER_REACH_LINES = 200


class SignatureChange:
    def __init__(
        self,
        before: Listed,
        after: Listed,
        placed: PlacedEdit,
        edits: Sequence[Edit],
        recent: Sequence[PlacedEdit],
    ) -> None:
        """`placed` is the newest of `edits` that was made in the list."""
        self.before, self.after, self._recent = before, after, recent
        self.target = Target.at(placed.page, after.word)
        self.new = parameters_of(after)
        self.old = with_new_names(parameters_of(before), self.new)
        olds, news = names_of(self.old), names_of(self.new)
        self.added = [one for one in self.new if one.name not in (*olds, ANY_NAME)]
        self.is_real = olds != news
        self.is_move = [one for one in olds if one in news] != [one for one in news if one in olds]
        # A call that the user has edited since needs no mending. A moved argument leaves no other
        # sign, so then any edit counts.
        self._since = edits if self.is_move else edits[edits.index(placed.edit) + 1 :]

    def concerns(self, page: Page, listed: Listed) -> bool:
        """Whether a list after the function's name still fits its old parameters."""
        if not listed.is_call:
            return self._is_twin(page, listed)
        return (
            bind(self.old, listed.items) is not None
            and not any(page.has(edit.new, listed.rows) for edit in self._since)
            and all(bind(one, listed.items) is None for one in self._overloads)
            and self.target.is_meant_by(page, listed.word, is_call=True)
        )

    def mended(self, listed: Listed) -> LineChange | None:
        """None if it takes a value that only the user knows."""
        if not listed.is_call:
            return listed.with_text(self.after.text)
        values = {}
        for one in self.added:
            if value := next(self._values(one, listed), ""):
                values[one.name] = value
            elif not one.is_optional:
                return None
        items = arranged(listed, bind(self.old, listed.items) or [], self.new, values)
        return None if items is None else listed.with_items(items)

    def first_difference(self, call: Listed) -> Point:
        same = shared_length(names_of(self.old), names_of(self.new))
        ends = [call.start, *(end for _, end in call.spans)]
        return ends[min(same, len(call.spans))]

    def _values(self, parameter: Parameter, call: Listed) -> Iterator[str]:
        """In turn: a variable of its name, the last value passed, a member, one of its type."""
        name, scopes, row = parameter.name, call.scopes, call.start[0]
        variable = f"${name}" if scopes.language == "php" else name
        if variable not in call.items and (declared := _visible(name, call)):
            written = declared.after.partition(",")[0]
            is_borrowed = scopes.language == "rust" and "&" in parameter.type and "&" not in written
            yield f"&{variable}" if is_borrowed else variable
        for text, variables in self._passed(name):
            if all(_visible(one, call) for one in variables):
                yield text
        # Such as `request.size` or `self._size`.
        member = re.compile(rf"(?<![\w.$])\$?(\w+)(\.|->)(?i:_?{re.escape(name)})\b(?!\()")
        near = range(len(scopes.lines))[max(0, row - MEMBER_REACH_LINES) : row + MEMBER_REACH_LINES]
        for line in sorted(near, key=lambda line: abs(line - row)) if name else ():
            found = member.search(scopes.lines[line])
            if found and (found[1] == "this" or _visible(found[1], call)):
                yield found[0]
        function = call.word.mark("function")
        if function and parameter.type != parameter.type.lower():
            for listed in lists_opened_on(scopes, function.start[0]):
                for one in parameters_of(listed) if not listed.is_call else ():
                    if one.type == parameter.type and one.name not in call.items:
                        yield one.name

    def _passed(self, name: str) -> Iterator[tuple[str, list[str]]]:
        """What the user has typed for a parameter, newest first, with the variables in it."""
        for placed in reversed(self._recent):
            scopes = placed.page.scopes
            for call in lists_on(scopes, placed.rows[-1]):
                names = bind(self.new, call.items) or []
                if not (call.is_call and call.name == self.target.name and name in names):
                    continue
                start, end = call.spans[names.index(name)]
                if start[0] in placed.rows and end[0] in placed.rows:
                    words = (one for one in scopes.words_on(start[0]) if start <= one.at < end)
                    bound = [one.text for one in words if one.role == "use" and scopes.binding(one)]
                    yield scopes.between(start, end), bound

    @cached_property
    def _overloads(self) -> list[list[Parameter]]:
        own, overloads = self.target, []
        for one in signatures_of(own.page.scopes, self.after.name):
            other = Target.at(own.page, one.word)
            is_beside = (other.word.home, other.owner) == (own.word.home, own.owner)
            if is_beside and one.items != self.after.items and not self._is_twin(own.page, one):
                overloads.append(parameters_of(one))
        return overloads

    def _is_twin(self, page: Page, listed: Listed) -> bool:
        """Whether it declares the same function, as a prototype or an override does."""
        own, other = self.target, Target.at(page, listed.word)
        if words_in(listed.items) != words_in(self.before.items) or other.name != own.name:
            return False
        if other.owner == own.owner:
            is_static = page.lines[listed.start[0]].startswith("static ") and page is not own.page
            return page.language in ("c", "cpp") and not is_static
        is_kin = own.is_known_to(page) or other.is_known_to(own.page)
        return bool(own.owner and other.owner and is_kin and COMPOUND_NAME.search(own.name))


def _visible(name: str, call: Listed) -> Word | None:
    """The declaration of a variable that the call may use. Its own result is none."""
    scopes, use = call.scopes, call.word._replace(text=name, role="use")
    declared = scopes.binding(use)
    if not (declared and scopes.is_defined(use)):
        return None
    is_beside = declared.at[0] == call.start[0] and not declared.mark("parameters")
    is_result = is_beside and "{" not in scopes.between(declared.at, call.start)
    return None if is_result else declared


def signature_changes(
    edits: Sequence[Edit], recent: Sequence[PlacedEdit], pages: Sequence[Page]
) -> Iterator[SignatureChange]:
    """Yields the newest first. It looks further back, past the edits that only mend calls."""
    seen, other_edits = set(), 0
    for age, edit in enumerate(reversed(edits)):
        is_reshaping = may_reshape_a_list(edit)
        other_edits += not is_reshaping
        if age < len(recent):
            placed = recent[-1 - age]
        elif is_reshaping and other_edits <= MAX_EDITS:
            placed = PlacedEdit.among(pages, edit)
        else:
            continue
        page = placed.page
        rows = {placed.rows[0], placed.rows[-1]} if page in pages else ()
        for after in (one for row in rows for one in lists_on(page.scopes, row)):
            if after.is_call or (page, after.start) in seen:
                continue
            seen.add((page, after.start))
            before = _before(after, edits[: len(edits) - age])
            change = before and SignatureChange(before, after, placed, edits, recent)
            if change and change.is_real:
                yield change


def _before(after: Listed, edits: Sequence[Edit]) -> Listed | None:
    """A list without the edits that were made in it. The last of `edits` is known to be one."""
    first, scopes = after.start[0], after.scopes
    lines = list(scopes.lines[first : after.rows.stop])
    for edit in reversed(edits):
        above = scopes.lines[max(0, first - len(edit.above)) : first]
        window = (*above, *lines)
        at = Page(window).find(edit.new, edit.above)
        if at is None or at < len(above):
            continue
        is_there = edit is edits[-1] or window[at - len(edit.above) : at] == edit.above
        is_new_function = at == len(above) and after.name not in edit.old
        if is_there and not is_new_function:
            start = at - len(above)
            lines[start : start + len(edit.new)] = [edit.old]
    lists = lists_opened_on(scopes.replaced(first, after.rows.stop, lines), first)
    return next((one for one in lists if one.name == after.name and not one.is_call), None)
