"""An argument that was added to a call, removed or given a keyword, carried to the other calls."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from midspan.core.edits.line_changes import LineChange
from midspan.core.edits.lists import Item, Listed, calls_of, lists_on, signatures_of
from midspan.core.edits.page import Finder, Page, PlacedEdit
from midspan.core.edits.parameters import KEYWORD, Parameter, bind, keyword_of, parameters_of
from midspan.core.edits.question import Edit
from midspan.core.edits.uses import CONSTRUCTORS, Target
from midspan.core.edits.words import hunks_of, words_in
from midspan.core.project.definitions import ANY_NAME


class ArgumentChange(NamedTuple):
    callee: str
    count_before: int
    at: int
    text: str
    is_added: bool
    is_method: bool

    def made_in(self, call: Listed) -> LineChange | None:
        """None if it is another function's, or needs no change."""
        is_same_function = call.name == self.callee and (self.is_method or not _is_method(call))
        if not (call.is_call and is_same_function):
            return None
        items, keywords = call.numbered, [keyword_of(one) for one in call.items]
        keyword = keyword_of(self.text)
        has_keyword = bool(keyword) and keyword in keywords
        if self.is_added:
            if len(items) > self.count_before or has_keyword or self.text in call.items:
                return None
            items.insert(self.at, Item(None, self.text))
        elif has_keyword:
            del items[keywords.index(keyword)]
        elif len(items) == self.count_before and not keywords[self.at]:
            del items[self.at]
        else:
            return None
        return call.with_items(items)


def may_reshape_a_list(edit: Edit) -> bool:
    """Whether it may add, remove or move an item. It reads only text, which saves a parse."""
    texts = edit.old, "\n".join(edit.new)
    shapes = {(one.count(","), one.count("()"), one.count("\n"), bool(one)) for one in texts}
    return len(shapes) > 1 or sorted(words_in([edit.old])) == sorted(words_in(edit.new))


def argument_change(placed: PlacedEdit) -> ArgumentChange | None:
    for old, new in _edited_calls(placed) if may_reshape_a_list(placed.edit) else ():
        short, long = sorted((old.items, new.items), key=len)
        if places := [at for at in range(len(long)) if long[:at] + long[at + 1 :] == short]:
            at, count = places[-1], len(old.spans)
            return ArgumentChange(new.name, count, at, long[at], len(long) > count, _is_method(new))
    return None


def further_keywords(
    placed: PlacedEdit, pages_with: Finder, pages: Sequence[Page]
) -> Iterator[tuple[Page, LineChange]]:
    """Once an argument has got its keyword, gives the later ones theirs, in each call."""
    if not any(hunk.text.strip().endswith(("=", ":")) for hunk in hunks_of(placed.edit)):
        return
    for old, new in _edited_calls(placed):
        for at, (was, now) in enumerate(zip(old.items, new.items, strict=False)):
            keyword = KEYWORD.match(now)
            if not keyword or keyword_of(was):
                continue
            for target, parameters in _functions_called(new.name, pages_with):
                names = bind(parameters, old.items)
                if not names or names[at] != keyword[1]:
                    continue
                sign = keyword[0].removeprefix(keyword[1])
                for page, call in chain([(placed.page, new)], _calls_to(target, pages)):
                    if named := _with_keywords(call, parameters, at, sign):
                        yield page, named
                return


def _with_keywords(
    call: Listed, parameters: Sequence[Parameter], first: int, sign: str
) -> LineChange | None:
    names, items = bind(parameters, call.items), call.numbered
    if names is None or ANY_NAME in names:
        return None
    for at, text in enumerate(call.items):
        if at >= first and not keyword_of(text) and not text.startswith("*"):
            items[at] = Item(at, f"{names[at]}{sign}{text}")
    return call.with_items(items)


def _functions_called(name: str, pages_with: Finder) -> Iterator[tuple[Target, list[Parameter]]]:
    for page in pages_with(name):
        for own_name in (name, *CONSTRUCTORS):
            for listed in signatures_of(page.scopes, own_name):
                if (target := Target.at(page, listed.word)).name == name:
                    yield target, parameters_of(listed)


def _calls_to(target: Target, pages: Sequence[Page]) -> Iterator[tuple[Page, Listed]]:
    calls = ((page, one) for page in pages for one in calls_of(page.scopes, target.name))
    return ((page, one) for page, one in calls if target.is_meant_by(page, one.word, is_call=True))


def _edited_calls(placed: PlacedEdit) -> Iterator[tuple[Listed, Listed]]:
    """The calls on the edited line, each before and after the edit."""
    calls = {one.start: one for one in lists_on(placed.page.scopes, placed.line) if one.is_call}
    olds = lists_on(placed.before, placed.line) if calls else ()
    return ((old, calls[old.start]) for old in olds if old.start in calls)


def _is_method(call: Listed) -> bool:
    """`cache.get(key)` is no call of a plain function `get`, unless `cache` is a module."""
    return bool(call.word.receiver) and not call.scopes.is_modules_member(call.word)
