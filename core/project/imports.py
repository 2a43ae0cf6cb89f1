"""Where a file's imports lead. A module's path has `/` between its parts, in every language."""

import importlib
import posixpath
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, reduce
from inspect import getattr_static

from midspan.core.edits.missing_imports import ACT_WHEN_IMPORTED
from midspan.core.paths import stamp_of

PACKAGE_FILE = re.compile(r"(/src)?(/(__init__|index|mod|lib))?(\.d)?\.\w+$")
"""What a file's path has beyond its module's."""
HANDS_ON = re.compile(  # from a import (b, c); import d; export * from "e"; pub use f::{g}
    r"(?m)^\s*(?:from \S+ import|import(?= [\w., ]+$)|export(?: type)?|pub use [\w:]+) ?"
    r"([({][^)}]*|\*|(?<=import ).*)"
)
GO_IMPORT = r'(?m)\b{0} "(.*)"|^(?:import)?\s*"((?:.*/)?{0})(?:/v\d+)?"'  # NAME "a/b" or "a/NAME"
QUOTED_MODULE = re.compile(r"""['"](.*?)(\.[cm]?[jt]sx?)?['"]""")  # "./cart.js"
PACKAGE = re.compile(r"from\s+(\S+)\s+import|(?:pub )?use ([\w:]+)::\{|\w+( static)? ")  # use a::{
BINDS = r"(?:([\w.:*]+) as |((?:\w+(?:\.|::))*)){0}\b(?! as |::|\.\w+;)"  # b as NAME or b.NAME


def imported_path(name: str, statements: Iterable[str], language: str) -> str:
    """The path of what `name` is imported as, such as `shop/core/Scheduler`. It may be empty."""
    paths = (_path_in(statement, name, language) for statement in statements if name in statement)
    return next(filter(None, paths), "")


def _path_in(statement: str, name: str, language: str) -> str:
    if language == "go":
        found = re.search(GO_IMPORT.format(name), statement)
        return "".join(found.groups("")) if found else ""
    quoted = QUOTED_MODULE.search(statement)
    names = statement[: quoted.start()] if quoted else statement
    start = PACKAGE.match(names)
    found = start and re.compile(BINDS.format(name)).search(names, start.end())
    if not (start and found):
        return ""
    inner, package = found[1] or found[2] + name, start[1] or start[2]
    if quoted:
        return f"{quoted[1]}/{inner}" if "{" in names[: found.start()] else quoted[1]
    return posixpath.join(module_path(package or ""), module_path(inner))


def module_path(dotted: str) -> str:
    """Python's leading dots become those of a relative path."""
    dots = len(dotted) - len(dotted.lstrip("."))
    start = "./" + "../" * (dots - 1) if dots else ""
    return start + re.sub(r"\.|::", "/", dotted[dots:])


def absolute(module: str, importer: str) -> str:
    """A relative path is joined to the importer's folder. Others lose any name for the root."""
    if module.startswith("."):
        return posixpath.normpath(posixpath.join(posixpath.dirname(importer), module))
    if module.startswith("crate/"):
        return module.replace("crate", "src", 1)
    return re.sub(r"^((self|super|[@~#$])/)+", "", module)


def is_at(module: str, path: str, language: str) -> bool:
    """Whether the file or folder at `path`, less any suffix, is what `module` names."""
    if not f"/{path}".replace("-", "_").endswith(f"/{module}".replace("-", "_")):
        return False
    if language != "python" or path == module:
        return True
    is_in_package = stamp_of(f"{path.removesuffix(module)}__init__.py")
    return not (is_in_package or module.partition("/")[0] in sys.stdlib_module_names)


def handed_on(text: str) -> list[str]:
    """The words of a module's imports, which others may import from it. `*` stands for any."""
    return re.findall(r"\w+|\*", " ".join(HANDS_ON.findall(text)))


@cache
def library_names(module: str) -> dict[str, str]:
    """What a module or class of Python's own library has, each with `(` if it is a function."""
    top, *inner = module.split("/")
    if top in sys.stdlib_module_names and top not in ACT_WHEN_IMPORTED:
        with suppress(ImportError, AttributeError):
            # A plain `getattr` runs code: `ctypes.cdll.name` loads the library of that name.
            owner = reduce(getattr_static, inner, importlib.import_module(top))
            names = [name for name in dir(owner) if not name.startswith("_")]
            functions = {one for one in names if one.islower() and callable(getattr(owner, one))}
            return {name: "(" if name in functions else "" for name in names}
    return {}
