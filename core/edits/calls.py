"""An argument that was added to one call or removed from it, carried to the function's others."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from midspan.core.edits.lists import Listed, lists_on
from midspan.core.edits.page import PlacedEdit
from midspan.core.edits.question import Edit
from midspan.core.edits.referents import receiver_of, receivers_binding
from midspan.core.edits.words import Rewritten, words_in

KEYWORD_ARGUMENT = re.compile(r"(\w+)\s*[=:](?![=:>])\s*")


class ArgumentChange(NamedTuple):
    callee: str
    count_before: int
    at: int
    text: str
    is_added: bool
    is_method: bool

    def made_in(self, call: Listed) -> Rewritten | None:
        """None if it is another function's, or needs no change."""
        arguments, keyword, at = call.items, keyword_of(self.text), self.at
        keywords, count = list(map(keyword_of, arguments)), len(arguments)
        items: list[tuple[int | None, str]] = list(enumerate(arguments))
        is_named = bool(keyword) and keyword in keywords
        if not (call.is_call and call.name == self.callee) or _is_method(call) > self.is_method:
            return None
        if self.is_added and count <= self.count_before and not is_named:
            items.insert(count if at == self.count_before else at, (None, self.text))
            return None if self.text in arguments else call.with_items(items)
        if not self.is_added and (is_named or (count == self.count_before and not keywords[at])):
            del items[keywords.index(keyword) if is_named else at]
            return call.with_items(items)
        return None


def keyword_of(argument: str) -> str:
    return found[1] if (found := KEYWORD_ARGUMENT.match(argument)) else ""


def may_reshape_a_list(edit: Edit) -> bool:
    """By its text alone, since finding out costs a parse."""
    texts = edit.old, "\n".join(edit.new)
    shapes = {(one.count(","), one.count("()"), one.count("\n"), bool(one)) for one in texts}
    return len(shapes) > 1 or sorted(words_in([edit.old])) == sorted(words_in(edit.new))


def edited_calls(placed: PlacedEdit) -> Iterator[tuple[Listed, Listed]]:
    """Each as it was, and as it is."""
    calls = {one.start: one for one in lists_on(placed.page.scopes, placed.line) if one.is_call}
    olds = lists_on(placed.before, placed.line) if calls else ()
    return ((old, calls[old.start]) for old in olds if old.start in calls)


def argument_change(placed: PlacedEdit) -> ArgumentChange | None:
    for old, new in edited_calls(placed) if may_reshape_a_list(placed.edit) else ():
        short, long = sorted((old.items, new.items), key=len)
        if places := [at for at in range(len(long)) if long[:at] + long[at + 1 :] == short]:
            at, count = places[-1], len(old.spans)
            return ArgumentChange(new.name, count, at, long[at], len(long) > count, _is_method(new))
    return None


def _is_method(call: Listed) -> bool:
    """`cache.get(key)` is no call of a plain function `get`, unless `cache` is a module."""
    word = call.scopes.word_at(*call.name_at)
    declared = receivers_binding(call.scopes, word)
    return bool(receiver_of(call.scopes, word)) and not (declared and declared.mark("import"))
