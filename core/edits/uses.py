"""Whether a name, in any file, stands for a given definition. Types are unknown."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

from midspan.core.edits.page import Page
from midspan.core.edits.referents import (
    COMPOUND_NAME,
    OWN_RECEIVERS,
    receiver_of,
    receivers_binding,
)
from midspan.core.edits.words import NAME
from midspan.core.project.imports import imported_path
from midspan.core.scopes import DECLARING, FILE, VARIABLE, Scopes, Word

TYPE_NODE = re.compile(
    r"(class|struct|enum|interface|trait|impl|object|record|type)_(de[cf]|item|spec)|^class$"
)
TYPE_BEFORE = re.compile(r"^func \(.*?(\w+)(?:\[.*\])?\) $|(\w+)(?:<.*>)?::$")
"""Go and C++ define a method outside its type."""
CONSTRUCTORS = ("__init__", "constructor", "__construct", "init")
IMPLICIT_RECEIVER = ("java", "csharp", "cpp", "kotlin", "swift", "ruby")
SHARED_NAMESPACE = (*IMPLICIT_RECEIVER, "c", "php", "lua", "rust", "shellscript")
"""These can use another file's name without an import that names it."""


class Definition(NamedTuple):
    page: Page
    word: Word
    name: str
    """As its users write it: a constructor goes by its type's."""
    owner: str
    """The type that it is a member of, if any."""

    @classmethod
    def at(cls, page: Page, word: Word) -> "Definition":
        owner = owner_of(page.scopes, word) if word.role != "use" else ""
        if owner and word.text in (owner, *CONSTRUCTORS[: 3 + (page.language == "swift")]):
            return cls(page, word, owner, "")
        is_member = word.role not in VARIABLE or "class" in word.home.tags
        return cls(page, word, word.text, owner * is_member)

    @property
    def is_local(self) -> bool:
        return any("function" in one.tags for one in self.word.scopes[self.word.role == "use" :])

    def is_meant_by(self, page: Page, word: Word, is_call: bool = False) -> bool:
        """A call that fits the function's parameters is evidence too."""
        scopes, receiver = page.scopes, receiver_of(page.scopes, word)
        if self.owner:
            return self._is_member(page, word, receiver, is_call)
        if word.mark("import"):
            return self._is_imported(page, word)
        if receiver:
            if not (declared := receivers_binding(scopes, word)):
                is_path = scopes.lines[word.at[0]][: word.at[1]].endswith("::")
                return receiver in self._module_names or (is_path and page.language == "cpp")
            is_own_table = page is self.page and receiver == receiver_of(scopes, self.word)
            return is_own_table or self._is_imported(page, declared, is_module=True)
        declared = scopes.binding(word, self.name)
        if page is self.page:
            return not declared or declared.home in (self.word.home, FILE) or not self.is_own_word
        if declared:
            return self._is_imported(page, declared)
        return page.language in SHARED_NAMESPACE or (
            page.language == "go" and self._is_beside(page)
        )

    @property
    def is_own_word(self) -> bool:
        return self.name == self.word.text and self.word.role in DECLARING

    def is_known_to(self, page: Page) -> bool:
        return page is self.page or bool(page.scopes.lines_with(self.owner))

    def _is_member(self, page: Page, word: Word, receiver: str, is_call: bool) -> bool:
        scopes, is_special = page.scopes, bool(COMPOUND_NAME.search(word.text))
        if not receiver and page.language not in IMPLICIT_RECEIVER and word.role != "key":
            return False
        if word.role in VARIABLE and (bound := scopes.binding(word)) and bound != self.word:
            return "class" in bound.home.tags and owner_of(scopes, bound) == self.owner
        definers = {
            owner_of(scopes, one)
            for one in scopes.occurrences(word.text)
            if one.role == "field" or (one.role in DECLARING and "class" in one.home.tags)
        } - {self.owner}
        if receiver in OWN_RECEIVERS and word.role != "key":
            around = owner_of(scopes, word)
            return around == self.owner or (around not in definers and self.is_known_to(page))
        if receiver and self.owner.lower().endswith(receiver.lower().strip("_$")):
            return len(receiver) > 2 or not definers
        if definers or (receiver[:1].isupper() and not is_special):
            return False
        is_near = self.is_known_to(page) or self._is_beside(page)
        return is_special or (is_call and is_near)

    @property
    def _module_names(self) -> set[str]:
        path = PurePosixPath(self.page.path.replace("-", "_"))
        return {path.stem, *path.parent.parts}

    def _is_beside(self, page: Page) -> bool:
        return PurePosixPath(page.path).parent == PurePosixPath(self.page.path).parent

    def _is_imported(self, page: Page, declared: Word, is_module: bool = False) -> bool:
        """Whether its statement names the definition's file, or a package around that."""
        mark, line = declared.mark("import"), page.lines[declared.at[0]]
        statement = page.scopes.text_of(mark.node) if mark else line * ("require" in line)
        statement = re.sub(rf"\b({declared.text}) as \w+", r"\1", statement)
        path = imported_path(declared.text, [statement], page.language).replace("-", "_")
        parts = NAME.findall(path if is_module else path.removesuffix(f"/{declared.text}"))
        return bool(path) and ["", *parts][-1] in {
            *self._module_names,
            "",
            "super",
            "crate",
            "index",
        }


def owner_of(scopes: Scopes, word: Word) -> str:
    """The name of the type in whose definition a word stands."""
    if outside := TYPE_BEFORE.search(scopes.lines[word.at[0]][: word.at[1]]):
        return outside[1] or outside[2]
    node = scopes.node_at(*word.at)
    while node := node and node.parent:
        named = node.child_by_field_name("name") or node.child_by_field_name("type")
        if named and named.start_point != word.at and TYPE_NODE.search(node.type):
            return "".join(NAME.findall(scopes.text_of(named))[:1])
    return ""
