"""Whether a name, in any file, stands for what the user has changed. Types are unknown."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

from midspan.core.edits.page import Page
from midspan.core.edits.words import COMPOUND_NAME, NAME
from midspan.core.project.imports import absolute, imported_path
from midspan.core.scopes import DECLARING, FILE, VARIABLE, Scopes, Word

TYPE_NODE = re.compile(
    r"(class|struct|enum|interface|trait|impl|object|record|type)_(de[cf]|item|spec)|^class$"
)
"""Of the kinds of node, such as `class_definition`, `impl_item` or `type_spec`."""
TYPE_BEFORE = re.compile(r"^func \(.*?(\w+)(?:\[.*\])?\) $|(\w+)(?:<.*>)?::$")
"""`func (c *Cart) ` or `Cart::`, before a method that is defined outside its type."""
OWN_RECEIVERS = ("", "self", "this", "$this", "cls", "Self")
CONSTRUCTORS = ("__init__", "constructor", "__construct")
IMPLICIT_RECEIVER = ("java", "csharp", "cpp", "kotlin", "swift", "ruby")
SHARED_NAMESPACE = (*IMPLICIT_RECEIVER, "c", "php", "lua", "rust", "shellscript")
"""These can use another file's name without an import that names it."""
ANY_PACKAGE = ("", "super", "crate", "index")
"""The ends of import paths that name no package, and so may lead to any."""
NPM_SCOPE, SOURCE_FOLDERS = re.compile(r"^@[^/]*"), ("src", "lib")


class Target(NamedTuple):
    """A definition that was renamed, or whose parameters have changed."""

    page: Page
    word: Word
    name: str
    """As its users write it: a constructor goes by its type's."""
    owner: str
    """The type that it is a member of, if any."""
    is_constructor: bool = False

    @classmethod
    def at(cls, page: Page, word: Word) -> "Target":
        owner = owner_of(page.scopes, word)
        is_swifts = page.language == "swift" and word.text == "init"
        if owner and (word.text in (owner, *CONSTRUCTORS) or is_swifts):
            return cls(page, word, owner, "", is_constructor=True)
        is_member = word.role not in VARIABLE or "class" in word.home.tags
        return cls(page, word, word.text, owner if is_member else "")

    @property
    def is_local(self) -> bool:
        is_declared = self.word.role in DECLARING
        return is_declared and any("function" in one.tags for one in self.word.scopes)

    def is_known_to(self, page: Page) -> bool:
        return page is self.page or bool(page.scopes.lines_with(self.owner))

    def is_meant_by(self, page: Page, word: Word, is_call: bool = False) -> bool:
        """A call that fits the function's parameters is evidence too."""
        if self.owner:
            return self._is_member(page, word, is_call)
        if word.mark("import"):
            return self._is_imported(page, word)
        if word.receiver:
            return self._is_qualified(page, word)
        declared = page.scopes.binding(word, self.name)
        if page is self.page:
            return not declared or self.is_constructor or declared.home in (self.word.home, FILE)
        if declared:
            return self._is_imported(page, declared)
        return self._is_beside(page) if page.language == "go" else page.language in SHARED_NAMESPACE

    def _is_qualified(self, page: Page, word: Word) -> bool:
        """Whether the name before the dot is that of the definition's module."""
        if module := page.scopes.receivers_binding(word):
            # Lua defines `M.load`, and calls it so.
            is_own_table = page is self.page and word.receiver == self.word.receiver
            return is_own_table or self._is_imported(page, module, is_module=True)
        if page.language == "go":  # Its imports declare no word. `errors` is the library's.
            path = imported_path(word.receiver, page.lines, "go")
            return "/" in path and self._is_within(path, page)
        is_namespace = page.language == "cpp" and word.before.endswith("::")
        return is_namespace or word.receiver in self._path_parts

    def _is_member(self, page: Page, word: Word, is_call: bool) -> bool:
        scopes, receiver, is_key = page.scopes, word.receiver, word.role == "key"
        if not (receiver or is_key or page.language in IMPLICIT_RECEIVER):
            return False
        if word.role in VARIABLE and (bound := scopes.binding(word)):
            return "class" in bound.home.tags and owner_of(scopes, bound) == self.owner
        rivals = {
            owner_of(scopes, one)
            for one in scopes.occurrences(word.text)
            if one.role == "field" or (one.role in DECLARING and "class" in one.home.tags)
        } - {self.owner}
        if receiver in OWN_RECEIVERS and not is_key:
            around = owner_of(scopes, word)
            return around == self.owner or (around not in rivals and self.is_known_to(page))
        # A variable is often called after its class, as `cart` is after `ShoppingCart`.
        if len(receiver) > 2 and self.owner.lower().endswith(receiver.lower().strip("_$")):
            return True
        has_capital_fields = page.language in ("csharp", "go")
        is_other_type = re.match("[A-Z]+[a-z]", receiver) and not has_capital_fields
        if rivals or is_other_type:
            return False
        is_near = self.is_known_to(page) or self._is_beside(page)
        return bool(COMPOUND_NAME.search(word.text)) or (is_call and is_near)

    @property
    def _path_parts(self) -> tuple[str, ...]:
        path = PurePosixPath(self.page.path.replace("-", "_"))
        return *path.parent.parts, path.stem

    def _is_beside(self, page: Page) -> bool:
        return PurePosixPath(page.path).parent == PurePosixPath(self.page.path).parent

    def _is_imported(self, page: Page, declared: Word, is_module: bool = False) -> bool:
        """Whether its statement names the definition's file, or a package around that."""
        name, statement = declared.text, page.lines[declared.at[0]]
        if mark := declared.mark("import"):
            statement = re.sub(rf"\b{name} as \w+", name, page.scopes.text_of(mark.node))
        elif "require" not in statement:
            return False
        path = imported_path(name, [statement], page.language)
        module = path if is_module else path.removesuffix(f"/{name}")
        return bool(path) and self._is_within(module, page)

    def _is_within(self, module: str, importer: Page) -> bool:
        """Many folders have a `models` or a `utils`, so the last name alone says too little."""
        own = self._path_parts
        if module.startswith("."):
            path = PurePosixPath(absolute(module, importer.path).replace("-", "_"))
            parts = (path.parent if path.name == "index" else path).parts
            return own[: len(parts)] == parts
        *_, package, last = "", "", *NAME.findall(NPM_SCOPE.sub("", module).replace("-", "_"))
        if last not in own:
            return last in ANY_PACKAGE
        # The outermost package's name is often no folder's.
        is_outermost = own[0] == last or own[own.index(last) - 1] in SOURCE_FOLDERS
        return is_outermost or package in (*own, *ANY_PACKAGE, "self")


def owner_of(scopes: Scopes, word: Word) -> str:
    """The name of the type in whose definition a word stands."""
    if outside := TYPE_BEFORE.search(word.before):
        return outside[1] or outside[2]
    node = scopes.node_at(*word.at)
    while node:
        named = node.child_by_field_name("name") or node.child_by_field_name("type")
        if named and named.start_point != word.at and TYPE_NODE.search(node.type):
            name = NAME.search(scopes.text_of(named))
            return name[0] if name else ""
        node = node.parent
    return ""
