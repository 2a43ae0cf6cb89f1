"""Comparing what a model writes with the names that the project's declarations allow there."""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from midspan.core.completion import Arguments, Hints, Resolution
from midspan.engine.text.line_features import scaled
from midspan.engine.text.matches import WORD, Names, last_word
from midspan.engine.text.surroundings import normalise

MAX_ENDING_CHARS = 32
NO_SUCH_NAME = "the answer has a name that does not exist there"
TOKEN_PARTS = re.compile(r"(\W*)(\w*)(.?)", re.DOTALL)
NAMES_ARGUMENT = re.compile(r" ?[=:](?![=:>])")


class OfDeclared(NamedTuple):
    """The scorer's columns. A *scope* is the names of one `Resolution` that fit what is typed."""

    scope_size: float = 0.0
    scope_is_complete: float = 0.0
    scope_is_keywords: float = 0.0
    is_foreign: float = 0.0
    stays_in_scope: float = 0.0
    stays_in_keywords: float = 0.0
    stays_by_logprob: float = 0.0
    scope_share: float = 0.0
    leaves_scope: float = 0.0
    leaves_complete_scope: float = 0.0
    ends_as_declared: float = 0.0
    ends_otherwise: float = 0.0
    is_parameter: float = 0.0
    """The name starts like that of the parameter which the argument is for."""
    knows_call: float = 0.0
    closes_early: float = 0.0
    closes_full_call: float = 0.0
    adds_required_argument: float = 0.0
    adds_surplus_argument: float = 0.0


class Declared:
    """Make one for each request. `written` is the text from the cursor, and ends in any `word`."""

    def __init__(self, hints: Hints) -> None:
        self._hints = hints
        self._scopes: dict[str, tuple[Resolution, Names]] = {}

    def texts(self, written: str, word: str, needs_space: bool) -> dict[str, str]:
        """For each name that may come, the text that adds it."""
        space = " " if needs_space else ""
        resolution, names = self._scope(before(word, written) + space)
        if not names:
            return {}
        fitting = names.longer_than(word, len(names))
        endings = (normalise(resolution.names.get(name, "")[:MAX_ENDING_CHARS]) for name in fitting)
        return {name: space + name[len(word) :] + next(endings) for name in fitting}

    def at(self, written: str, word: str) -> Callable[[str | None, float], OfDeclared]:
        """It gives the row for a token's text and scaled logprob. None stands for all others."""
        return partial(self._row, written, word, self._scope(before(word, written)))

    def _scope(self, written: str) -> tuple[Resolution, Names]:
        if written not in self._scopes:
            found = self._hints.resolution(written)
            self._scopes[written] = found, Names.from_hints((name, 1) for name in found.names)
        return self._scopes[written]

    def _row(
        self,
        written: str,
        word: str,
        here: tuple[Resolution, Names],
        text: str | None,
        logprob: float,
    ) -> OfDeclared:
        parts = TOKEN_PARTS.match(text or "")
        assert parts
        (signs, more, after), (resolution, names) = parts.groups(), here
        of_call = call_columns(resolution.arguments, word, text or "")
        name, after = (word, signs) if signs else (word + more, after)
        if signs and more and not (word and names.weight(word, is_whole=True)):
            # The token starts another name, as ` size` does after a comma.
            resolution, names = self._scope(written + signs)
            word, name, after = "", more, parts[3]
        size, are_keywords = names.weight(word), resolution.are_keywords
        if not (size or resolution.arguments or resolution.is_foreign):
            return NOTHING
        share = names.share(word, name, bool(after)) if name and text is not None else 0.0
        leaves = bool(size and not share and not are_keywords)
        ending = resolution.names.get(name, "") if share and after else ""
        parameter = resolution.arguments.parameter.lower() if resolution.arguments else ""
        start = "" if text is None else name.lstrip("_").lower()
        return OfDeclared(
            scaled(size),
            bool(size and resolution.is_complete),
            bool(size and are_keywords),
            resolution.is_foreign,
            bool(share) and not are_keywords,
            bool(share) and are_keywords,
            bool(share) * logprob,
            share,
            leaves,
            leaves and resolution.is_complete,
            bool(ending) and ending[0] == after[0],
            bool(ending) and ending[0] != after[0],
            bool(start) and (parameter == start if after else parameter.startswith(start)),
            *of_call,
        )


NOTHING = OfDeclared()


def call_columns(arguments: Arguments | None, word: str, text: str) -> tuple[bool, ...]:
    if not arguments:
        return ()
    given, sign = bool(word) or not arguments.is_start, text.lstrip(" ")[:1]
    is_short, is_full = arguments.required > given, arguments.allowed <= given
    closes = sign in (")", "}")
    adds = sign == "," if given else not closes
    return True, closes and is_short, closes and is_full, adds and is_short, adds and is_full


def before(word: str, written: str) -> str:
    """The word may have begun before the cursor."""
    return written[: max(0, len(written) - len(word))]


def chars_before_invented_name(hints: Hints, head: str, text: str) -> int:
    """How much of `text`, after `head`, comes before a name that is known not to exist."""
    for found in WORD.finditer(text):
        resolution = hints.resolution(text[: found.start()])
        name = found[0] if found.start() else last_word(head) + found[0]
        is_judged = not resolution.are_keywords or NAMES_ARGUMENT.match(text, found.end())
        is_known = name in resolution.names or name.startswith("__")
        if resolution.is_complete and is_judged and not is_known:
            return found.start()
    return len(text)
