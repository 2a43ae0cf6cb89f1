"""Parsing with tree-sitter."""

import importlib
import re
from functools import cache
from typing import TYPE_CHECKING

# tree_sitter is imported on first use, so that the engine also runs on a host without it.
if TYPE_CHECKING:
    from tree_sitter import Language, Node

# LSP language identifier: the end of the grammar package's name, and its function.
GRAMMARS = {
    "c": ("c", "language"),
    "cpp": ("cpp", "language"),
    "csharp": ("c_sharp", "language"),
    "css": ("css", "language"),
    "go": ("go", "language"),
    "html": ("html", "language"),
    "java": ("java", "language"),
    "javascript": ("javascript", "language"),
    "javascriptreact": ("javascript", "language"),
    "json": ("json", "language"),
    "jsonc": ("json", "language"),
    "kotlin": ("kotlin", "language"),
    "lua": ("lua", "language"),
    "php": ("php", "language_php"),
    "python": ("python", "language"),
    "ruby": ("ruby", "language"),
    "rust": ("rust", "language"),
    "shellscript": ("bash", "language"),
    "swift": ("swift", "language"),
    "toml": ("toml", "language"),
    "typescript": ("typescript", "language_typescript"),
    "typescriptreact": ("typescript", "language_tsx"),
    "yaml": ("yaml", "language"),
}
POSITION = re.compile(r"process version.* row:(\d+), col:(\d+)")


def parse(source: bytes, language: str) -> "Node":
    """The syntax tree's root. `language` is one of GRAMMARS."""
    from tree_sitter import Parser

    return Parser(grammar(language)).parse(source).root_node


def is_viable_start(source: bytes, language: str) -> bool:
    """Whether the parser reads all of `source` before it meets an error.

    A tree cannot tell, since an error node also takes in what came before. The parser's log can.
    """
    from tree_sitter import Parser

    log: list[str] = []
    Parser(grammar(language), logger=lambda _, message: log.append(message)).parse(source)
    reached = (0, 0)
    for message in log:
        if position := POSITION.match(message):
            reached = max(reached, (int(position[1]), int(position[2])))
        elif message.startswith("resume version"):
            lines = source.rstrip().split(b"\n")
            return reached >= (len(lines) - 1, len(lines[-1]))
    return True


@cache
def grammar(language: str) -> "Language":
    from tree_sitter import Language

    package, function = GRAMMARS[language]
    return Language(getattr(importlib.import_module(f"tree_sitter_{package}"), function)())
